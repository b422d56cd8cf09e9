"""The interface of a label reader, and helpers that turn a file's shapes into four corners."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import cv2
import numpy as np

from yolo_obb.datasets.findings import Finding, LabelError
from yolo_obb.geometry.rectangles import to_corners, upright_corners
from yolo_obb.utils.errors import InputError

if TYPE_CHECKING:  # `description` imports this package, for the names of the formats
    from yolo_obb.datasets.description import Dataset

MAX_RADIANS = 2 * math.pi + 0.01  # a larger angle must be in degrees
_MAX_ASPECT_CHANGE = 0.02  # as a fraction; more means that the labels belong to another image


class Label(NamedTuple):
    """One object, as a reader returns it."""

    name: str | int  # the class as the file gives it; a number is an index into the dataset's `names`
    corners: list[float]  # x1, y1 ... x4, y4, in pixels; empty for a shape that is no box
    difficult: bool = False
    line: int = 0
    remark: str = ""  # what was repaired; or, with no corners, why it is skipped
    upright: bool = False  # the file has no way to give this object's angle


class Reader(ABC):
    """Reads the labels of one split.

    The constructor only finds the files. They are opened later, and only if the split is not in the cache.
    `labels_path` is the file or folder that the YAML's `labels` key names, if it does.
    """

    def __init__(self, dataset: "Dataset", split: str, images: list[str]) -> None:
        self.dataset, self.split, self.images = dataset, split, images
        labels = dataset.keys.labels
        self.labels_path = dataset.locate(labels[split], "labels") if split in labels else None
        self.searched: list[str] = []  # the folders that were tried, for the error message
        self.files = self.find_files()

    @abstractmethod
    def find_files(self) -> list[str]:
        """Return every label file that the split depends on."""

    @abstractmethod
    def sources(self) -> Iterator[str | Finding]:
        """Yield, for each image, its label file, or "" if it has none, or a `Finding` that leaves the image out."""

    @abstractmethod
    def read(self, index: int, height: int, width: int) -> list[Label]:
        """Return the labels of `images[index]`, which has a label file. Raise `LabelError` if that is malformed."""

    @abstractmethod
    def unmatched_labels(self) -> Iterator[Finding]:
        """Yield a finding for each label file or entry that belongs to no image."""

    @cached_property
    def siblings(self) -> list[Self]:
        """The readers of the dataset's other splits, where those exist."""
        readers = []
        for split in self.dataset.splits:
            if split != self.split:
                with suppress(InputError):  # reported when that split is read
                    readers.append(type(self)(self.dataset, split, self.dataset.images(split)))
        return readers

    def other_splits_images(self) -> list[str]:
        """Return the images of other splits that take their labels from the same files."""
        images, files = set(self.images), set(self.files)
        sharing = [reader for reader in self.siblings if not files.isdisjoint(reader.files)]
        return sorted({image for reader in sharing for image in reader.images} - images)

    def border(self, height: int, width: int) -> int:
        """Return the pixels to cut from each side of an image. `read` gives coordinates in the image after the cut."""
        return 0


def parse_numbers(fields: Iterable[object], line: int = 0) -> list[float]:
    """Convert fields to finite floats, or raise `LabelError` for that line."""
    values = []
    for field in fields:
        try:
            value = float(field)  # type: ignore[arg-type]
        except (ValueError, TypeError):
            hint = "; write decimals with a point" if "," in str(field) else ""
            raise LabelError(f"'{field!s:.40}' is not a number{hint}", line) from None
        if not math.isfinite(value):
            raise LabelError(f"'{field}' is not a finite number", line)
        values.append(value)
    return values


def rotated_corners(x: float, y: float, along: float, across: float, degrees: float) -> list[float]:
    """Return x1, y1 ... x4, y4 of a rectangle with centre (x, y), rotated clockwise."""
    return to_corners([x, y, along, across, degrees]).ravel().tolist()


def box_corners(edges: Sequence[float], degrees: float) -> list[float]:
    """Return the corners of a left, top, right, bottom box that is rotated clockwise about its centre, as in CVAT."""
    left, top, right, bottom = edges
    if not degrees:
        return upright_corners(left, top, right, bottom)
    return rotated_corners((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, degrees)


def polygon_corners(coordinates: Sequence[float]) -> list[float]:
    """Reduce a polygon's x, y list to four corners: the same if it has four, or else its minimum-area rectangle.

    This uses OpenCV, whose search is linear in the number of points. `to_rectangles` is cubic.
    """
    if len(coordinates) % 2 or not coordinates:
        raise LabelError(f"a polygon has {len(coordinates)} coordinates")
    points = np.reshape(coordinates, (-1, 2))
    points = points[:4] if len(points) == 5 and (points[0] == points[4]).all() else points  # a closed ring
    if len(points) == 4:
        return points.ravel().tolist()
    (x, y), (along, across), degrees = cv2.minAreaRect(points.astype(np.float32))
    return rotated_corners(x, y, along, across, degrees)


def rescale_labels(labels: list[Label], declared: Sequence[float], height: int, width: int) -> list[Label]:
    """Rescale labels from the height and width that their file declares (0 if unknown) to the image's real size."""
    if not all(declared) or tuple(declared) == (height, width):
        return labels
    y, x = height / declared[0], width / declared[1]
    if abs(x / y - 1) > _MAX_ASPECT_CHANGE:
        raise LabelError(f"its labels are for an image of {declared[1]:g}x{declared[0]:g}, not {width}x{height}")
    remark = "scaled, since the image is not of the size that its labels state"

    def rescale(label: Label) -> Label:
        return label._replace(corners=np.multiply(label.corners, (x, y) * 4).tolist(), remark=remark)

    return [rescale(label) if label.corners else label for label in labels]
