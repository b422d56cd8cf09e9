from torch import nn

from yolo_obb.nn.blocks.standard import sppf
from yolo_obb.nn.registry import register


@register
def SPPFX(in_channels: int, out_channels: int) -> nn.Module:
    """ML-Det's pyramid pooling: SPPF with each 5x5 max-pool written as two 3x3 ones, which is the same function."""
    block = sppf(in_channels, out_channels)
    block.m = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.MaxPool2d(3, 1, 1))
    return block
