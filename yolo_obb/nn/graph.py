"""Builds a network from the rows of a model YAML.

Each new block runs once on a small probe image. Its output gives the channels and the stride for later rows.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from yolo_obb.config.architecture import IMAGE, Architecture, Row
from yolo_obb.nn.heads.base import Head, Level
from yolo_obb.nn.registry import BLOCKS, is_built_in
from yolo_obb.utils import limits
from yolo_obb.utils.errors import InputError, first_line, nearest
from yolo_obb.utils.upstream import Conv

_PROBE_SIDE = 128  # pixels
_BN_EPS, _BN_MOMENTUM = 1e-3, 0.03  # Ultralytics sets these in its parser, not in its blocks.


class Network(nn.Module):
    """A detector. It takes (batch, height, width, 3) uint8 RGB images whose sides are multiples of `stride`.

    `origin` names the model in error messages.
    """

    is_folded = False

    def __init__(self, architecture: Architecture, origin: object = "model") -> None:
        super().__init__()
        self.architecture = architecture
        self.rows = nn.ModuleList()
        self.stride = 1
        budget = _SizeLimit()
        probes: dict[int, Any] = {IMAGE: torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)}
        for number, row in enumerate(architecture.rows):
            try:
                is_last = number == len(architecture.rows) - 1
                with budget:
                    probes[number] = self._add_row(row, _gather_inputs(row, probes), is_last)
            except Exception as error:  # a user's block can raise anything
                raise InputError(f"{origin}: row {number} ({row.name or row.module}): {first_line(error)}") from error
        for module in self.modules():
            if isinstance(module, Conv):
                module.bn.eps, module.bn.momentum = _BN_EPS, _BN_MOMENTUM
        self._last_reader = {
            source: number for number, row in enumerate(architecture.rows) for source, _ in row.sources
        }
        self.to(memory_format=torch.channels_last).train()

    @property
    def head(self) -> Head:
        head = self.rows[-1]
        assert isinstance(head, Head)
        return head

    @property
    def custom_blocks(self) -> list[str]:
        """The names of this model's blocks that come from plugins."""
        return sorted({row.module for row in self.architecture.rows if not is_built_in(row.module)})

    def forward(self, images: Tensor) -> list[Level]:
        return self.head(self.maps(images))

    def maps(self, images: Tensor) -> list[Tensor]:
        """Run every row but the head. Return the head's inputs: (batch, channels, rows, columns) feature maps.

        The images are cast first, as TensorRT needs, and permuted last, so that a stem can undo that at no cost.
        """
        outputs: dict[int, Any] = {IMAGE: (images.float() / 255).permute(0, 3, 1, 2)}
        *body, head = self.architecture.rows
        for number, row in enumerate(body):
            outputs[number] = self.rows[number](_gather_inputs(row, outputs))
            for source, _ in row.sources:
                if self._last_reader[source] == number:
                    outputs.pop(source, None)
        return _gather_inputs(head, outputs)

    def _add_row(self, row: Row, inputs: Any, is_last: bool) -> Any:
        """Build a row's blocks and append them. Return their output for the probe `inputs`."""
        if row.module not in BLOCKS:
            hint = nearest(row.module, BLOCKS)
            raise ValueError(f"no block is called '{row.module}'. {hint} A block of your own needs plugins=FILE.")
        if is_last and not row.takes_list:
            raise ValueError("the last row is the head, and its `from` must be a list")
        repeats = max(round(row.repeats * self.architecture.depth_multiple), 1) if row.repeats > 1 else 1
        stack = []
        for _ in range(1 if "repeats" in inspect.signature(BLOCKS[row.module]).parameters else repeats):
            block = self._build_block(row, inputs, repeats)
            if isinstance(block, Head) != is_last:
                raise ValueError("the last row, and no other, must be a head")
            with torch.no_grad():
                inputs = block.eval()(inputs)
            stack.append(block)
        self.rows.append(stack[0] if len(stack) == 1 else nn.Sequential(*stack))
        return inputs

    def _build_block(self, row: Row, inputs: Any, repeats: int) -> nn.Module:
        """Build one block from the row's `args` and from the arguments that the builder provides."""
        maps = inputs if row.takes_list else [inputs]
        if not all(isinstance(feature_map, Tensor) for feature_map in maps):
            raise ValueError("it reads a row that has several outputs. Choose one, as in backbone.0")
        channels = [feature_map.shape[1] for feature_map in maps]
        strides = [_PROBE_SIDE // feature_map.shape[2] for feature_map in maps]
        self.stride = math.lcm(self.stride, *strides)
        provided = {
            "in_channels": channels if row.takes_list else channels[0],
            "in_stride": strides if row.takes_list else strides[0],
            "repeats": repeats,
            "architecture": self.architecture,
        }
        parameters = inspect.signature(BLOCKS[row.module]).parameters
        positional = [name for name in parameters if name not in provided]
        if len(row.args) > len(positional):
            names = ", ".join(positional)
            raise ValueError(f"{row.module} takes the arguments [{names}], but {len(row.args)} are given")
        keywords = {"nc": self.architecture.nc, "None": None}
        values = [keywords.get(value, value) if isinstance(value, str) else value for value in row.args]
        arguments = dict(zip(positional, values, strict=False)) | {
            name: provided[name] for name in provided.keys() & parameters
        }
        if "out_channels" in arguments:
            arguments["out_channels"] = self._scale_channels(arguments["out_channels"])
        return BLOCKS[row.module](**arguments)

    def _scale_channels(self, channels: object) -> int:
        """Apply the model's width multiple, and round up to a multiple of 8, as Ultralytics does."""
        if not isinstance(channels, int) or channels < 1:
            raise ValueError(f"out_channels must be a whole number above 0, not {channels!r}")
        width, limit = self.architecture.width_multiple, self.architecture.max_channels
        return channels if width == 1 and not limit else math.ceil(min(channels, limit or channels) * width / 8) * 8


def _gather_inputs(row: Row, outputs: dict[int, Any]) -> Any:
    inputs = [outputs[source] if part is None else outputs[source][part] for source, part in row.sources]
    return inputs if row.takes_list else inputs[0]


class _SizeLimit(TorchFunctionMode):
    """Stops a model YAML from asking for more memory than any real model needs.

    While a model is built, it estimates the size of each tensor before torch allocates it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._parameters = 0

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn) and args:
            self._parameters += math.prod(args[0] if isinstance(args[0], Sequence) else map(int, args))
            if self._parameters > limits.MODEL_PARAMETERS:
                raise ValueError(f"the model is over the limit of {limits.MODEL_PARAMETERS:,} parameters")
        elif _estimate_output_size(func, args, kwargs) > limits.MAP_VALUES:
            raise ValueError(f"its output for a small image is over the limit of {limits.MAP_VALUES:,} values")
        return func(*args, **kwargs)


def _estimate_output_size(func: Callable, args: tuple, kwargs: dict) -> float:
    """Estimate how many values a call returns. It is 0 for calls whose output is no larger than their input."""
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
