"""Reads a split's labels, checks them against its images, and caches the result away from the data."""

import hashlib
import os
import time
from array import array
from functools import cache

import numpy as np

from yolo_obb.datasets.classes import Classes, ClassLookup
from yolo_obb.datasets.combining import combined
from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import Finding, LabelError, place
from yolo_obb.datasets.formats import open_reader
from yolo_obb.datasets.formats.base import Label, Reader
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.geometry.overlap import areas
from yolo_obb.media.images import image_size
from yolo_obb.utils import console
from yolo_obb.utils.cache import Cache, code_digest
from yolo_obb.utils.errors import InputError

_SECOND = 10**9
_CLOCK_TICK = _SECOND // 20  # file times are no coarser than this, unless they are whole seconds
_FEWEST_LEVEL_BOXES = 20  # so many, all exactly level, are upright labels that were saved in an oriented format
_LEVEL_PIXELS = 0.01


def load_split(dataset: Dataset, split: str, needs_labels: bool = True) -> Split:
    if dataset.parts and split in dataset.splits:
        having = [(position, part) for position, part in enumerate(dataset.parts) if split in part.splits]
        present = [(position, part) for position, part in having if needs_labels or part.exists(split)]
        return combined(dataset, [(position, load_split(part, split, needs_labels)) for position, part in present])
    reader = open_reader(dataset, split)
    if needs_labels and not reader.files:
        advice = " For DOTA's test server, use predict save_dota=True." if dataset.keys.format == "dota" else ""
        advice = advice if split == "test" else " Set `format`, or `labels`, in the YAML."
        raise InputError(
            f"{dataset.file}: {split}: found no {dataset.keys.format} labels in {reader.given or reader.searched[0]}"
            f"{'' if reader.given else ', or beside the images'}.{advice}"
        )
    return Split.from_bytes(Cache(_state(reader)).get("index", lambda: _Indexer(reader).read().to_bytes()))


def load_splits(dataset: Dataset) -> dict[str, Split]:
    """All of them. `test` may lack labels; and its images, which many exports name but do not hold."""
    names = [name for name in dataset.splits if name != "test" or dataset.exists(name)] or ["train"]
    if "test" in dataset.splits and "test" not in names:
        console.warn(f"{dataset.file}: test: its images are not there")
    return {name: load_split(dataset, name, needs_labels=name != "test") for name in names}


def _state(reader: Reader) -> str | None:
    """Changes whenever the result could. None just after an edit, when a second one might get the same time."""
    paths, stamps = [*reader.images, *reader.files], array("q")
    try:
        for status in map(os.stat, paths):
            # Unlike the time of modification, the time of change cannot be set back.
            stamps.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return None
    newest = max(stamps[2::3])
    if time.time_ns() - newest < (_CLOCK_TICK if newest % _SECOND else 2 * _SECOND):
        return None
    text = "\n".join([code_digest(), reader.dataset.keys.model_dump_json(), reader.split, *paths, *reader.rivals()])
    return hashlib.sha256(os.fsencode(text) + stamps.tobytes()).hexdigest()


class _Indexer:
    def __init__(self, reader: Reader) -> None:
        dataset = reader.dataset
        self.reader, self.classes = reader, Classes(dataset.names)
        self._look_up = cache(ClassLookup(self.classes, dataset.keys.aliases, dataset.keys.ignore, dataset.file))
        self.findings: list[Finding] = []
        self.images: list[str] = []
        self.files: list[str] = []
        self.shapes: list[tuple[int, int, int]] = []  # height, width, border
        # Flat arrays: a million labels as objects would keep the garbage collector busy.
        self.corners, self.facts = array("d"), array("q")  # facts: image, class, difficult, upright, line

    def read(self) -> Split:
        reader = self.reader
        sources = reader.sources() if reader.files else [""] * len(reader.images)
        for index, (image, source) in enumerate(zip(reader.images, sources, strict=True)):
            if isinstance(source, Finding):
                self.findings.append(source)
                continue
            try:
                height, width = image_size(image)
                self._add(image, source, height, width, reader.read(index, height, width) if source else [])
            except LabelError as error:
                self.findings.append(Finding("unreadable", error.cause, place(source, error.line)))
            except InputError as error:
                file = image if str(error).startswith(f"{image}: ") else source
                self.findings.append(Finding("unreadable", str(error).removeprefix(f"{file}: "), file))
        if reader.files and not any(self.files):
            causes = sorted(self.findings, key=lambda finding: finding.kind != "unreadable")
            raise InputError(f"{causes[0]}. No image of `{reader.split}` could be read with its labels.")
        return self._split()

    def _add(self, image: str, file: str, height: int, width: int, labels: list[Label]) -> None:
        if not file and self.reader.files:
            self.findings.append(Finding("repaired", "no label file, so taken as background", image))
        names = self.classes.names
        for name, corners, is_difficult, line, remark, is_upright in labels:
            name = names[name] if isinstance(name, int) and name < len(names) else str(name)
            number = self._look_up(name) if corners else remark
            if isinstance(number, str):
                self.findings.append(Finding("skipped", number, place(file, line)))
                continue
            if remark:
                self.findings.append(Finding("repaired", remark, place(file, line)))
            self.corners.extend(corners)
            self.facts.extend((len(self.images), number, is_difficult or number == REGION, is_upright, line))
        border = self.reader.border(height, width)
        self.images.append(image)
        self.files.append(file)
        self.shapes.append((height - 2 * border, width - 2 * border, border))

    def _split(self) -> Split:
        owners, classes, difficult, upright, lines = np.reshape(self.facts, (-1, 5)).astype(np.int64).T
        boxes = Boxes.of(self.corners, classes, ignored=difficult, upright=upright)
        boxes, shapes = boxes.replace(upright=self._upright(boxes)), np.reshape(self.shapes, (-1, 3)).astype(int)
        is_flat = areas(boxes.corners) < 1e-6
        is_outside = ((boxes.corners.max(1) <= 0) | (boxes.corners.min(1) >= shapes[owners, 1::-1])).any(1) & ~is_flat
        for cause, mask in (("box with no area", is_flat), ("box wholly outside the image", is_outside)):
            for owner, line in zip(owners[mask].tolist(), lines[mask].tolist(), strict=True):
                self.findings.append(Finding("skipped", cause, place(self.files[owner], line)))
        # Equal rows get equal sums. They are kept, as other scorers keep them.
        sums = (boxes.corners.reshape(-1, 8) * np.exp(np.arange(8) / 7)).sum(1) + classes * np.pi
        order = np.lexsort((sums, owners))
        is_repeat = np.zeros(len(boxes), bool)
        is_repeat[order[1:]] = (np.diff(sums[order]) == 0) & (np.diff(owners[order]) == 0)
        for owner, line in zip(owners[is_repeat].tolist(), lines[is_repeat].tolist(), strict=True):
            self.findings.append(Finding("kept", "the same box twice", place(self.files[owner], line)))
        kept = ~(is_flat | is_outside)
        starts = np.searchsorted(owners[kept], np.arange(len(self.images) + 1))
        findings = [*self.findings, *(self.reader.leftovers() if self.reader.files else ())]
        return Split(
            self.classes,
            self.images,
            self.files,
            shapes[:, :2],
            shapes[:, 2],
            boxes[kept],
            starts,
            findings,
            np.zeros(len(self.images), int),
            np.zeros((1, len(self.classes.names)), bool),
        )

    def _upright(self, boxes: Boxes) -> Array:
        stated = self.reader.dataset.keys.boxes
        is_level = np.abs(np.diff(boxes.corners, axis=1)).min(2).max(1) < _LEVEL_PIXELS
        if stated or (len(boxes) >= _FEWEST_LEVEL_BOXES and is_level.all()):
            return is_level & (stated != "oriented")
        return boxes.upright
