"""Ultralytics' and PyTorch's blocks, with the arguments that Ultralytics' YAML files give them."""

from torch import nn

from yolo_obb import upstream
from yolo_obb.nn.registry import register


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


register(conv, "Conv")
register(c3, "C3")
register(upstream.Concat)
for layer in (nn.Identity, nn.MaxPool2d, nn.Upsample):
    register(layer, f"nn.{layer.__name__}")
