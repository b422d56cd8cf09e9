"""LO-Det's neck blocks: channel separation-aggregation (CSA), and its form with dynamic receptive fields (DRF)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from yolo_obb.nn.blocks.attention import ChannelGate
from yolo_obb.nn.blocks.pointwise import DropBlock, Pointwise, SpatialPointwise, init_small_weights
from yolo_obb.nn.registry import register

_MAX_DILATION = 8


class ConditionalConv(nn.Module):
    """A dilated 3x3 convolution whose kernel and bias are a weighted sum of `experts`, with weights for each image.

    Convolution is linear, so we sum the experts' outputs instead. The kernels then stay constant, as ONNX needs. A
    `learned` dilation is our extension: it is a real number, and blends the two nearest whole dilations.
    """

    def __init__(self, channels: int, dilation: int, experts: int, learned: bool, separable: bool) -> None:
        super().__init__()
        self.dilation, self.groups = dilation, channels if separable else 1
        self.kernels = nn.ParameterList(torch.empty(channels, channels // self.groups, 3, 3) for _ in range(experts))
        self.biases = nn.ParameterList(torch.zeros(channels) for _ in range(experts))
        self.gate = ChannelGate(nn.Linear(channels, experts))
        init_small_weights(self.gate)
        for kernel in self.kernels:
            nn.init.kaiming_uniform_(kernel, math.sqrt(5))
        fraction = torch.tensor((dilation - 1) / (_MAX_DILATION - 1))
        self.dilation_logit = nn.Parameter(fraction.logit(0.01)) if learned else None

    def forward(self, x: Tensor) -> Tensor:
        weights = self.gate(x)
        if self.dilation_logit is None:
            return self._mix_experts(x, weights, self.dilation)
        dilation = 1 + (_MAX_DILATION - 1) * self.dilation_logit.sigmoid()
        below = int(dilation)
        above_weight = (dilation - below).to(weights.dtype)
        below_output = self._mix_experts(x, weights * (1 - above_weight), below)
        return below_output + self._mix_experts(x, weights * above_weight, below + 1)

    def _mix_experts(self, x: Tensor, weights: Tensor, dilation: int) -> Tensor:
        results = [
            conv2d(x, kernel, bias, 1, dilation, dilation, self.groups) * weights[:, expert : expert + 1]
            for expert, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True))
        ]
        return sum(results[1:], results[0])


def concat_and_shuffle(first: Tensor, second: Tensor, groups: int) -> Tensor:
    """Concatenate two feature maps, then apply ShuffleNet's channel shuffle with `groups` groups."""
    joined = torch.cat([first, second], 1)
    batch, _, rows, columns = joined.shape
    if torch.onnx.is_in_onnx_export():  # Runtimes recognise this form. The one below keeps channels last.
        return joined.reshape(batch, groups, -1, rows, columns).transpose(1, 2).reshape(batch, -1, rows, columns)
    by_cell = joined.permute(0, 2, 3, 1).reshape(batch, rows, columns, groups, -1)
    return by_cell.transpose(3, 4).flatten(3).permute(0, 3, 1, 2)


def _half_channels(channels: int, groups: int) -> int:
    if channels % 2 or channels % groups:
        raise ValueError(f"{channels} channels do not split into 2 halves and {groups} groups")
    return channels // 2


@register
class CSA(nn.Module):
    """Convolves half of the channels, and shuffles them with the rest."""

    def __init__(self, in_channels: int, groups: int = 4, separable: bool = True) -> None:
        super().__init__()
        self.half_width, self.groups = _half_channels(in_channels, groups), groups
        self.convolve = SpatialPointwise(self.half_width, self.half_width, separable)

    def forward(self, x: Tensor) -> Tensor:
        identity, branch = x.split([self.half_width] * 2, 1)
        return concat_and_shuffle(identity, self.convolve(branch), self.groups)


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
        self.half_width, self.groups = _half_channels(in_channels, groups), groups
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
        return concat_and_shuffle(mixed, self.convolve(mixed), self.groups)
