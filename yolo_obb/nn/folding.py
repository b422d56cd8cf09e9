"""Merges BatchNorm into convolutions, for inference."""

import itertools

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from yolo_obb.utils.upstream import Conv


def fold(network: nn.Module) -> None:
    """Fold a network's norms, in place. A block may have a `fold()` method, which is called first."""
    for module in list(network.modules()):
        if callable(fold_block := getattr(module, "fold", None)):
            fold_block()
    for module in list(network.modules()):
        if type(module).forward in (nn.Sequential.forward, Conv.forward):
            fold_norms(module)


def fold_norms(parent: nn.Module) -> None:
    """Merge each child BatchNorm into the convolution declared just before it.

    The caller must know that nothing else reads that convolution's output.
    """
    for (name, convolution), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
        if type(convolution).forward is nn.Conv2d.forward and isinstance(norm, nn.BatchNorm2d):
            assert isinstance(convolution, nn.Conv2d)
            setattr(parent, name, fuse_conv_bn_eval(convolution, norm))
            setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation
