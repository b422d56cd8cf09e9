"""Builds a network from a model YAML's rows. Each block builds itself; running it shows what it gives."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from yolo_obb.config.architecture import IMAGE, Architecture, Row
from yolo_obb.nn.budget import SizeLimit
from yolo_obb.nn.heads.base import Head, Level
from yolo_obb.nn.registry import BLOCKS, is_built_in
from yolo_obb.utils.errors import InputError, first_line, nearest
from yolo_obb.utils.upstream import Conv

_PROBE_SIDE = 128


class Network(nn.Module):
    """Takes (batch, height, width, 3) uint8 RGB images whose sides are multiples of `stride`."""

    is_folded = False

    def __init__(self, architecture: Architecture, origin: object = "model") -> None:
        super().__init__()
        self.architecture = architecture
        self.rows = nn.ModuleList()
        self.stride = 1
        budget = SizeLimit()
        probes: dict[int, Any] = {IMAGE: torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)}
        for number, row in enumerate(architecture.rows):
            try:
                with budget:
                    probes[number] = self._add(row, _inputs(row, probes), is_last=number == len(architecture.rows) - 1)
            except Exception as error:  # a user's block can raise anything
                raise InputError(f"{origin}: row {number} ({row.name or row.module}): {first_line(error)}") from error
        units: list[Conv] = [module for module in self.modules() if isinstance(module, Conv)]
        for unit in units:  # Ultralytics sets these in its parser, not in its blocks
            unit.bn.eps, unit.bn.momentum = 1e-3, 0.03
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
        return sorted({row.module for row in self.architecture.rows if not is_built_in(row.module)})

    def forward(self, images: Tensor) -> list[Level]:
        return self.head(self.maps(images))

    def maps(self, images: Tensor) -> list[Tensor]:
        """Run every row but the head, and return the head's inputs."""
        # In this order, since TensorRT must meet the cast first, and a stem can then undo the permutation for free.
        outputs: dict[int, Any] = {IMAGE: (images.float() / 255).permute(0, 3, 1, 2)}
        *body, head = self.architecture.rows
        for number, row in enumerate(body):
            outputs[number] = self.rows[number](_inputs(row, outputs))
            for source, _ in row.sources:
                if self._last_reader[source] == number:
                    outputs.pop(source, None)
        return _inputs(head, outputs)

    def _add(self, row: Row, inputs: Any, is_last: bool) -> Any:
        if row.module not in BLOCKS:
            hint = nearest(row.module, BLOCKS)
            raise ValueError(f"no block is called '{row.module}'. {hint} A block of your own needs plugins=FILE.")
        if is_last and not row.takes_list:
            raise ValueError("the last row is the head, and its `from` must be a list")
        repeats = max(round(row.repeats * self.architecture.depth_multiple), 1) if row.repeats > 1 else 1
        stack = []
        for _ in range(1 if "repeats" in inspect.signature(BLOCKS[row.module]).parameters else repeats):
            block = self._construct(row, inputs, repeats)
            if isinstance(block, Head) != is_last:
                raise ValueError("the last row, and no other, must be a head")
            with torch.no_grad():
                inputs = block.eval()(inputs)
            stack.append(block)
        self.rows.append(stack[0] if len(stack) == 1 else nn.Sequential(*stack))
        return inputs

    def _construct(self, row: Row, inputs: Any, repeats: int) -> nn.Module:
        maps = inputs if row.takes_list else [inputs]
        if not all(isinstance(feature_map, Tensor) for feature_map in maps):
            raise ValueError("it reads a row that has several outputs. Choose one, as in backbone.0")
        channels, strides = (
            [feature_map.shape[1] for feature_map in maps],
            [_PROBE_SIDE // feature_map.shape[2] for feature_map in maps],
        )
        self.stride = math.lcm(self.stride, *strides)
        known = {
            "in_channels": channels if row.takes_list else channels[0],
            "in_stride": strides if row.takes_list else strides[0],
            "repeats": repeats,
            "architecture": self.architecture,
        }
        parameters = inspect.signature(BLOCKS[row.module]).parameters
        free = [name for name in parameters if name not in known]
        if len(row.args) > len(free):
            raise ValueError(f"{row.module} takes the arguments [{', '.join(free)}], but {len(row.args)} are given")
        words = {"nc": self.architecture.nc, "None": None}
        values = [words.get(value, value) if isinstance(value, str) else value for value in row.args]
        arguments = dict(zip(free, values, strict=False)) | {name: known[name] for name in known.keys() & parameters}
        if "out_channels" in arguments:
            arguments["out_channels"] = self._scaled(arguments["out_channels"])
        return BLOCKS[row.module](**arguments)

    def _scaled(self, channels: object) -> int:
        if not isinstance(channels, int) or channels < 1:
            raise ValueError(f"out_channels must be a whole number above 0, not {channels!r}")
        width, limit = self.architecture.width_multiple, self.architecture.max_channels
        return channels if width == 1 and not limit else math.ceil(min(channels, limit or channels) * width / 8) * 8


def _inputs(row: Row, outputs: dict[int, Any]) -> Any:
    inputs = [outputs[source] if part is None else outputs[source][part] for source, part in row.sources]
    return inputs if row.takes_list else inputs[0]
