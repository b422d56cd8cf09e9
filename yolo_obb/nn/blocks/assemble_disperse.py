from torch import Tensor, nn

from yolo_obb.nn.blocks.channel_gate import ChannelGate, squeezed
from yolo_obb.nn.registry import register


class NeighbourMix(nn.Conv1d):
    """One three-tap filter slid along the last axis, so that each channel hears its neighbours."""

    def __init__(self) -> None:
        super().__init__(1, 1, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2).unsqueeze(1)).view_as(input)


class NeighbourGate(NeighbourMix):
    def forward(self, input: Tensor) -> Tensor:
        return input * super().forward(input).sigmoid()


@register
class AssembleDisperse(nn.Module):
    """ML-Det's channel attention: assembles the channel means into a few values, then disperses them as a gate."""

    def __init__(self, in_channels: int, dropout: float = 0.1) -> None:
        super().__init__()
        inner = squeezed(in_channels)
        assemble = nn.Linear(in_channels, inner, bias=False), nn.LayerNorm(inner), nn.SiLU(), NeighbourGate()
        disperse = nn.Linear(inner, in_channels, bias=False), nn.LayerNorm(in_channels), nn.SiLU(), NeighbourMix()
        self.gate = ChannelGate(*assemble, nn.Dropout(dropout), *disperse)

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + self.gate(x))
