"""A file a block. Importing one registers it."""

from yolo_obb.nn.blocks import (  # noqa: F401
    assemble_disperse,
    backbone,
    channel_split,
    context_guided,
    deformable,
    involution,
    plain,
    pointwise,
    separable,
    sppfx,
    standard,
)
