"""Heads. Nothing outside this package asks which one a model has."""

from yolo_obb.nn.heads import anchor_free, csl, direct, direct_softmax, dsc  # noqa: F401
