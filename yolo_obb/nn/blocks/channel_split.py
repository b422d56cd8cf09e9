"""LO-Det's neck blocks: channel separation-aggregation (CSA), and its form with dynamic receptive fields."""

import torch
from torch import Tensor, nn

from yolo_obb.nn.blocks.conditional import ConditionalConv
from yolo_obb.nn.blocks.pointwise import DropBlock, Pointwise, SpatialPointwise
from yolo_obb.nn.registry import register


def shuffled(first: Tensor, second: Tensor, groups: int) -> Tensor:
    """Join two maps, view the channels as `groups` rows, and read them by columns."""
    joined = torch.cat([first, second], 1)
    batch, _, rows, columns = joined.shape
    if torch.onnx.is_in_onnx_export():  # the form that runtimes know; the other keeps PyTorch's channels last
        return joined.reshape(batch, groups, -1, rows, columns).transpose(1, 2).reshape(batch, -1, rows, columns)
    by_cell = joined.permute(0, 2, 3, 1).reshape(batch, rows, columns, groups, -1)
    return by_cell.transpose(3, 4).flatten(3).permute(0, 3, 1, 2)


def _half(channels: int, groups: int) -> int:
    if channels % 2 or channels % groups:
        raise ValueError(f"{channels} channels do not split into 2 halves and {groups} groups")
    return channels // 2


@register
class CSA(nn.Module):
    """Convolves half of the channels, and shuffles them with the rest."""

    def __init__(self, in_channels: int, groups: int = 4, separable: bool = True) -> None:
        super().__init__()
        self.half_width, self.groups = _half(in_channels, groups), groups
        self.convolve = SpatialPointwise(self.half_width, self.half_width, separable)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.split([self.half_width] * 2, 1)
        return shuffled(kept, self.convolve(changed), self.groups)


@register
class CSADRF(nn.Module):
    """Gives each half of the channels a conditional convolution with its own dilation, then aggregates as CSA does."""

    def __init__(
        self,
        in_channels: int,
        dilations: tuple[int, int],
        groups: int = 4,
        drop_rate: float = 0.0,
        experts: int = 1,
        learned_dilation: bool = False,
        separable: bool = True,
    ) -> None:
        super().__init__()
        self.half_width, self.groups = _half(in_channels, groups), groups
        half = self.half_width
        self.first, self.second = (
            nn.Sequential(
                ConditionalConv(half, dilation, experts, learned_dilation, separable),
                nn.BatchNorm2d(half),
                Pointwise(half, half),
            )
            for dilation in dilations
        )
        self.drop = DropBlock(drop_rate) if drop_rate else nn.Identity()
        self.convolve = SpatialPointwise(half, half, separable)

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split([self.half_width] * 2, 1)
        mixed = self.drop(self.first(first) + self.second(second))
        return shuffled(mixed, self.convolve(mixed), self.groups)
