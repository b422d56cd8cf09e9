"""The dataset YAML: where the images are, what the classes are called, and how they are scored."""

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict

from yolo_obb import catalog, config
from yolo_obb.errors import InputError
from yolo_obb.files import read_text, read_yaml
from yolo_obb.media.images import IMAGE_SUFFIXES
from yolo_obb.media.listing import files_under, suffix

SPLITS = ("train", "val", "test")


def _names(value: Any) -> Any:
    if isinstance(value, dict):
        if sorted(value) != sorted(map(str, range(len(value)))):
            raise ValueError(f"number the classes from 0 to {len(value) - 1}, with no gaps")
        value = [value[str(number)] for number in range(len(value))]
    if not isinstance(value, list) or not value or not all(isinstance(name, str) and name for name in value):
        raise ValueError("list the class names, as in [car, bus]")
    if len({name.casefold() for name in value}) < len(value):
        raise ValueError("two classes have the same name")
    return value


Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Keys(config.Schema):
    # Other tools add keys of their own, such as `download`. They are never acted on.
    model_config = ConfigDict(extra="ignore")

    path: str = "."
    train: Texts = []
    val: Texts = []
    test: Texts = []
    names: Annotated[list[str], BeforeValidator(_names)]
    nc: int | None = None
    format: Literal["yolo"] = "yolo"
    ap: config.ApForm = "all-points"


@dataclass(frozen=True)
class Dataset:
    file: Path
    root: Path
    keys: Keys

    @property
    def names(self) -> list[str]:
        return self.keys.names

    def has(self, split: str) -> bool:
        return bool(getattr(self.keys, split))

    def images(self, split: str) -> list[str]:
        if not self.has(split):
            raise InputError(f"{self.file}: has no `{split}` key")
        images = []
        for entry in getattr(self.keys, split):
            path = self.locate(entry, split)
            found = files_under(str(path), IMAGE_SUFFIXES) if path.is_dir() else self._listed(path)
            if not found:
                raise InputError(f"{self.file}: {split}: {path} holds no images")
            images += found
        return list(dict.fromkeys(images))

    def locate(self, entry: str, key: str) -> Path:
        entry = os.path.expanduser(entry.replace("\\", "/"))
        # Roboflow writes ../train/images for a folder that lies beside the YAML file.
        candidates = [Path(os.path.normpath(self.root / name)) for name in (entry, entry.removeprefix("../"))]
        for path in candidates:
            if path.exists():
                return path
        raise InputError(f"{self.file}: {key}: {candidates[0]} does not exist")

    def _listed(self, path: Path) -> list[str]:
        images = []
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not (entry := line.strip().strip('"').replace("\\", "/")):
                continue
            if suffix(entry) not in IMAGE_SUFFIXES:
                raise InputError(f"{path}:{number}: '{entry:.100}' is not the path of an image")
            beside = os.path.normpath(os.path.join(path.parent, entry))
            images.append(beside if os.path.exists(beside) else os.path.normpath(os.path.join(self.root, entry)))
        return images


def datasets_folder() -> Path:
    return Path(os.environ.get("YOLO_OBB_DATASETS") or "datasets").expanduser().absolute()


def read_dataset(name: str | Path) -> Dataset:
    file = catalog.find("data", name).absolute()
    content = {key: value for key, value in read_yaml(file, as_text=True).items() if value not in ("", "null", "~")}
    for key in content.keys() - Keys.model_fields.keys():
        close = get_close_matches(key.lower(), Keys.model_fields.keys() - content.keys(), n=1, cutoff=0.74)
        if close:
            raise InputError(f"{file}: unknown key '{key}'. Did you mean '{close[0]}'?")
    keys = Keys.parse(content, file)
    if keys.nc not in (None, len(keys.names)):
        raise InputError(f"{file}: nc is {keys.nc}, but `names` lists {len(keys.names)}")
    path = Path(keys.path.replace("\\", "/")).expanduser()
    if file.parent == catalog.bundled("data").absolute():
        return Dataset(file, datasets_folder() / path, keys)
    # Beside the file first; then where Ultralytics looks.
    roots = [file.parent / path, path.absolute(), datasets_folder() / path]
    return Dataset(file, next((root for root in roots if root.is_dir()), roots[0]), keys)
