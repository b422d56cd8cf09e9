"""Stops a model's description from asking for more memory than any real model needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from yolo_obb.utils import limits


class SizeLimit(TorchFunctionMode):
    """While blocks are built and probed, it sizes each tensor that can be large before torch allocates it."""

    def __init__(self) -> None:
        super().__init__()
        self._parameters = 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn) and args:
            self._parameters += math.prod(args[0] if isinstance(args[0], Sequence) else map(int, args))
            if self._parameters > limits.MODEL_PARAMETERS:
                raise ValueError(f"the model is over the limit of {limits.MODEL_PARAMETERS:,} parameters")
        elif _values_from(func, args, kwargs) > limits.MAP_VALUES:
            raise ValueError(f"its output for a small image is over the limit of {limits.MAP_VALUES:,} values")
        return func(*args, **kwargs)


def _values_from(func: Callable, args: tuple, kwargs: dict) -> float:
    """Roughly how many a call gives, if it can give more than it takes."""
    if func in (torch.cat, torch.stack) and args:
        return sum(part.numel() for part in args[0])
    if func is torch.conv2d and len(args) > 4 and not isinstance(args[4], str):
        return len(args[1]) * (max(args[0].shape[2:]) + 2 * _largest(args[4])) ** 2 / _largest(args[3]) ** 2
    if func is functional.interpolate:
        side = _largest(kwargs.get("size") or 0) or _largest(kwargs.get("scale_factor") or 1) * max(args[0].shape[2:])
        return args[0].shape[1] * side**2
    if func is functional.pad and isinstance(args[0], Tensor) and args[0].ndim == 4:
        return args[0].shape[1] * (max(args[0].shape[2:]) + 2 * _largest(args[1])) ** 2
    return 0


def _largest(value: Any) -> float:
    return max(value) if isinstance(value, list | tuple) else value
