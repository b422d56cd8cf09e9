"""The blocks that a model YAML may name. Importing a file registers its blocks."""

from yolo_obb.nn.blocks import (  # noqa: F401
    assemble_disperse,
    backbone,
    channel_split,
    context_guided,
    deformable,
    involution,
    plain,
    pointwise,
    standard,
)
