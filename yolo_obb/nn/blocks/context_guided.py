import torch
from torch import Tensor, nn

from yolo_obb.nn.blocks.channel_gate import ChannelGate, squeezed
from yolo_obb.nn.registry import register
from yolo_obb.utils.upstream import Conv


class ContextGuided(nn.Module):
    """Joins each place's own features with those of its surroundings, and weighs them by the whole image's."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.reduce = Conv(channels, half)
        # BatchNorm and SiLU act on each channel alone, so they can come before the join, where the norm folds away.
        self.local = Conv(half, half, 3, g=half)
        self.surrounding = Conv(half, half, 3, g=half, d=2)
        inner = squeezed(channels)
        self.gate = ChannelGate(nn.Linear(channels, inner), nn.ReLU(), nn.Linear(inner, channels))

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        joint = torch.cat([self.local(reduced), self.surrounding(reduced)], 1)
        return x + joint * self.gate(joint)


@register
class C2fContextGuided(nn.Module):
    """ML-Det's neck block (Eq. 7-9): a C2f whose units are context-guided."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int = 1) -> None:
        super().__init__()
        self.unit_width = out_channels // 2
        self.expand = Conv(in_channels, 2 * self.unit_width)
        self.units = nn.ModuleList(ContextGuided(self.unit_width) for _ in range(repeats))
        self.merge = Conv((2 + repeats) * self.unit_width, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.expand(x).split([self.unit_width] * 2, 1))
        for unit in self.units:
            parts.append(unit(parts[-1]))
        return self.merge(torch.cat(parts, 1))
