"""A run's first weights: the matching layers of another model, a backbone's from ImageNet, or none."""

import zipfile
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from torch import Tensor

from yolo_obb.checkpoints import native
from yolo_obb.config.architecture import Architecture, Row
from yolo_obb.loader import Model, open_model
from yolo_obb.nn.graph import Network
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError

_Tensors = dict[str, Tensor]


def start_weights(network: Network, model: Model, choice: bool | Path) -> set[str]:
    """Follow `pretrained=`. Returns the fingerprints of the images that the donor was trained on."""
    backbones = [load for row in network.rows if (load := getattr(row, "load_pretrained", None))]
    file = choice if isinstance(choice, Path) else None
    if not choice:
        return set()
    if file and not file.is_file():
        raise InputError(f"pretrained={file}: no such file")
    is_for_backbones = bool(backbones) and not _is_detector(file) if file else not model.has_weights
    if is_for_backbones:
        for load in backbones:
            load(file)
        return set()
    pretrained = open_model(file) if file else model
    if not pretrained.has_weights:
        raise InputError(f"pretrained={file}: name a weights file, such as best.safetensors")
    copied, left = transfer(network, pretrained.architecture, pretrained.tensors())
    if not copied:
        raise InputError(f"pretrained={pretrained.path}: none of its layers matches {model.name}")
    console.say(f"Loaded {copied} of {len(network.state_dict())} tensors from {pretrained.path}")
    for line in left:
        console.say(f"  not loaded: {line}")
    return set(pretrained.metadata.trained_on.split()) if pretrained.path.suffix == ".safetensors" else set()


def _is_detector(file: Path) -> bool:
    """As opposed to a classifier's bare tensors."""
    if file.suffix == ".safetensors":
        return native.has_metadata(file)
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(b"ultralytics" in archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))


def transfer(network: Network, pretrained: Architecture, tensors: _Tensors) -> tuple[int, list[str]]:
    """Copy in what fits. Returns the number of tensors copied, and a line for each row that was not filled."""
    rows = network.architecture.rows
    ours, theirs = _by_row(network.state_dict(), len(rows)), _by_row(tensors, len(pretrained.rows))
    partners = dict(_aligned(rows, ours, pretrained.rows, theirs))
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
    rows: list[Row], ours: list[_Tensors], pretrained_rows: list[Row], theirs: list[_Tensors]
) -> Iterator[tuple[int, int]]:
    """Pair rows by name, and otherwise as a diff would, so that an inserted row does not shift the rest."""

    def outlines(rows: list[Row], tensors: list[_Tensors]) -> list[str | frozenset]:
        shapes = (frozenset((name, tensor.shape) for name, tensor in row.items()) for row in tensors)
        return [shape or row.module for row, shape in zip(rows, shapes, strict=True)]

    def common(first: list, second: list) -> Iterator[tuple[int, int]]:
        for block in SequenceMatcher(None, first, second, autojunk=False).get_matching_blocks():
            yield from ((block.a + offset, block.b + offset) for offset in range(block.size))

    diff = SequenceMatcher(None, outlines(rows, ours), outlines(pretrained_rows, theirs), autojunk=False)
    for kind, start, end, pretrained_start, pretrained_end in diff.get_opcodes():
        if kind == "equal":
            yield from zip(range(start, end), range(pretrained_start, pretrained_end), strict=True)
            continue
        modules = (
            [row.module for row in rows[start:end]],
            [row.module for row in pretrained_rows[pretrained_start:pretrained_end]],
        )
        yield from ((start + i, pretrained_start + j) for i, j in common(*modules))
    if pretrained_rows[-1].module == "Detect":  # Ultralytics' upright head has the box branch of its oriented ones
        yield len(rows) - 1, len(pretrained_rows) - 1
    named = {(row.name, row.module): number for number, row in enumerate(pretrained_rows) if row.name}
    yield from (
        (number, named[row.name, row.module]) for number, row in enumerate(rows) if (row.name, row.module) in named
    )
