"""Starts a network from another's weights, as far as their layers match."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from torch import Tensor

from yolo_obb.architecture import Architecture, Row
from yolo_obb.nn.graph import Network

_Tensors = dict[str, Tensor]


def transfer(network: Network, donor: Architecture, tensors: _Tensors) -> tuple[int, list[str]]:
    """Copy in what fits. Returns the number of tensors copied, and a line for each row that was not filled."""
    rows = network.architecture.rows
    ours, theirs = _by_row(network.state_dict(), len(rows)), _by_row(tensors, len(donor.rows))
    partners = dict(_aligned(rows, ours, donor.rows, theirs))
    copied, left = 0, []
    for number, row in enumerate(rows):
        offered = theirs[partners[number]] if number in partners else {}
        # A layer goes whole or not at all: a BatchNorm's statistics mean nothing behind another convolution.
        unfit = {
            _layer(name)
            for name, own in ours[number].items()
            if name not in offered or offered[name].shape != own.shape
        }
        fitting = [name for name in ours[number] if _layer(name) not in unfit]
        for name in fitting:
            ours[number][name].copy_(offered[name])
        copied += len(fitting)
        if unfit:
            left.append(f"row {number} ({row.name or row.module}): {', '.join(sorted(unfit)) if fitting else 'all'}")
    return copied, left


def _layer(tensor_name: str) -> str:
    return f".{tensor_name}".rpartition(".")[0].removesuffix(".conv").removesuffix(".bn").lstrip(".")


def _by_row(tensors: _Tensors, count: int) -> list[_Tensors]:
    rows: list[_Tensors] = [{} for _ in range(count)]
    for name, tensor in tensors.items():
        _, number, rest = name.split(".", 2)
        rows[int(number)][rest] = tensor
    return rows


def _aligned(
    rows: list[Row], ours: list[_Tensors], donor_rows: list[Row], theirs: list[_Tensors]
) -> Iterator[tuple[int, int]]:
    """Pair rows by name, and otherwise as a diff would, so that an inserted row does not shift the rest."""

    def outlines(rows: list[Row], tensors: list[_Tensors]) -> list[str | frozenset]:
        shapes = (frozenset((name, tensor.shape) for name, tensor in row.items()) for row in tensors)
        return [shape or row.module for row, shape in zip(rows, shapes, strict=True)]

    def common(first: list, second: list) -> Iterator[tuple[int, int]]:
        for block in SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks():
            yield from ((block.a + offset, block.b + offset) for offset in range(block.size))

    diff = SequenceMatcher(None, outlines(rows, ours), outlines(donor_rows, theirs), autojunk=False)
    for kind, start, end, donor_start, donor_end in diff.get_opcodes():
        if kind == "equal":
            yield from zip(range(start, end), range(donor_start, donor_end), strict=True)
            continue
        modules = [row.module for row in rows[start:end]], [row.module for row in donor_rows[donor_start:donor_end]]
        yield from ((start + i, donor_start + j) for i, j in common(*modules))
    if donor_rows[-1].module == "Detect":  # Ultralytics' upright head has the box branch of its oriented ones
        yield len(rows) - 1, len(donor_rows) - 1
    named = {(row.name, row.module): number for number, row in enumerate(donor_rows) if row.name}
    yield from (
        (number, named[row.name, row.module]) for number, row in enumerate(rows) if (row.name, row.module) in named
    )
