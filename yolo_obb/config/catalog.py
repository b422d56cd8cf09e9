"""Finds the file that `model=` or `data=` names: a path, or a bundled YAML."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from yolo_obb.utils.errors import InputError, nearest

Kind = Literal["models", "data"]
BUNDLED_WEIGHTS, BUNDLED_CLASSIFIER = "fastdet-vehicles.safetensors", "vehicle-classifier.onnx"
_SCALED_NAME = re.compile(r"(yolov?\d+)([nsmlx])")


def bundled(kind: Kind) -> Path:
    """Return the folder of bundled YAML files. It is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "bundled" / kind if (package / "bundled").is_dir() else package.parent / kind


def find(kind: Kind, name: str | Path, relative_to: Path = Path()) -> Path:
    """Return the user's file of this name, or else the bundled one. Raise `InputError` if there is neither."""
    path = relative_to / Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        raise InputError(f"{name} is a folder. Name the file in it, such as a .yaml or .safetensors file.")
    is_bare = len(Path(name).parts) == 1
    candidates = [bundled(kind) / name] if is_bare else []
    if kind == "models" and path.suffix == ".yaml":
        unscaled = _SCALED_NAME.sub(r"\1", path.name)
        candidates.append(path.with_name(unscaled))
        candidates += [file for file in _ultralytics_models() if is_bare and file.name == unscaled]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    if not is_bare or path.suffix not in (".yaml", ".yml", ""):
        raise InputError(f"{name}: no such file")
    choices = sorted(file.name for file in bundled(kind).glob("*.yaml"))
    choices += [file.name.replace("-", "n-") for file in _ultralytics_models() if kind == "models"]
    raise InputError(f"{name}: no such file, and no bundled YAML has that name. {nearest(name, choices)}")


def scale_in(name: Path) -> str | None:
    """Return the scale letter in a model's name, such as the `n` of `yolo11n-obb.yaml`."""
    match = _SCALED_NAME.search(name.name)
    return match[2] if match else None


def _ultralytics_models() -> list[Path]:
    """List the OBB model YAML files of Ultralytics that we can build, without importing it."""
    spec = find_spec("ultralytics")
    names = "v8/yolov8-obb.yaml", "11/yolo11-obb.yaml", "26/yolo26-obb.yaml"
    return [Path(spec.origin).parent / "cfg" / "models" / name for name in names] if spec and spec.origin else []
