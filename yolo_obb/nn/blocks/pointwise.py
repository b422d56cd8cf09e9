"""LO-Det's basic convolution blocks."""

from torch import nn

from yolo_obb.nn.registry import register

INIT_STD = 0.01  # of the initial weights


def init_small_weights(block: nn.Module) -> None:
    """Initialise a block as LO-Det does in its neck: small normal weights, and biases of zero."""
    for layer in block.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=INIT_STD)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@register
class Pointwise(nn.Sequential):
    """A 1x1 convolution, BatchNorm and LeakyReLU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        convolution = nn.Conv2d(in_channels, out_channels, 1, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.1, inplace=True))
        init_small_weights(self)


@register
class Projection(nn.Conv2d):
    """A 1x1 convolution with a bias, and nothing after it."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)
        init_small_weights(self)


@register
class SpatialPointwise(nn.Sequential):
    """A 3x3 convolution, depthwise if `separable`, with BatchNorm and no activation; then a `Pointwise`."""

    def __init__(self, in_channels: int, out_channels: int, separable: bool = True) -> None:
        spatial = nn.Conv2d(in_channels, in_channels, 3, padding=1, groups=in_channels if separable else 1, bias=False)
        super().__init__(spatial, nn.BatchNorm2d(in_channels), Pointwise(in_channels, out_channels))
        init_small_weights(spatial)


@register
def DropBlock(rate: float = 0.1, size: int = 3) -> nn.Module:
    """Zeroes random squares of `size` cells during training, as a form of dropout."""
    from torchvision.ops import DropBlock2d  # slow to import, and most models do without

    return DropBlock2d(rate, size)
