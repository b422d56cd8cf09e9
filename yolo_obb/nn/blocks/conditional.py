import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from yolo_obb.nn.blocks.channel_gate import ChannelGate
from yolo_obb.nn.blocks.pointwise import small_start

WIDEST_DILATION = 8


class ConditionalConv(nn.Module):
    """A dilated 3x3 convolution whose kernel and bias are a mix of `experts`, weighed for each image.

    Convolution is linear, so it mixes the experts' results instead: the kernels then stay constant, as ONNX needs.
    A `learned` dilation is our extension: it blends the two whole dilations round a real one.
    """

    def __init__(self, channels: int, dilation: int, experts: int, learned: bool, separable: bool) -> None:
        super().__init__()
        self.dilation, self.groups = dilation, channels if separable else 1
        self.kernels = nn.ParameterList(torch.empty(channels, channels // self.groups, 3, 3) for _ in range(experts))
        self.biases = nn.ParameterList(torch.zeros(channels) for _ in range(experts))
        self.gate = ChannelGate(nn.Linear(channels, experts))
        small_start(self.gate)
        for kernel in self.kernels:
            nn.init.kaiming_uniform_(kernel, math.sqrt(5))
        share = torch.tensor((dilation - 1) / (WIDEST_DILATION - 1))
        self.dilation_logit = nn.Parameter(share.logit(0.01)) if learned else None

    def forward(self, x: Tensor) -> Tensor:
        weights = self.gate(x)
        if self.dilation_logit is None:
            return self._mixed(x, weights, self.dilation)
        dilation = 1 + (WIDEST_DILATION - 1) * self.dilation_logit.sigmoid()
        below = int(dilation)
        above_share = (dilation - below).to(weights.dtype)
        return self._mixed(x, weights * (1 - above_share), below) + self._mixed(x, weights * above_share, below + 1)

    def _mixed(self, x: Tensor, weights: Tensor, dilation: int) -> Tensor:
        results = [
            conv2d(x, kernel, bias, 1, dilation, dilation, self.groups) * weights[:, expert : expert + 1]
            for expert, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True))
        ]
        return sum(results[1:], results[0])
