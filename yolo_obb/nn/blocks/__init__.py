"""The blocks that a model YAML may name. Importing a file registers its blocks."""

from yolo_obb.nn.blocks import attention, backbone, channel_split, deformable, involution, plain, pointwise, standard
