"""Reads a model YAML into plain numbered rows. Needs no torch; `nn.graph` builds the network from the result."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from yolo_obb import config
from yolo_obb.config import catalog
from yolo_obb.config.metadata import InferenceDefaults
from yolo_obb.utils import limits
from yolo_obb.utils.errors import InputError, nearest
from yolo_obb.utils.reading import read_yaml

IMAGE = -1  # the row number of the input image
_NAME = re.compile(r"[^\W\d]\w*")


class Row(config.Schema):
    """One layer of a model: `[from, repeats, module, args]`, and its name if it has one."""

    name: str
    sources: list[tuple[int, int | None]]  # (row number, which of its outputs if it has several)
    takes_list: bool  # `from` was written as a list
    repeats: config.Count
    module: str
    args: list[Any]


class Architecture(config.Schema):
    """A model YAML with its `base` applied, its scale chosen and every `from` made absolute."""

    nc: int = Field(default=80, ge=1, le=limits.MODEL_ARGUMENT)
    depth_multiple: float = Field(default=1.0, gt=0)
    width_multiple: float = Field(default=1.0, gt=0)
    max_channels: config.Count | None = None
    scale: str | None = None
    reg_max: config.Count = 16  # bins for each side distance (DFL), in Ultralytics' heads
    rows: list[Row] = Field(min_length=1, max_length=limits.MODEL_ROWS)
    recipe: dict[str, Any] = {}
    inference: InferenceDefaults = InferenceDefaults()

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        """Check sizes and row order here, since rows may also come straight from a weights file."""
        if sum(row.repeats for row in self.rows) * max(self.depth_multiple, 1) > limits.MODEL_REPEATS:
            raise ValueError(f"its rows repeat over {limits.MODEL_REPEATS:,} times in all, which is the limit")
        for number, row in enumerate(self.rows):
            if not row.sources or not all(IMAGE <= source < number for source, _ in row.sources):
                raise ValueError(f"row {number} must read earlier rows")
            if any(isinstance(value, int | float) and abs(value) > limits.MODEL_ARGUMENT for value in row.args):
                raise ValueError(f"row {number} has an argument over the limit of {limits.MODEL_ARGUMENT:,}")
        return self


class _ModelFile(config.Schema):
    """The keys that a model YAML may have, as they are written."""

    base: str | None = None
    nc: config.Count | None = None
    depth_multiple: float | None = None
    width_multiple: float | None = None
    scales: dict[str, tuple[float, float, int]] = {}
    scale: str | None = None
    reg_max: int | None = None
    end2end: bool = False  # accepted for Ultralytics' files; see heads/anchor_free.py
    variables: dict[str, Any] = {}
    backbone: list[Any] = []
    head: list[Any] = []
    replace: dict[str, Any] = {}
    drop: list[str] = []
    recipe: dict[str, Any] = {}
    inference: dict[str, Any] = {}


@dataclass(frozen=True)
class _Draft:
    """A row before numbering. Absolute `from` numbers are stored as names, so that they survive a dropped row."""

    name: str
    where: str
    sources: list[int | str]
    fields: dict[str, Any]
    in_backbone: bool = False


def read_architecture(name: Path) -> Architecture:
    """Read a model YAML by path or bundled name. As in Ultralytics, `yolo11s-obb.yaml` chooses scale `s`."""
    return _resolve(*_read(name, Path(), ()), name)


def architecture_from(content: dict[str, Any], origin: Path) -> Architecture:
    """Build the architecture from a model YAML's content, such as an Ultralytics checkpoint holds."""
    return _resolve(*_merge_base(content, origin, ()), origin)


def _resolve(keys: dict[str, Any], drafts: list[_Draft], origin: Path) -> Architecture:
    """Apply the chosen scale, number the rows, and replace variables by their values."""
    scales, scale = keys.pop("scales", {}), keys.get("scale")
    if scales:
        scale = keys["scale"] = scale or next(iter(scales))
        if scale not in scales:
            raise InputError(f"{origin}: scale '{scale}' is not among `scales`. {nearest(scale, scales)}")
        keys = dict(zip(("depth_multiple", "width_multiple", "max_channels"), scales[scale], strict=True)) | keys
    if not drafts:
        raise InputError(
            f"{origin}: has no rows. A model YAML lists them under `backbone` and `head`, or has a `base`."
        )
    rows = _number_rows(drafts)
    variables = keys.pop("variables", {})
    filled = [[variables.get(value, value) if isinstance(value, str) else value for value in row.args] for row in rows]
    rows = [row.model_copy(update={"args": args}) for row, args in zip(rows, filled, strict=True)]
    return Architecture.parse(keys | {"rows": rows}, origin)


def _read(name: Path, folder: Path, chain: tuple[Path, ...]) -> tuple[dict[str, Any], list[_Draft]]:
    """Read one model file. `chain` holds the files that have led to it through `base`, to detect a cycle."""
    path = catalog.find("models", name, folder)
    if chain and path.resolve() == chain[-1] and len(name.parts) == 1:  # `base` has the file's own name
        path = catalog.find("models", name, catalog.bundled("models"))
    if path.resolve() in chain:
        raise InputError(f"{path}: is its own `base`")
    content = read_yaml(path)
    if "scales" in content and (scale := catalog.scale_in(name)):
        content["scale"] = scale
    return _merge_base(content, path, chain)


def _merge_base(content: dict[str, Any], path: Path, chain: tuple[Path, ...]) -> tuple[dict[str, Any], list[_Draft]]:
    """Lay a file's keys and rows over those of its `base`, and then apply its `replace` and `drop`.

    A file's `head` replaces the head of its base. A file's `backbone` replaces every row of its base.
    """
    file = _ModelFile.parse(content, path)
    if len(file.backbone) + len(file.head) > limits.MODEL_ROWS:
        raise InputError(f"{path}: has over {limits.MODEL_ROWS:,} rows, which is the limit")
    config.parse_suggested_keys(file.recipe, f"{path}: recipe")
    InferenceDefaults.parse(file.inference, f"{path}: inference")
    keys, drafts = _read(Path(file.base), path.parent, (*chain, path.resolve())) if file.base else ({}, [])
    for name, value in config.given(file).items():
        if name in ("recipe", "inference", "variables"):
            keys[name] = keys.get(name, {}) | value
        elif name not in ("base", "backbone", "head", "replace", "drop", "end2end") and value is not None:
            keys[name] = value

    drafts = [] if file.backbone else [draft for draft in drafts if draft.in_backbone or not file.head]
    for position, entry in enumerate(file.backbone + file.head):
        draft = _parse_row(entry, f"{path}: row {len(drafts)}", drafts)
        drafts.append(replace(draft, in_backbone=position < len(file.backbone)))
    names = [draft.name for draft in drafts]
    for target, entry in file.replace.items():
        number = _find_row(target, names, f"{path}: replace")
        new = _parse_row(entry, f"{path}: row {target}", drafts[:number])
        drafts[number] = replace(new, name=names[number], in_backbone=drafts[number].in_backbone)
    arg_lists = [draft.fields["args"] for draft in drafts if isinstance(draft.fields["args"], list)]
    used_args = {str(value) for args in arg_lists for value in args}
    if unused := file.variables.keys() - used_args:
        raise InputError(f"{path}: variables: no row uses '{min(unused)}'. {nearest(min(unused), used_args)}")
    dropped = {_find_row(target, names, f"{path}: drop") for target in file.drop}
    return keys, [draft for number, draft in enumerate(drafts) if number not in dropped]


def _find_row(target: str, names: list[str], where: str) -> int:
    """Return the number of the row that `target` gives by number or by name."""
    if target.isdecimal() and int(target) < len(names):
        return int(target)
    if target not in names:
        raise InputError(f"{where}: no earlier row is called '{target}'. {nearest(target, names)}")
    return names.index(target)


def _parse_row(entry: Any, where: str, earlier: list[_Draft]) -> _Draft:
    """Parse `[from, repeats, module, args]` or `{name: [...]}`. A row with no name gets one that starts with #."""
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
    written_from, repeats, module, args = entry
    sources: list[int | str] = []
    for source in written_from if isinstance(written_from, list) else [written_from]:
        if isinstance(source, int) and source < 0:
            sources.append(source)
        else:
            target, dot, output = str(source).partition(".")
            if dot and not output.isdecimal():
                raise InputError(f"{where}: '{source}' should be a row, or a row and its output, such as backbone.0")
            sources.append(names[_find_row(target, names, where)] + dot + output)
    if not sources:
        raise InputError(f"{where}: `from` is empty")
    fields = {"takes_list": isinstance(written_from, list), "repeats": repeats, "module": module, "args": args}
    return _Draft(name, where, sources, fields)


def _number_rows(drafts: list[_Draft]) -> list[Row]:
    """Turn every relative or named `from` into an absolute row number."""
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
        rows.append(Row.parse({"name": name, "sources": sources, **draft.fields}, draft.where))
    return rows
