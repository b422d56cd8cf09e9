"""Deformable convolution, built from operators that every runtime can export and run."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_obb.nn.blocks.pointwise import INIT_STD, init_small_weights
from yolo_obb.nn.registry import register

_TAPS = 9  # positions in a 3x3 kernel


def deformable_convolution(x: Tensor, offsets: Tensor, masks: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Apply a modulated deformable 3x3 convolution with padding 1. The arguments are those of torchvision's.

    Each sampling position is kept as an integer plus a fraction. `grid_sample` takes it as one number, which in 16 bits
    would be wrong by a whole cell on a large map.
    """
    batch, _, height, width = x.shape
    rows, columns = offsets.shape[2:]
    tap_offsets = offsets.permute(0, 2, 3, 1).reshape(batch, rows, columns, _TAPS, 2)
    whole = tap_offsets.floor()
    dy, dx = (tap_offsets - whole).unbind(-1)
    arange = lambda size: torch.arange(size, device=x.device)  # noqa: E731
    # The map gets a border of zeros, and positions outside the map are clamped to that border.
    top = (arange(rows) * stride)[:, None, None] + arange(_TAPS) // 3 + whole[..., 0].long()
    left = (arange(columns) * stride)[:, None] + arange(_TAPS) % 3 + whole[..., 1].long()
    cells = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).flatten(0, 2)
    first_row, modulation = (arange(batch) * (height + 2))[:, None, None, None], masks.permute(0, 2, 3, 1)
    samples = []
    for row, row_weight in ((top, (1 - dy) * modulation), (top + 1, dy * modulation)):
        row_start = (first_row + row.clamp(0, height + 1)) * (width + 2)
        for column, column_weight in ((left, 1 - dx), (left + 1, dx)):
            index = (row_start + column.clamp(0, width + 1)).flatten()
            samples.append(cells.index_select(0, index) * (row_weight * column_weight).reshape(-1, 1))
    patches = sum(samples[1:], samples[0]).reshape(batch, rows, columns, _TAPS * weight.shape[1])
    return functional.linear(patches, weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


@register
class DeformableDown(nn.Module):
    """LO-Det's downsampling: a deformable convolution of stride 2 over the first input.

    The last input only sets the number of output channels.
    """

    def __init__(self, in_channels: list[int]) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(in_channels[-1], in_channels[0], 3, 3) * INIT_STD)
        self.steering = nn.Conv2d(in_channels[0], 3 * _TAPS, 3, 2, 1)  # two offsets and a mask for each tap
        init_small_weights(self.steering)

    def forward(self, maps: list[Tensor]) -> Tensor:
        offsets, masks = self.steering(maps[0]).split([2 * _TAPS, _TAPS], 1)
        return deformable_convolution(maps[0], offsets, masks.sigmoid(), self.kernel, 2)
