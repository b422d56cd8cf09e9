from torch import nn

from yolo_obb.nn.registry import register
from yolo_obb.upstream import Conv


@register
class SeparableConv(nn.Sequential):
    """A depthwise convolution, then a 1x1 one; each has BatchNorm and SiLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 3) -> None:
        super().__init__(Conv(in_channels, in_channels, kernel, g=in_channels), Conv(in_channels, out_channels))
