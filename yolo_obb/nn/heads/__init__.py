"""Heads. Nothing outside this package asks which one a model has."""

from yolo_obb.nn.heads import csl

__all__ = ["csl"]
