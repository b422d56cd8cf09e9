"""Ultralytics' standard blocks, and small variants of them.

The wrappers give the arguments the names that the graph builder fills in: see `register`.
"""

from torch import nn

from yolo_obb.config.architecture import Architecture
from yolo_obb.nn.registry import register
from yolo_obb.utils import upstream
from yolo_obb.utils.upstream import Conv


def conv(
    in_channels: int,
    out_channels: int,
    kernel: int = 1,
    stride: int = 1,
    padding: int | None = None,
    groups: int = 1,
    dilation: int = 1,
    activation: bool = True,
) -> nn.Module:
    return upstream.Conv(in_channels, out_channels, kernel, stride, padding, groups, dilation, activation)


def c3(in_channels: int, out_channels: int, repeats: int, residual: bool = True) -> nn.Module:
    return upstream.C3(in_channels, out_channels, repeats, residual)


def c2f(in_channels: int, out_channels: int, repeats: int, residual: bool = False) -> nn.Module:
    return upstream.C2f(in_channels, out_channels, repeats, residual)


def c3k2(
    in_channels: int,
    out_channels: int,
    repeats: int,
    architecture: Architecture,
    nested: bool = False,
    expansion: float = 0.5,
    attention: bool = False,
) -> nn.Module:
    nested = nested or architecture.scale in ("m", "l", "x")  # Ultralytics' parser does the same.
    return upstream.C3k2(in_channels, out_channels, repeats, nested, expansion, attention)


def c2psa(in_channels: int, out_channels: int, repeats: int, expansion: float = 0.5) -> nn.Module:
    return upstream.C2PSA(in_channels, out_channels, repeats, expansion)


def sppf(
    in_channels: int, out_channels: int, kernel: int = 5, pools: int = 3, residual: bool | None = None
) -> nn.Module:
    block = upstream.SPPF(in_channels, out_channels, kernel, pools, bool(residual))
    if residual is None:  # Models older than YOLO26 have an activation here, which the class no longer has.
        block.cv1.act = nn.SiLU()
    return block


for name, block in {"Conv": conv, "C3": c3, "C2f": c2f, "C3k2": c3k2, "C2PSA": c2psa, "SPPF": sppf}.items():
    register(block, name)  # type: ignore[type-var]
register(upstream.Concat)
for layer in (nn.Identity, nn.MaxPool2d, nn.Upsample):
    register(layer, f"nn.{layer.__name__}")


@register
def SPPFX(in_channels: int, out_channels: int) -> nn.Module:
    """ML-Det's pyramid pooling: SPPF with each 5x5 max-pool written as two 3x3 ones, which is the same function."""
    block = sppf(in_channels, out_channels)
    block.m = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.MaxPool2d(3, 1, 1))
    return block


@register
class SeparableConv(nn.Sequential):
    """A depthwise convolution, then a 1x1 one; each has BatchNorm and SiLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 3) -> None:
        super().__init__(Conv(in_channels, in_channels, kernel, g=in_channels), Conv(in_channels, out_channels))
