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
_KEEP_MEMORY = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# Any call stops glibc from raising its thresholds by itself, so these are the values that it would have reached.
_RELEASE_MEMORY = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 65536}


@contextmanager
def mixed_precision(device: torch.device, half: torch.dtype | None) -> Iterator[None]:
    """Run the enclosed code with autocast to `half`, or in float32 if that is None."""
    guard = _Float32Fallback() if half is not None and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, half, enabled=half is not None), guard:
        yield


class _Float32Fallback(TorchFunctionMode):
    """Runs dilated and grouped convolutions in float32, except for plain 3x3 depthwise ones.

    oneDNN has no proper 16-bit backward kernels for them. Its fallback is slow, and in torch 2.14 it gives a dilated
    kernel a wrong gradient on a large map.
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
def reuse_memory() -> Iterator[None]:
    """Make glibc keep freed memory for reuse.

    By default it returns each large tensor to the system, and page faults then take a sixth of a step on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in _KEEP_MEMORY.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        for option, value in _RELEASE_MEMORY.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
