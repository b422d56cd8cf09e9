"""Mixed precision for training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def mixed_precision(device: torch.device, half: torch.dtype | None) -> Iterator[None]:
    needs_guard = half is not None and device.type == "cpu"
    with (
        torch.autocast(device.type, half, enabled=half is not None),
        _UnusualInFloat32() if needs_guard else nullcontext(),
    ):
        yield


class _UnusualInFloat32(TorchFunctionMode):
    """oneDNN has proper 16-bit backward kernels only for dense and plain depthwise convolutions.

    Its fallback for the rest is slow, and in torch 2.14 gives a dilated kernel a garbage gradient on a large map.
    """

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return (_convolve if func is torch.conv2d else func)(*args, **(kwargs or {}))


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    is_plain_depthwise = weight.shape == (groups, 1, 3, 3) and stride in (1, (1, 1))
    if dilation in (1, (1, 1)) and (groups == 1 or is_plain_depthwise):
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    with torch.autocast("cpu", enabled=False):
        return torch.conv2d(input.float(), weight, bias, stride, padding, dilation, groups).to(input.dtype)
