"""Builds the folder of a dataset YAML that has a `prepare` section, and converts any other dataset."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yolo_obb.config import SPLITS
from yolo_obb.datasets import findings
from yolo_obb.datasets.description import Dataset, read_dataset
from yolo_obb.datasets.fingerprints import fingerprints
from yolo_obb.datasets.indexing import load_split, load_splits
from yolo_obb.datasets.preparation.mivehicle import build_mivehicle
from yolo_obb.datasets.preparation.writing import ORIGIN_FILE, Layout, write_list, write_split
from yolo_obb.geometry.boxes import REGION
from yolo_obb.geometry.tiles import overlap_for
from yolo_obb.utils import console, files
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_json

_SPLIT_ENDS = (0.5, 0.7)  # fractions at which train and val end: UCAS-AOD's 755, 302 and 453 images


def ready_dataset(name: Path | None) -> Dataset:
    """Read a dataset YAML. If it has a `prepare` section and its folder is missing, build the folder first."""
    dataset = read_dataset(name)
    for part in dataset.parts:
        ready_dataset(part.file)
    if dataset.keys.prepare and not dataset.root.exists():
        build(dataset)
    elif dataset.keys.prepare and (change := _change_since_prepared(dataset)):
        raise InputError(f"{change} after {dataset.root} was prepared. Remove that folder to have it prepared again.")
    return dataset


def _change_since_prepared(dataset: Dataset) -> str | None:
    """Say what has changed since the folder was built, if anything. A deleted download does not count."""
    for path in [path for depth in ("*", "*/*") for path in dataset.root.glob(f"{depth}/{ORIGIN_FILE}")]:
        origin = read_json(path)
        if origin["tile"] and origin["tile"] != dataset.keys.settings.get("tile"):
            return f"{dataset.file}: `tile` was changed"
        present = [file for file in origin["labels"] if os.path.isfile(file)]
        for file, digest in zip(present, fingerprints(present), strict=True):
            if digest != origin["labels"][file]:
                return f"{file} was edited"
    return None


def build(dataset: Dataset, download: Path | None = None, seed: int = 0) -> dict[str, Any]:
    """Build `dataset.root` from its download, and return each split's counts. The folder appears only when complete."""
    recipe = dataset.keys.prepare
    assert recipe
    source = read_dataset(recipe.source, dataset.file.parent)
    source = replace(source, root=download.absolute()) if download else source
    source.locate(source.keys.train[0], "train")  # fail before printing anything if the download is missing
    console.say(f"Preparing {dataset.root} from {source.root}")
    dataset.root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".preparing-", dir=dataset.root.parent) as scratch:
        folder = Path(scratch, dataset.root.name)
        folder.mkdir()
        if recipe.method == "mivehicle":
            summary = build_mivehicle(source, folder, seed)
        elif recipe.method == "shuffle":
            summary = _build_random_splits(source, folder, seed)
        else:
            summary = _build_tiles(source, folder, dataset)
        if not dataset.root.exists():  # another run may have finished first
            shutil.move(folder, dataset.root)
    return summary


def convert(dataset: Dataset, folder: files.ResultFolder, layout: Layout) -> dict[str, Any]:
    """Write a copy of a dataset in another label format or as tiles, with a `data.yaml`. Return a summary."""
    if dataset.parts:
        raise InputError(f"{dataset.file}: joins several datasets. Convert each of them on its own.")
    splits = load_splits(dataset)
    coarse = {name: members for split in splits.values() for name, members in split.classes.coarse.items()}
    if coarse and layout.format == "yolo":
        raise InputError(f"{dataset.file}: YOLO text cannot hold the coarse class '{min(coarse)}'. Use dota or coco.")
    if any(Path(path).is_relative_to(folder.wanted.absolute()) for split in splits.values() for path in split.images):
        raise InputError(f"{folder.wanted}: holds the dataset itself. Choose another name=.")
    summary = {}
    for name, split in splits.items():
        findings.report(split.findings)
        regions = np.sum(split.boxes.classes == REGION)
        if layout.format == "yolo" and regions:
            console.warn(f"{name}: {regions} ignored regions become background: YOLO text has no such label")
        if layout.format == "yolo" and (difficult := split.boxes.ignored.sum() - regions):
            console.warn(f"{name}: {difficult} difficult objects become ordinary ones: YOLO text has no such flag")
        summary[name] = {"images": write_split(split, folder.path / name, layout), "objects": split.counts()}
    keys: dict[str, Any] = {name: f"{name}/images" for name in splits}
    keys |= {"names": dataset.names, "format": layout.format, "ap": dataset.keys.ap}
    if coarse:
        keys["aliases"] = {name: [dataset.names[number] for number in members] for name, members in coarse.items()}
    if any(split.boxes.upright.any() for split in splits.values()):
        keys["boxes"] = "upright"
    elif dataset.keys.boxes:
        keys["boxes"] = dataset.keys.boxes
    tiling = {"tile": layout.tile, "tile_overlap": layout.tile_overlap} if layout.tile else {}
    if settings := dataset.keys.settings | tiling:
        keys["settings"] = settings
    files.write_yaml(folder.path / "data.yaml", keys)
    return {"splits": summary, "unreadable": [problem for split in splits.values() for problem in split.unreadable]}


def _build_tiles(source: Dataset, folder: Path, dataset: Dataset) -> dict[str, Any]:
    """Cut the training scenes into tiles, and list the whole scenes of each split for scoring.

    `val` is tiled too, for a YAML that uses the same folder and trains on both.
    """
    assert dataset.keys.prepare
    if not (tile := dataset.keys.settings.get("tile")):
        raise InputError(f"{dataset.file}: settings: tiles are prepared at the size of `tile`, which is missing")
    overlap = overlap_for(tile, dataset.keys.settings.get("tile_overlap"))
    layout, summary = Layout("dota", tile, overlap, dataset.keys.prepare.empty_tiles), {}
    for name in SPLITS:
        if name == "train" or (name == "val" and source.exists(name)):
            split = load_split(source, name)
            findings.report(split.findings)
            summary[name] = {"images": write_split(split, folder / name, layout), "objects": split.counts()}
        if source.exists(name):
            write_list(folder / f"{name}-scenes.txt", source.images(name))
    return summary


def _build_random_splits(source: Dataset, folder: Path, seed: int) -> dict[str, Any]:
    """Divide one pool of images among the three splits, with the same proportions from each folder."""
    assigned: dict[str, list[str]] = {name: [] for name in SPLITS}
    random = np.random.default_rng(seed)
    for entry in source.keys.train:
        images = random.permutation(source.with_keys(train=[entry]).images("train"))
        parts = np.split(images, [max(round(len(images) * end), 1) for end in _SPLIT_ENDS])
        for name, part in zip(SPLITS, parts, strict=True):
            assigned[name] += sorted(part.tolist())
    for name, paths in assigned.items():
        write_list(folder / f"{name}.txt", paths)
    return {name: {"images": len(paths)} for name, paths in assigned.items()}
