"""A file a block. Importing one registers it."""

from yolo_obb.nn.blocks import assemble_disperse, context_guided, involution, separable, sppfx, standard

__all__ = ["assemble_disperse", "context_guided", "involution", "separable", "sppfx", "standard"]
