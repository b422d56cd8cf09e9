"""Loads a split: reads and checks its labels, caches the result, and joins the splits of several datasets."""

import hashlib
import os
import time
from array import array
from functools import cache

import numpy as np

from yolo_obb.datasets.classes import Classes, ClassLookup
from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import Finding, Kind, LabelError, format_location
from yolo_obb.datasets.formats import READERS
from yolo_obb.datasets.formats.base import Label, Reader
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.geometry.overlap import areas
from yolo_obb.media.images import image_size
from yolo_obb.utils import console
from yolo_obb.utils.cache import Cache, code_digest
from yolo_obb.utils.errors import InputError

_SECOND_NS = 10**9
_CLOCK_TICK_NS = _SECOND_NS // 20  # file times are no coarser than this, unless they are whole seconds
_MIN_LEVEL_BOXES = 20  # see `_Indexer._find_upright`
_LEVEL_PIXELS, _MIN_AREA = 0.01, 1e-6  # how far a level edge may slope; the smallest box, in square pixels


def load_split(dataset: Dataset, split: str, needs_labels: bool = True) -> Split:
    """Load one split, from the cache if its files are unchanged. With `needs_labels`, having none is an error."""
    if dataset.parts and split in dataset.splits:
        parts = [(i, part) for i, part in enumerate(dataset.parts) if split in part.splits]
        splits = [(i, load_split(part, split, needs_labels)) for i, part in parts if needs_labels or part.exists(split)]
        return _combine_splits(dataset, splits)
    reader = READERS[dataset.keys.format](dataset, split, dataset.images(split))
    if needs_labels and not reader.files:
        advice = " For DOTA's test server, use predict save_dota=True." if dataset.keys.format == "dota" else ""
        advice = advice if split == "test" else " Set `format`, or `labels`, in the YAML."
        where = reader.labels_path or f"{reader.searched[0]}, or beside the images"
        raise InputError(f"{dataset.file}: {split}: found no {dataset.keys.format} labels in {where}.{advice}")
    return Split.from_bytes(Cache(_cache_key(reader)).get("index", lambda: _Indexer(reader).read().to_bytes()))


def load_splits(dataset: Dataset) -> dict[str, Split]:
    """Load every split. `test` may have no labels, or even no images: many exports name it but do not hold it."""
    names = [name for name in dataset.splits if name != "test" or dataset.exists(name)] or ["train"]
    if "test" in dataset.splits and "test" not in names:
        console.warn(f"{dataset.file}: test: its images are not there")
    return {name: load_split(dataset, name, needs_labels=name != "test") for name in names}


def _cache_key(reader: Reader) -> str | None:
    """Return a hash of everything that the index depends on, or None if it must not be cached.

    It is None just after an edit, since a second edit could then get the same file time. The key includes each file's
    change time (ctime), which unlike the modification time cannot be set back.
    """
    paths, stamps = [*reader.images, *reader.files], array("q")
    try:
        for status in map(os.stat, paths):
            stamps.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return None
    newest = max(stamps[2::3])
    if time.time_ns() - newest < (_CLOCK_TICK_NS if newest % _SECOND_NS else 2 * _SECOND_NS):
        return None
    keys = reader.dataset.keys.model_dump_json()
    text = "\n".join([code_digest(), keys, reader.split, *paths, *reader.other_splits_images()])
    return hashlib.sha256(os.fsencode(text) + stamps.tobytes()).hexdigest()


class _Indexer:
    """Reads every image's size and labels through a `Reader`, checks them, and builds the `Split`.

    Labels are collected in flat arrays, since a million small objects would keep the garbage collector busy.
    """

    def __init__(self, reader: Reader) -> None:
        dataset = reader.dataset
        self.reader, self.classes = reader, Classes(dataset.names)
        self._look_up = cache(ClassLookup(self.classes, dataset.keys.aliases, dataset.keys.ignore, dataset.file))
        self.findings: list[Finding] = []
        self.images: list[str] = []
        self.files: list[str] = []
        self.shapes: list[tuple[int, int, int]] = []  # height, width, border
        self.corners, self.attributes = array("d"), array("q")  # attributes: image, class, difficult, upright, line

    def read(self) -> Split:
        reader = self.reader
        sources = reader.sources() if reader.files else [""] * len(reader.images)
        for index, (image, source) in enumerate(zip(reader.images, sources, strict=True)):
            if isinstance(source, Finding):
                self.findings.append(source)
                continue
            try:
                height, width = image_size(image)
                self._add_image(image, source, height, width, reader.read(index, height, width) if source else [])
            except LabelError as error:
                self.findings.append(Finding("unreadable", error.cause, format_location(source, error.line)))
            except InputError as error:
                file = image if str(error).startswith(f"{image}: ") else source
                self.findings.append(Finding("unreadable", str(error).removeprefix(f"{file}: "), file))
        if reader.files and not any(self.files):
            causes = sorted(self.findings, key=lambda finding: finding.kind != "unreadable")
            raise InputError(f"{causes[0]}. No image of `{reader.split}` could be read with its labels.")
        return self._make_split()

    def _add_image(self, image: str, file: str, height: int, width: int, labels: list[Label]) -> None:
        if not file and self.reader.files:
            self.findings.append(Finding("repaired", "no label file, so taken as background", image))
        names = self.classes.names
        for name, corners, is_difficult, line, remark, is_upright in labels:
            name = names[name] if isinstance(name, int) and name < len(names) else str(name)
            number = self._look_up(name) if corners else remark
            if isinstance(number, str):
                self.findings.append(Finding("skipped", number, format_location(file, line)))
                continue
            if remark:
                self.findings.append(Finding("repaired", remark, format_location(file, line)))
            self.corners.extend(corners)
            self.attributes.extend((len(self.images), number, is_difficult or number == REGION, is_upright, line))
        border = self.reader.border(height, width)
        self.images.append(image)
        self.files.append(file)
        self.shapes.append((height - 2 * border, width - 2 * border, border))

    def _make_split(self) -> Split:
        """Check all boxes at once, and drop those that have no area or lie outside their image."""
        image_indices, classes, difficult, upright, lines = np.reshape(self.attributes, (-1, 5)).astype(np.int64).T
        boxes = Boxes.of(self.corners, classes, ignored=difficult, upright=upright)
        boxes, shapes = boxes.replace(upright=self._find_upright(boxes)), np.reshape(self.shapes, (-1, 3)).astype(int)
        sizes, borders = shapes[:, :2], shapes[:, 2]
        is_flat = areas(boxes.corners) < _MIN_AREA
        is_outside = ((boxes.corners.max(1) <= 0) | (boxes.corners.min(1) >= sizes[image_indices, ::-1])).any(1)
        checks: list[tuple[Kind, str, Array]] = [
            ("skipped", "box with no area", is_flat),
            ("skipped", "box wholly outside the image", is_outside & ~is_flat),
            ("kept", "the same box twice", _find_duplicates(boxes, image_indices)),  # other scorers keep them too
        ]
        for kind, cause, mask in checks:
            for index, line in zip(image_indices[mask].tolist(), lines[mask].tolist(), strict=True):
                self.findings.append(Finding(kind, cause, format_location(self.files[index], line)))
        kept = ~(is_flat | is_outside)
        starts = np.searchsorted(image_indices[kept], np.arange(len(self.images) + 1))
        findings = [*self.findings, *(self.reader.unmatched_labels() if self.reader.files else ())]
        parts, unlabelled = np.zeros(len(self.images), int), np.zeros((1, len(self.classes.names)), bool)
        boxes = boxes[kept]
        return Split(self.classes, self.images, self.files, sizes, borders, boxes, starts, findings, parts, unlabelled)

    def _find_upright(self, boxes: Boxes) -> Array:
        """Return a mask of the labels whose angle is unknown.

        The YAML's `boxes` key decides if it is set. Otherwise, many boxes that are all exactly level are taken as
        upright labels that were saved in an oriented format.
        """
        declared = self.reader.dataset.keys.boxes
        is_level = np.abs(np.diff(boxes.corners, axis=1)).min(2).max(1) < _LEVEL_PIXELS
        if declared or (len(boxes) >= _MIN_LEVEL_BOXES and is_level.all()):
            return is_level & (declared != "oriented")
        return boxes.upright


def _find_duplicates(boxes: Boxes, image_indices: Array) -> Array:
    """Return a mask of the boxes that repeat an earlier box of the same image and class.

    Sorting by one checksum is faster than sorting by nine columns. Its weights are irrational, so that different boxes
    get different sums.
    """
    checksums = (boxes.corners.reshape(-1, 8) * np.exp(np.arange(8) / 7)).sum(1) + boxes.classes * np.pi
    order = np.lexsort((checksums, image_indices))
    is_duplicate = np.zeros(len(boxes), bool)
    is_duplicate[order[1:]] = (np.diff(checksums[order]) == 0) & (np.diff(image_indices[order]) == 0)
    return is_duplicate


def _combine_splits(dataset: Dataset, splits: list[tuple[int, Split]]) -> Split:
    """Concatenate splits, and renumber their labels to the classes of `dataset`.

    Each split comes with its position in the YAML's `datasets`. In the loop, `mapped` holds, for each label number of
    that split, its new number or the reason why such labels are skipped.
    """
    classes = Classes(dataset.names)
    unlabelled = np.zeros((len(dataset.parts), len(dataset.names)), bool)
    boxes, counts, findings = [], [], []
    for position, split in splits:
        entry, file = dataset.keys.datasets[position], dataset.parts[position].file
        aliases, ignore = dataset.keys.aliases | entry.aliases, dataset.keys.ignore + entry.ignore
        look_up = ClassLookup(classes, aliases, ignore, file)
        mapped = [look_up(name) for name in split.names]
        members = [[] if isinstance(target, str) else _classes_of(classes, target) for target in mapped]
        if not any(members):
            raise InputError(
                f"{dataset.file}: datasets: none of the classes of {file} ({', '.join(split.names)}) is in `names`. "
                "Pair them under its `aliases`."
            )
        unlabelled[position] = ~np.isin(range(len(classes.names)), [number for group in members for number in group])
        for name, group in split.classes.coarse.items():
            merged = sorted({number for member in group for number in members[member]})
            mapped.append(classes.number_of(name, merged) if merged else f"class '{name}' is not in `names`")
        mapped.append(REGION)

        is_kept = np.array([isinstance(target, int) for target in mapped])[split.boxes.classes]
        numbers = np.array([target if isinstance(target, int) else 0 for target in mapped])[split.boxes.classes]
        boxes.append(split.boxes.replace(classes=numbers, ignored=split.boxes.ignored | (numbers == REGION))[is_kept])
        counts.append(np.bincount(split.image_indices[is_kept], minlength=len(split)))
        findings += split.findings
        for image_index, number in zip(split.image_indices[~is_kept], split.boxes.classes[~is_kept], strict=True):
            findings.append(Finding("skipped", str(mapped[number]), split.label_files[image_index]))
    return Split(
        classes,
        [image for _, split in splits for image in split.images],
        [file for _, split in splits for file in split.label_files],
        np.concatenate([split.sizes for _, split in splits]),
        np.concatenate([split.borders for _, split in splits]),
        Boxes.join(boxes),
        np.append(0, np.concatenate(counts).cumsum()),
        findings,
        np.concatenate([np.full(len(split), position) for position, split in splits]),
        unlabelled,
    )


def _classes_of(classes: Classes, number: int) -> list[int]:
    return [] if number == REGION else np.flatnonzero(classes.members[number]).tolist()
