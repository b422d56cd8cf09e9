"""Merging BatchNorm into convolutions, for inference."""

import itertools

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from yolo_obb.utils.upstream import Conv


def fold(network: nn.Module) -> None:
    """In place. A block may do more in a `fold()` method of its own."""
    for module in list(network.modules()):
        if callable(own := getattr(module, "fold", None)):
            own()
    for module in list(network.modules()):
        if type(module).forward in (nn.Sequential.forward, Conv.forward):
            fold_norms(module)


def fold_norms(parent: nn.Module) -> None:
    """Merge each child norm into the convolution declared before it, which the caller knows to feed it alone."""
    for (name, convolution), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
        if type(convolution).forward is nn.Conv2d.forward and isinstance(norm, nn.BatchNorm2d):
            assert isinstance(convolution, nn.Conv2d)
            setattr(parent, name, fuse_conv_bn_eval(convolution, norm))
            setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation
