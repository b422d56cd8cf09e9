"""Channel attention, and the ML-Det blocks that are built on it."""

import torch
from torch import Tensor, nn

from yolo_obb.nn.registry import register
from yolo_obb.utils.upstream import Conv

_SQUEEZE_RATIO, _MIN_SQUEEZE_CHANNELS = 16, 4


class ChannelGate(nn.Module):
    """Computes (batch, channels, 1, 1) factors, from 0 to 1, to multiply a feature map by.

    `layers` receive the mean of each channel over the map, with channels as the last axis.
    """

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.pool: nn.Module = nn.AdaptiveAvgPool2d(1)
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.pool(x).permute(0, 2, 3, 1)).sigmoid().permute(0, 3, 1, 2)


def squeeze_channels(channels: int) -> int:
    """Return the hidden width of a gate. The ratio is the paper's; the minimum is for narrow models."""
    return max(channels // _SQUEEZE_RATIO, _MIN_SQUEEZE_CHANNELS)


class NeighbourMix(nn.Conv1d):
    """A 1D convolution of size 3 along the last axis. It mixes each channel with its two neighbours."""

    def __init__(self) -> None:
        super().__init__(1, 1, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2).unsqueeze(1)).view_as(input)


class NeighbourGate(NeighbourMix):
    """Multiplies its input by the sigmoid of a `NeighbourMix`, as efficient channel attention (ECA) does."""

    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input).sigmoid()


@register
class AssembleDisperse(nn.Module):
    """ML-Det's channel attention: assembles the channel means into a few values, then disperses them as a gate."""

    def __init__(self, in_channels: int, dropout: float = 0.1) -> None:
        super().__init__()
        inner = squeeze_channels(in_channels)
        assemble = nn.Linear(in_channels, inner, bias=False), nn.LayerNorm(inner), nn.SiLU(), NeighbourGate()
        disperse = nn.Linear(inner, in_channels, bias=False), nn.LayerNorm(in_channels), nn.SiLU(), NeighbourMix()
        self.gate = ChannelGate(*assemble, nn.Dropout(dropout), *disperse)

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + self.gate(x))


class ContextGuided(nn.Module):
    """Joins local features with those of their surroundings, then applies channel attention.

    BatchNorm and SiLU act on each channel alone, so they come before the join. There the norm can be folded into the
    convolution.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.reduce = Conv(channels, half)
        self.local = Conv(half, half, 3, g=half)
        self.surrounding = Conv(half, half, 3, g=half, d=2)
        inner = squeeze_channels(channels)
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
