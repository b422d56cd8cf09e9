"""Reads the dataset YAML, which says where the images are, what the classes are called, and how they are scored."""

import os
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from yolo_obb import config
from yolo_obb.config import SPLITS, catalog
from yolo_obb.datasets.classes import class_key, covering_classes
from yolo_obb.datasets.formats import READERS
from yolo_obb.media.images import IMAGE_SUFFIXES
from yolo_obb.media.listing import as_spelled, files_under, stem, suffix
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError, nearest
from yolo_obb.utils.reading import read_text, read_yaml

_MAX_BASE_DEPTH = 8


def _parse_names(value: Any) -> Any:
    """Accept the class names as a list, or as a mapping from 0, 1, 2... as Ultralytics writes them."""
    if isinstance(value, dict):
        if sorted(value) != sorted(map(str, range(len(value)))):
            raise ValueError(f"number the classes from 0 to {len(value) - 1}, with no gaps")
        value = [value[str(number)] for number in range(len(value))]
    if not isinstance(value, list) or not value or not all(isinstance(name, str) and name for name in value):
        raise ValueError("list the class names, as in [car, bus]")
    if len({name.casefold() for name in value}) < len(value):
        raise ValueError("two classes have the same name")
    return value


def _check_format(name: str) -> str:
    if name not in READERS:
        raise ValueError(f"unknown value. {nearest(name, READERS)}")
    return name


Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Angles = Literal["radians-clockwise", "radians-anticlockwise", "degrees-clockwise", "degrees-anticlockwise"]


class Preparation(config.Schema):
    """How a dataset's folder is built from a download."""

    method: Literal["mivehicle", "tiles", "shuffle"]
    source: str  # the download's dataset YAML
    empty_tiles: bool = True


class Part(config.Schema):
    """One entry of `datasets`: another dataset, and how it joins this one."""

    data: str  # its YAML
    aliases: dict[str, Texts] = {}  # from its class names to those of the joined dataset
    ignore: Texts = []
    weight: float = Field(default=1, gt=0)  # each of its images is trained on this many times as often
    zoom: config.Zoom = 1  # for its training images, on top of the run's
    settings: dict[str, Any] = {}  # augmentation keys for its images


def _parse_parts(value: Any) -> Any:
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list):
        raise ValueError("list the dataset files, as in [day.yaml, night.yaml]")
    try:
        return [Part.parse(entry if isinstance(entry, dict) else {"data": entry}) for entry in entries]
    except InputError as error:
        raise ValueError(str(error)) from None


class Keys(config.Schema):
    """The keys of a dataset YAML. Keys that other tools add, such as `download`, are ignored and never run."""

    model_config = ConfigDict(extra="ignore")

    path: str = "."
    train: Texts = []
    val: Texts = []
    test: Texts = []
    names: Annotated[list[str], BeforeValidator(_parse_names)]
    nc: int | None = None
    format: Annotated[str, AfterValidator(_check_format), BeforeValidator(lambda value: str(value).lower())] = "yolo"
    labels: Annotated[
        dict[Literal["train", "val", "test"], str],
        BeforeValidator(lambda value: dict.fromkeys(SPLITS, value) if isinstance(value, str) else value),
    ] = {}
    angles: Angles | None = None  # of five-number boxes in COCO
    boxes: Literal["upright", "oriented"] | None = None  # by default each label's own form decides
    datasets: Annotated[list[Part], BeforeValidator(_parse_parts)] = []  # in place of images of its own
    aliases: dict[str, Texts] = {}  # several targets make a coarse label
    ignore: Texts = []
    ap: config.ApForm = "all-points"
    settings: dict[str, Any] = {}  # training keys that belong to the data, such as its input size
    prepare: Preparation | None = None
    obtain: str = ""  # what to download, and from where


@dataclass(frozen=True)
class Dataset:
    """A parsed dataset YAML. It finds the images of each split; `indexing.load_split` reads their labels."""

    file: Path
    root: Path  # the folder that the paths in `keys` are relative to
    keys: Keys
    parts: tuple["Dataset", ...] = ()  # one for each entry of `datasets`

    @property
    def names(self) -> list[str]:
        return self.keys.names

    @property
    def splits(self) -> list[str]:
        return [split for split in SPLITS if any(getattr(dataset.keys, split) for dataset in self.parts or [self])]

    def with_keys(self, **keys: Any) -> Self:
        """Return a copy with these keys replaced."""
        return replace(self, keys=self.keys.model_copy(update=keys))

    def exists(self, split: str) -> bool:
        """Return whether a split's folders or lists are on disk."""
        if self.parts:
            return any(part.exists(split) for part in self.parts)
        return split in self.splits and all(self._find(entry) for entry in getattr(self.keys, split))

    def images(self, split: str) -> list[str]:
        """List the paths of a split's images, each once."""
        if split not in self.splits:
            raise InputError(f"{self.file}: has no `{split}` key")
        images = [image for part in self.parts if split in part.splits for image in part.images(split)]
        for entry in getattr(self.keys, split):
            path = self.locate(entry, split)
            paths = files_under(str(path), IMAGE_SUFFIXES) if path.is_dir() else self._read_image_list(path)
            if not paths:
                raise InputError(f"{self.file}: {split}: {path} holds no images")
            images += paths
        return list(dict.fromkeys(images))

    def locate(self, entry: str, key: str) -> Path:
        """Return the file or folder that `entry` names, or raise `InputError`. `key` is for the message."""
        if path := self._find(entry):
            return path
        advice = f" {self.keys.obtain.strip()} Put it in {self.root}." if self.keys.obtain else ""
        missing = os.path.normpath(self.root / entry) if self.root.is_dir() else self.root
        raise InputError(f"{self.file.name if advice else self.file}: {key}: {missing} does not exist.{advice}")

    def _find(self, entry: str) -> Path | None:
        """Return the path if it exists. Roboflow writes ../train/images for a folder beside the YAML, so try both."""
        entry = os.path.expanduser(entry.replace("\\", "/"))
        paths = (as_spelled(os.path.normpath(self.root / name)) for name in (entry, entry.removeprefix("../")))
        return next((Path(path) for path in paths if os.path.exists(path)), None)

    def _read_image_list(self, path: Path) -> list[str]:
        """Read a text file with an image on each line: its path or, as in VOC's ImageSets, only its stem."""
        if suffix(path.name) in (".json", ".xml", *IMAGE_SUFFIXES):
            raise InputError(
                f"{self.file}: {path} is not a folder or list of images. A label file goes under `labels`."
            )
        images, by_stem = [], dict[str, str]()
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not (entry := line.strip().strip('"').replace("\\", "/")):
                continue
            if suffix(entry) in IMAGE_SUFFIXES:
                beside = os.path.normpath(os.path.join(path.parent, entry))
                images.append(beside if os.path.exists(beside) else os.path.normpath(os.path.join(self.root, entry)))
                continue
            by_stem = by_stem or self._voc_images()
            if entry not in by_stem:
                raise InputError(
                    f"{path}:{number}: '{entry:.100}' is not an image's path, nor one's name in JPEGImages"
                )
            images.append(by_stem[entry])
        return images

    def _voc_images(self) -> dict[str, str]:
        folders = [path for path in self.root.iterdir() if path.name.lower().startswith("jpegimages") and path.is_dir()]
        return {stem(path): path for folder in folders for path in files_under(str(folder), IMAGE_SUFFIXES)}


def datasets_folder() -> Path:
    """Return the folder that holds downloaded and prepared datasets."""
    return Path(os.environ.get("YOLO_OBB_DATASETS") or "datasets").expanduser().absolute()


def read_dataset(name: str | Path | None, relative_to: Path = Path(), is_part: bool = False) -> Dataset:
    """Read a dataset YAML by path or bundled name, or join several that have commas between them.

    `is_part` is set for a dataset that is being joined to others. It may not have `datasets` itself.
    """
    if name is None:
        raise InputError("data= is missing: name a dataset YAML, your own or a bundled one such as mivehicle.yaml")
    # A folder's name may hold a comma, so only one that follows a YAML's name parts two datasets.
    files = [Path(part).expanduser() for part in re.split(r"(?i)(?:(?<=\.yaml)|(?<=\.yml))\s*,\s*", str(name))]
    if len(files) > 1 and not is_part:
        return _join_datasets([read_dataset(file, relative_to, is_part=True) for file in files])
    file = catalog.find("data", name, relative_to).absolute()
    content, home = _read_with_base(file, 0)
    keys = Keys.parse(content, file)
    if keys.nc not in (None, len(keys.names)):
        raise InputError(f"{file}: nc is {keys.nc}, but `names` lists {len(keys.names)}")
    settings = config.parse_suggested_keys(keys.settings, f"{file}: settings")
    if keys.datasets:
        if is_part:
            raise InputError(f"{file}: has `datasets`, so it cannot be listed in another's. List its entries there.")
        return _inherit_keys(_read_parts(file, keys).with_keys(settings=settings))
    path = Path(keys.path.replace("\\", "/")).expanduser()
    if home == catalog.bundled("data").absolute():
        roots = [datasets_folder() / path]
    else:  # beside the file first; then where Ultralytics looks
        roots = [home / path, path.absolute(), datasets_folder() / path]
    candidates = (Path(as_spelled(os.path.normpath(root))) for root in roots)
    root = next((folder for folder in candidates if folder.is_dir()), roots[0])
    return Dataset(file, root, keys).with_keys(settings=settings)


def _join_datasets(parts: list[Dataset]) -> Dataset:
    """Join datasets under all their classes. A coarse name is left out if its finer classes are there."""
    names = list({class_key(name): name for part in parts[::-1] for name in part.names}.values())
    order = [class_key(name) for part in parts for name in part.names]
    names.sort(key=lambda name: order.index(class_key(name)))
    finest = [name for name in names if not covering_classes(name, [other for other in names if other != name])]
    keys = Keys.parse({"names": finest, "datasets": [str(part.file) for part in parts]})
    return _inherit_keys(Dataset(Path(",".join(str(part.file) for part in parts)), parts[0].root, keys, tuple(parts)))


def _inherit_keys(dataset: Dataset) -> Dataset:
    """Give a joined dataset the `ap` and `settings` that all its parts share. Any others cannot hold, so are named."""
    own = dataset.keys.settings | dataset.keys.model_dump(include={"ap"}, exclude_unset=True)
    first, *others = by_part = [part.keys.settings | {"ap": part.keys.ap} for part in dataset.parts]
    keys = {name: value for name, value in first.items() if all(other.get(name) == value for other in others)} | own
    if lost := set().union(*by_part) - keys.keys():
        console.warn(
            f"{dataset.file}: its datasets differ in {', '.join(sorted(lost))}, so none of their values is used"
        )
    return dataset.with_keys(ap=keys.pop("ap", dataset.keys.ap), settings=keys)


def _read_parts(file: Path, keys: Keys) -> Dataset:
    """Read the datasets that a YAML lists under `datasets`."""
    if extra := keys.model_fields_set & {*SPLITS, "path", "format", "labels", "angles", "boxes", "prepare"}:
        key = min(extra)
        raise InputError(f"{file}: `{key}` cannot stand beside `datasets`. Put it in a YAML that `datasets` lists.")
    entries = []
    for entry in keys.datasets:
        origin = f"{file}: datasets: {entry.data}: settings"
        settings = config.parse_suggested_keys(entry.settings, origin)
        if others := settings.keys() - config.Augmentation.model_fields.keys():
            raise InputError(f"{origin}: '{min(others)}' holds for a whole run. Only augmentation can differ.")
        entries.append(entry.model_copy(update={"settings": settings}))
    parts = tuple(read_dataset(entry.data.replace("\\", "/"), file.parent, is_part=True) for entry in entries)
    return Dataset(file, file.parent, keys, parts).with_keys(datasets=entries)


def _read_with_base(file: Path, depth: int) -> tuple[dict[str, Any], Path]:
    """Return the file's keys laid over those of its `base`, and the folder that `path` is relative to."""
    written = read_yaml(file, as_text=True)
    content: dict[str, Any] = {}
    home = file.parent
    if base := written.pop("base", None):
        if depth == _MAX_BASE_DEPTH:
            raise InputError(f"{file}: is its own `base`")
        content, base_home = _read_with_base(catalog.find("data", str(base), file.parent).absolute(), depth + 1)
        home = home if "path" in written else base_home
    for key in written.keys() - Keys.model_fields.keys():
        if close := get_close_matches(key.lower(), Keys.model_fields.keys() - written.keys(), n=1, cutoff=0.74):
            raise InputError(f"{file}: unknown key '{key}'. Did you mean '{close[0]}'?")
    return {key: value for key, value in (content | written).items() if value not in ("", "null", "~")}, home
