"""Involution: a convolution whose kernel differs at each position, and is the same for all channels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_obb.nn.registry import register
from yolo_obb.utils.upstream import Conv


def apply_involution(x: Tensor, kernels: Tensor, size: int, stride: int) -> Tensor:
    """Apply (B, size * size, h, w) kernels to a (B, C, H, W) feature map, and return a (B, C, h, w) one.

    Each kernel row becomes a banded matrix that multiplies a row of the map. That takes `size` matrix products, where
    the direct form takes `size * size` passes over the map.
    """
    batch, _, rows, columns = kernels.shape
    margin = size // 2
    padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, margin, margin, margin, margin))
    width = padded.shape[2]
    taps = kernels.reshape(batch, size, size, rows, columns).permute(1, 0, 3, 4, 2)
    # Pad each row `stride` too long, then reshape to the true width. Each row then starts `stride` further right.
    skewed = functional.pad(taps, (0, width + stride - size)).flatten(3)[..., : columns * width]
    bands = skewed.reshape(size, batch, rows, columns, width)
    top_rows = torch.arange(rows, device=x.device) * stride  # OpenVINO gathers faster than it slices by stride
    total = bands[0] @ padded.index_select(1, top_rows)
    for row in range(1, size):
        total = total + bands[row] @ padded.index_select(1, top_rows + row)
    return total.permute(0, 3, 1, 2)


@register
class LKCInvolution(nn.Module):
    """ML-Det's LKC-INVO (Eq. 2-6): an involution whose kernels are generated through large, thin convolutions."""

    def __init__(self, in_channels: int, kernel: int = 7, stride: int = 2) -> None:
        super().__init__()
        if kernel % 2 == 0:
            raise ValueError("the kernel size must be odd")
        self.kernel, self.stride = kernel, stride
        inner = in_channels // 4
        self.reduce = nn.Sequential(nn.AvgPool2d(stride), Conv(in_channels, inner))
        self.vertical = nn.Conv2d(inner, inner, (5, 1), padding=(2, 0), groups=inner)
        self.square = nn.Conv2d(inner, inner, 5, padding=2, groups=inner)
        self.horizontal = nn.Conv2d(inner, inner, (1, 5), padding=(0, 2), groups=inner)
        self.mix = nn.Conv2d(3 * inner, inner, 1)
        self.generate = nn.Sequential(
            Conv(inner, in_channels, g=inner), Conv(in_channels, inner, act=nn.PReLU()), nn.Conv2d(inner, kernel**2, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        vertical, horizontal = self.vertical(reduced), self.horizontal(reduced)
        mixed = self.mix(torch.cat([vertical, self.square(reduced), horizontal], 1)) + vertical + horizontal
        return apply_involution(x, self.generate(mixed), self.kernel, self.stride)
