"""The graph builder, its blocks and its heads. A plugin needs `register`, and may build on `Conv` or `Head`."""

from yolo_obb.nn import blocks, heads
from yolo_obb.nn.heads.base import Head
from yolo_obb.nn.registry import register
from yolo_obb.utils.upstream import Conv

__all__ = ["Conv", "Head", "blocks", "heads", "register"]
