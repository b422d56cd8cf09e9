import torch
from torch import Tensor, nn

from yolo_obb.nn.registry import register
from yolo_obb.upstream import Conv


@register
class SPPFX(nn.Module):
    """ML-Det's pyramid pooling: SPPF with each 5x5 max-pool written as two 3x3 ones, which is the same function."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.reduce = Conv(in_channels, in_channels // 2)
        self.pool = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.MaxPool2d(3, 1, 1))
        self.merge = Conv(in_channels // 2 * 4, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.reduce(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        return self.merge(torch.cat(pyramid, 1))
