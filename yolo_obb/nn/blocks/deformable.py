import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_obb.nn.blocks.pointwise import small_start
from yolo_obb.nn.registry import register

_TAPS = 9


def deformable_convolution(x: Tensor, offsets: Tensor, masks: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A modulated deformable 3x3 convolution with padding 1, from standard operators. Arguments are torchvision's.

    Positions are whole numbers plus small fractions. In one 16-bit number, as `grid_sample` would take them, they
    would be out by a cell on a large map.
    """
    batch, _, height, width = x.shape
    rows, columns = offsets.shape[2:]
    moves = offsets.permute(0, 2, 3, 1).reshape(batch, rows, columns, _TAPS, 2)
    whole = moves.floor()
    down, across = (moves - whole).unbind(-1)
    count = lambda size: torch.arange(size, device=x.device)  # noqa: E731
    # In the map with a ring of zeros, where every position outside it is sent.
    top = (count(rows) * stride)[:, None, None] + count(_TAPS) // 3 + whole[..., 0].long()
    left = (count(columns) * stride)[:, None] + count(_TAPS) % 3 + whole[..., 1].long()
    cells = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).flatten(0, 2)
    first_row, strength = (count(batch) * (height + 2))[:, None, None, None], masks.permute(0, 2, 3, 1)
    samples = []
    for row, row_share in ((top, (1 - down) * strength), (top + 1, down * strength)):
        row_start = (first_row + row.clamp(0, height + 1)) * (width + 2)
        for column, column_share in ((left, 1 - across), (left + 1, across)):
            index = (row_start + column.clamp(0, width + 1)).flatten()
            samples.append(cells.index_select(0, index) * (row_share * column_share).reshape(-1, 1))
    patches = sum(samples[1:], samples[0]).reshape(batch, rows, columns, _TAPS * weight.shape[1])
    return functional.linear(patches, weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


@register
class DeformableDown(nn.Module):
    """LO-Det's down-sampling of its first input. The result has as many channels as its last input."""

    def __init__(self, in_channels: list[int]) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(in_channels[-1], in_channels[0], 3, 3) * 0.01)
        self.steering = nn.Conv2d(in_channels[0], 3 * _TAPS, 3, 2, 1)  # two offsets and a mask for each tap
        small_start(self.steering)

    def forward(self, maps: list[Tensor]) -> Tensor:
        offsets, masks = self.steering(maps[0]).split([2 * _TAPS, _TAPS], 1)
        return deformable_convolution(maps[0], offsets, masks.sigmoid(), self.kernel, 2)
