"""Finds the file that `model=` or `data=` names: a path, or a bundled YAML."""

from pathlib import Path
from typing import Literal

from yolo_obb.errors import InputError, nearest

Kind = Literal["models", "data"]


def bundled(kind: Kind) -> Path:
    """The folder of bundled YAML files: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "bundled" / kind if (package / "bundled").is_dir() else package.parent / kind


def find(kind: Kind, name: str | Path, beside: Path = Path()) -> Path:
    """The user's file, relative to `beside`, or else the bundled one of that name."""
    path = beside / Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        raise InputError(f"{name} is a folder. Name the file in it, such as a .yaml or .safetensors file.")
    if len(Path(name).parts) > 1:
        raise InputError(f"{name}: no such file")
    if (own := bundled(kind) / name).is_file():
        return own
    choices = sorted(file.name for file in bundled(kind).glob("*.yaml"))
    raise InputError(f"{name}: no such file, and no bundled YAML has that name. {nearest(name, choices)}")
