"""Mixed precision and memory reuse, with the workarounds that make them right and fast on a CPU."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # mallopt's keys
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# Any call stops glibc from raising its thresholds by itself, so these are the values that it would have reached.
_DEFAULT = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 65536}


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


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the system, and page faults then take a sixth of a step on a CPU."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in _KEEPING.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in _DEFAULT.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
