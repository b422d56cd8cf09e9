"""Loads a run's initial weights: the matching layers of another model, or a backbone's ImageNet weights."""

import zipfile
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


def load_initial_weights(network: Network, model: Model, choice: bool | Path) -> set[str]:
    """Load the weights that `pretrained=` asks for. Return the fingerprints of the images that they were trained on."""
    backbone_loaders = [load for row in network.rows if (load := getattr(row, "load_pretrained", None))]
    file = choice if isinstance(choice, Path) else None
    if not choice:
        return set()
    if file and not file.is_file():
        raise InputError(f"pretrained={file}: no such file")
    is_for_backbones = bool(backbone_loaders) and not _is_detector(file) if file else not model.has_weights
    if is_for_backbones:
        for load in backbone_loaders:
            load(file)
        return set()
    pretrained = open_model(file) if file else model
    if not pretrained.has_weights:
        raise InputError(f"pretrained={file}: name a weights file, such as best.safetensors")
    copied, not_loaded = transfer(network, pretrained.architecture, pretrained.tensors())
    if not copied:
        raise InputError(f"pretrained={pretrained.path}: none of its layers matches {model.name}")
    console.say(f"Loaded {copied} of {len(network.state_dict())} tensors from {pretrained.path}")
    for line in not_loaded:
        console.say(f"  not loaded: {line}")
    return set(pretrained.metadata.trained_on.split()) if pretrained.path.suffix == ".safetensors" else set()


def _is_detector(file: Path) -> bool:
    """Return whether a weights file holds a detector, and not a classifier's bare tensors."""
    if file.suffix == ".safetensors":
        return native.has_metadata(file)
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(b"ultralytics" in archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))


def transfer(network: Network, pretrained: Architecture, tensors: _Tensors) -> tuple[int, list[str]]:
    """Copy the pretrained tensors that fit. Return their number, and a line about each row that was not fully loaded.

    A layer is copied whole or not at all, because a BatchNorm's statistics are wrong after a different convolution.
    """
    rows = network.architecture.rows
    targets, sources = _group_by_row(network.state_dict(), len(rows)), _group_by_row(tensors, len(pretrained.rows))
    pairs = _pair_rows(rows, targets, pretrained.rows, sources)
    copied, not_loaded = 0, []
    for number, (row, target) in enumerate(zip(rows, targets, strict=True)):
        source = sources[pairs[number]] if number in pairs else {}
        matching = [name for name, tensor in target.items() if name in source and source[name].shape == tensor.shape]
        skipped = {_layer_name(name) for name in target if name not in matching}
        loadable = [name for name in target if _layer_name(name) not in skipped]
        for name in loadable:
            target[name].copy_(source[name])
        copied += len(loadable)
        if skipped:
            layers = ", ".join(sorted(skipped)) if loadable else "all"
            not_loaded.append(f"row {number} ({row.name or row.module}): {layers}")
    return copied, not_loaded


def _layer_name(tensor_name: str) -> str:
    """Return the name of a tensor's layer. A convolution and its BatchNorm count as one layer."""
    return f".{tensor_name}".rpartition(".")[0].removesuffix(".conv").removesuffix(".bn").lstrip(".")


def _group_by_row(tensors: _Tensors, count: int) -> list[_Tensors]:
    rows: list[_Tensors] = [{} for _ in range(count)]
    for name, tensor in tensors.items():
        _, number, rest = name.split(".", 2)
        rows[int(number)][rest] = tensor
    return rows


def _pair_rows(
    rows: list[Row], targets: list[_Tensors], old_rows: list[Row], sources: list[_Tensors]
) -> dict[int, int]:
    """Map row numbers to those of the pretrained model.

    Rows with the same name and block are paired. The others are aligned as a diff would do it, so that an inserted row
    does not shift the rest: first by their tensors' shapes, and then by their blocks.
    """
    pairs: dict[int, int] = {}
    diff = SequenceMatcher(None, _signatures(rows, targets), _signatures(old_rows, sources), autojunk=False)
    for kind, start, end, old_start, old_end in diff.get_opcodes():
        if kind == "equal":
            pairs.update(zip(range(start, end), range(old_start, old_end), strict=True))
            continue
        modules, old_modules = ([row.module for row in part] for part in (rows[start:end], old_rows[old_start:old_end]))
        for first, old_first, size in SequenceMatcher(None, modules, old_modules, autojunk=False).get_matching_blocks():
            pairs.update((start + first + i, old_start + old_first + i) for i in range(size))
    if old_rows[-1].module == "Detect":  # Ultralytics' upright head has the same box branch as its oriented ones.
        pairs[len(rows) - 1] = len(old_rows) - 1
    named = {(row.name, row.module): number for number, row in enumerate(old_rows) if row.name}
    return pairs | {i: named[row.name, row.module] for i, row in enumerate(rows) if (row.name, row.module) in named}


def _signatures(rows: list[Row], tensors: list[_Tensors]) -> list[str | frozenset]:
    """Describe each row by the names and shapes of its tensors, or by its block if it has none."""
    shapes = (frozenset((name, tensor.shape) for name, tensor in row.items()) for row in tensors)
    return [shape or row.module for row, shape in zip(rows, shapes, strict=True)]
