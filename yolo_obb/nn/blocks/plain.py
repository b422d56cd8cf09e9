"""FastDet's blocks. Each folds into one dense convolution and a ReLU, which is what runtimes run fastest."""

import torch
from torch import Tensor, nn

from yolo_obb.nn.folding import fold_norms
from yolo_obb.nn.registry import register

_RESIDUAL_INIT_SCALE = 0.3  # A deep stack then starts close to the identity, and learns sooner.


@register
class Plain(nn.Module):
    """Convolution, BatchNorm and ReLU. Where the shape is kept, the input is added before the ReLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(out_channels)
        self.has_shortcut = in_channels == out_channels and stride == 1
        if self.has_shortcut:
            nn.init.constant_(self.bn.weight, _RESIDUAL_INIT_SCALE)

    def forward(self, feature_map: Tensor) -> Tensor:
        output = self.bn(self.conv(feature_map))
        return (output.add_(feature_map) if self.has_shortcut else output).relu_()

    def fold(self) -> None:
        """Merge the BatchNorm and the shortcut into the convolution, for inference."""
        fold_norms(self)
        if self.has_shortcut:
            middle = self.conv.kernel_size[0] // 2
            self.conv.weight.data[:, :, middle, middle] += torch.eye(self.conv.in_channels).to(self.conv.weight)
            self.has_shortcut = False


@register
class Stem(Plain):
    """A 6x6 convolution of stride 4.

    It reads two neighbouring pixels as one with six channels, which is twice as fast.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, stride=4)
        self.conv = nn.Conv2d(2 * in_channels, out_channels, (6, 3), (4, 2), 1, bias=False)

    def forward(self, feature_map: Tensor) -> Tensor:
        batch, _, height, _ = feature_map.shape
        pairs = feature_map.permute(0, 2, 3, 1).reshape(batch, height, -1, self.conv.in_channels)
        return super().forward(pairs.permute(0, 3, 1, 2))


@register
class AddCoarse(nn.Module):
    """Takes [fine, coarse] feature maps. It brings the coarse one to the fine one's shape, and adds them."""

    def __init__(self, in_channels: list[int], in_stride: list[int]) -> None:
        super().__init__()
        self.lateral = Plain(in_channels[1], in_channels[0], kernel=1)
        self.enlarge = nn.Upsample(scale_factor=in_stride[1] // in_stride[0])

    def forward(self, maps: list[Tensor]) -> Tensor:
        fine, coarse = maps
        return fine + self.enlarge(self.lateral(coarse))
