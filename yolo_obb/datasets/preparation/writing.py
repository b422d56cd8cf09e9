"""Writes a split's images and labels, whole or as tiles, in one of the formats that we write."""

import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_obb import config
from yolo_obb.datasets.fingerprints import SOURCES_FILE, fingerprints, with_sources
from yolo_obb.datasets.formats import coco, dota, yolo
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import REGION, Boxes
from yolo_obb.geometry.tiles import tile_name, tile_windows, visible_fractions
from yolo_obb.media.images import write_image
from yolo_obb.media.listing import output_names
from yolo_obb.utils import console, files

ORIGIN_FILE = ".origin.json"  # what a split was prepared from, to tell when it is out of date
_MIN_VISIBLE = 0.7  # an object with a smaller fraction of its area in a tile is difficult, as in DOTA's devkit
_WORKERS = 4  # each holds one decoded scene


class WrittenImage(NamedTuple):
    name: str  # relative to the folder of images, with suffix
    size: tuple[int, int]
    labels: Boxes


@dataclass(frozen=True)
class Layout:
    """How a split is written: its label format and, if `tile` is not 0, its tiles' size and overlap in pixels."""

    format: config.WrittenFormat
    tile: int = 0
    tile_overlap: int = 0
    keeps_empty_tiles: bool = True


def write_split(split: Split, folder: Path, layout: Layout, chosen: Sequence[int] | None = None) -> int:
    """Write `folder/images`, and the labels in the format's usual place. Returns the number of images."""
    chosen = range(len(split)) if chosen is None else chosen
    stems = output_names([split.images[index] for index in chosen])
    written: list[WrittenImage] = []
    with ThreadPoolExecutor(_WORKERS) as pool, console.progress(f"writing {folder.name}", len(chosen)) as update:
        try:
            jobs = pool.map(partial(_write_images, split, folder / "images", layout), chosen, stems)
            for done, images in enumerate(jobs, 1):
                written += images
                update(done)
        finally:
            pool.shutdown(cancel_futures=True)
    _write_labels(written, split.classes.label_names, folder, layout.format)
    sources = "\n".join(sorted(with_sources([split.images[index] for index in chosen])))
    if written:
        (folder / "images" / written[0].name).with_name(SOURCES_FILE).write_text(sources)
    label_files = sorted({split.label_files[index] for index in chosen} - {""})
    origin = {"tile": layout.tile, "labels": dict(zip(label_files, fingerprints(label_files), strict=True))}
    files.write_json(folder / ORIGIN_FILE, origin)
    return len(written)


def write_list(path: Path, images: Iterable[str]) -> None:
    """Write a list of image paths, for a split whose images stay where they are."""
    files.write(path, "".join(f"{image}\n" for image in images))


def _write_images(split: Split, folder: Path, layout: Layout, index: int, stem: str) -> list[WrittenImage]:
    """Write one image of the split, whole or as tiles.

    An object that a tile cuts badly is marked as difficult. YOLO text has no such flag, so there it is an ordinary
    label if half of `_MIN_VISIBLE` shows, and is left out otherwise.
    """
    source, labels = Path(split.images[index]), split.labels(index)
    height, width = split.sizes[index].tolist()
    if not layout.tile:
        target = folder / (stem + (".png" if split.borders[index] else source.suffix))
        if split.borders[index]:
            write_image(target, split.image(index))
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        return [WrittenImage(target.relative_to(folder).as_posix(), (height, width), labels)]
    image, written = split.image(index), []
    for window in tile_windows(height, width, layout.tile, layout.tile_overlap):
        left, top, right, bottom = window.tolist()
        visible = visible_fractions(labels.corners, window)
        inside = labels.replace(corners=labels.corners - (left, top), ignored=labels.ignored | (visible < _MIN_VISIBLE))
        inside = inside[visible >= _MIN_VISIBLE / 2 if layout.format == "yolo" else visible > 0]
        if layout.keeps_empty_tiles or not inside.ignored.all():
            name = Path(f"{tile_name(stem, left, top)}.png").as_posix()
            write_image(folder / name, np.ascontiguousarray(image[top:bottom, left:right]))
            written.append(WrittenImage(name, (bottom - top, right - left), inside))
    return written


def _write_labels(images: list[WrittenImage], names: list[str], folder: Path, format: config.WrittenFormat) -> None:
    """Write the labels of a split. `names` is `Classes.label_names`, so its last name is the ignored region's."""
    if format == "coco":
        has_regions = any(REGION in labels.classes for _, _, labels in images)
        content = coco.to_coco(images, names if has_regions else names[:-1])
        files.write_json(folder / "annotations.json", content, indent=None)
        return
    for name, (height, width), labels in images:
        if format == "dota":
            dota.write_labels((folder / "labelTxt" / name).with_suffix(".txt"), labels, names)
        else:
            objects = labels[labels.classes != REGION]
            yolo.write_labels((folder / "labels" / name).with_suffix(".txt"), objects, height, width)
