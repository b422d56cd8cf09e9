"""Reads a model YAML into plain numbered rows. Needs no torch; `nn.graph` builds the network from the result."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from yolo_obb import catalog, config
from yolo_obb.errors import InputError, nearest
from yolo_obb.files import read_yaml
from yolo_obb.metadata import InferenceDefaults

IMAGE = -1  # the row number of the input image
_NAME = re.compile(r"[^\W\d]\w*")


class Row(config.Schema):
    name: str
    sources: list[tuple[int, int | None]]  # (row number, which of its outputs if it has several)
    takes_list: bool  # `from` was written as a list
    repeats: config.Count
    module: str
    args: list[Any]


class Architecture(config.Schema):
    """A model YAML with its `base` applied, its scale chosen and every `from` made absolute."""

    nc: config.Count = 80
    depth_multiple: float = Field(default=1.0, gt=0)
    width_multiple: float = Field(default=1.0, gt=0)
    max_channels: config.Count | None = None
    rows: list[Row] = Field(min_length=1)
    recipe: dict[str, Any] = {}
    inference: InferenceDefaults = InferenceDefaults()


class _File(config.Schema):
    base: str | None = None
    nc: config.Count | None = None
    depth_multiple: float | None = None
    width_multiple: float | None = None
    scales: dict[str, tuple[float, float, int]] = {}
    scale: str | None = None
    backbone: list[Any] = []
    head: list[Any] = []
    replace: dict[str, Any] = {}
    drop: list[str] = []
    recipe: dict[str, Any] = {}
    inference: dict[str, Any] = {}


@dataclass(frozen=True)
class _Draft:
    """A row as written. Absolute `from` numbers are already names, so that they survive a dropped row."""

    name: str
    where: str
    sources: list[int | str]
    rest: dict[str, Any]


def read_architecture(path: Path) -> Architecture:
    keys, drafts = _read(path, ())
    scales, scale = keys.pop("scales", {}), keys.pop("scale", None)
    if scales or scale:
        scale = scale or next(iter(scales))
        if scale not in scales:
            raise InputError(f"{path}: scale '{scale}' is not among `scales`. {nearest(scale, scales)}")
        keys = dict(zip(("depth_multiple", "width_multiple", "max_channels"), scales[scale], strict=True)) | keys
    if not drafts:
        raise InputError(
            f"{path}: has no rows. A model YAML lists them under `backbone` and `head`, or names a `base`."
        )
    return Architecture.parse(keys | {"rows": _numbered(drafts)}, path)


def _read(path: Path, readers: tuple[Path, ...]) -> tuple[dict[str, Any], list[_Draft]]:
    if path.resolve() in readers:
        raise InputError(f"{path}: is its own `base`")
    file = _File.parse(read_yaml(path), path)
    config.suggestions(file.recipe, f"{path}: recipe")
    InferenceDefaults.parse(file.inference, f"{path}: inference")

    keys: dict[str, Any] = {}
    drafts: list[_Draft] = []
    if file.base:
        base = catalog.find("models", file.base, path.parent)
        if base.resolve() == path.resolve():  # a user's mldet.yaml may build on the bundled one
            base = catalog.find("models", file.base, catalog.bundled("models"))
        keys, drafts = _read(base, (*readers, path.resolve()))
    for name, value in config.given(file).items():
        if name in ("recipe", "inference"):
            keys[name] = keys.get(name, {}) | value
        elif name not in ("base", "backbone", "head", "replace", "drop") and value is not None:
            keys[name] = value

    # A file's own rows follow those of its base, whose numbers stay as they were.
    for entry in file.backbone + file.head:
        drafts.append(_draft(entry, f"{path}: row {len(drafts)}", drafts))
    names = [draft.name for draft in drafts]
    for target, entry in file.replace.items():
        number = _position(target, names, f"{path}: replace")
        drafts[number] = replace(_draft(entry, f"{path}: row {target}", drafts[:number]), name=names[number])
    dropped = {_position(target, names, f"{path}: drop") for target in file.drop}
    return keys, [draft for number, draft in enumerate(drafts) if number not in dropped]


def _position(target: str, names: list[str], where: str) -> int:
    if target.isdecimal() and int(target) < len(names):
        return int(target)
    if target not in names:
        raise InputError(f"{where}: no earlier row is called '{target}'. {nearest(target, names)}")
    return names.index(target)


def _draft(entry: Any, where: str, earlier: list[_Draft]) -> _Draft:
    names = [draft.name for draft in earlier]
    name = f"#{len(earlier)}"
    while name in names:
        name += "'"
    if isinstance(entry, dict) and len(entry) == 1:
        ((name, entry),) = entry.items()
        if not _NAME.fullmatch(str(name)) or name in names:
            raise InputError(f"{where}: the name '{name}' must be one word, and belong to one row only")
    if not isinstance(entry, list) or len(entry) != 4:
        raise InputError(f"{where}: expected [from, repeats, module, args], not {entry!s:.100}")
    origin, repeats, module, args = entry
    sources: list[int | str] = []
    for source in origin if isinstance(origin, list) else [origin]:
        if isinstance(source, int) and source < 0:
            sources.append(source)
        else:
            target, dot, output = str(source).partition(".")
            if dot and not output.isdecimal():
                raise InputError(f"{where}: '{source}' should be a row, or a row and its output, such as backbone.0")
            sources.append(names[_position(target, names, where)] + dot + output)
    if not sources:
        raise InputError(f"{where}: `from` is empty")
    rest = {"takes_list": isinstance(origin, list), "repeats": repeats, "module": module, "args": args}
    return _Draft(name, where, sources, rest)


def _numbered(drafts: list[_Draft]) -> list[Row]:
    numbers = {draft.name: number for number, draft in enumerate(drafts)}
    rows = []
    for number, draft in enumerate(drafts):
        sources: list[tuple[int, int | None]] = []
        for source in draft.sources:
            if isinstance(source, int):
                if number + source < IMAGE:
                    raise InputError(f"{draft.where}: from {source} reaches back past the image")
                sources.append((number + source, None))
                continue
            target, _, output = source.partition(".")
            if target not in numbers:
                raise InputError(f"{draft.where}: reads row '{target}', which was dropped")
            sources.append((numbers[target], int(output) if output else None))
        name = "" if draft.name.startswith("#") else draft.name
        rows.append(Row.parse({"name": name, "sources": sources, **draft.rest}, draft.where))
    return rows
