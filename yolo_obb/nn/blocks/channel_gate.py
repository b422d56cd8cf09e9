from torch import Tensor, nn


class ChannelGate(nn.Module):
    """Factors to multiply a map by, one a channel, which `layers` compute from its (..., channels) spatial mean."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.pool: nn.Module = nn.AdaptiveAvgPool2d(1)
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.pool(x).permute(0, 2, 3, 1)).sigmoid().permute(0, 3, 1, 2)


def squeezed(channels: int) -> int:
    """The width inside a gate: the paper's sixteenth, with a floor for narrow models."""
    return max(channels // 16, 4)
