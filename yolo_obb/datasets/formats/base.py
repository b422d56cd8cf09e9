"""What every reader offers, and the shapes that labels come in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np

from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import Finding, LabelError
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.utils.errors import InputError


class Label(NamedTuple):
    name: str | int  # the class as the file gives it; a number counts into the dataset's `names`
    corners: list[float]  # x1, y1 ... x4, y4, in pixels; empty for a shape that is no box
    difficult: bool = False
    line: int = 0
    remark: str = ""  # what was mended; or, with no corners, why it is skipped
    upright: bool = False  # the file has no way to give this object's angle


class Reader(ABC):
    """The labels of one split. Making one only finds the files; they are opened when the index is not cached."""

    def __init__(self, dataset: Dataset, split: str, images: list[str]) -> None:
        self.dataset, self.split, self.images = dataset, split, images
        self.given = dataset.locate(dataset.keys.labels[split], "labels") if split in dataset.keys.labels else None
        self.searched: list[str] = []
        self.files = self.find_files()

    @abstractmethod
    def find_files(self) -> list[str]:
        """Every label file that the result depends on."""

    @abstractmethod
    def sources(self) -> Iterator[str | Finding]:
        """For each image in turn, the file with its labels, "" if it has none, or the reason to leave it out."""

    @abstractmethod
    def read(self, index: int, height: int, width: int) -> list[Label]:
        """The labels of an image that has a source. Raises `LabelError`."""

    @abstractmethod
    def leftovers(self) -> Iterator[Finding]:
        """Labels that belong to no image."""

    @cached_property
    def siblings(self) -> list[Self]:
        """The readers of the other splits that are there."""
        readers = []
        for split in self.dataset.splits:
            if split != self.split:
                with suppress(InputError):  # reported when that split is read
                    readers.append(type(self)(self.dataset, split, self.dataset.images(split)))
        return readers

    def rivals(self) -> list[str]:
        """The images of other splits that take their labels from the same files."""
        own, files = set(self.images), set(self.files)
        sharing = [reader for reader in self.siblings if not files.isdisjoint(reader.files)]
        return sorted({image for reader in sharing for image in reader.images} - own)

    def border(self, height: int, width: int) -> int:
        """The pixels to cut from each side of an image. Labels are read as if they were already cut."""
        return 0


def numbers(fields: Iterable[object], line: int = 0) -> list[float]:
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


def turned(x: float, y: float, along: float, across: float, degrees: float) -> list[float]:
    """A rectangle turned clockwise about its centre."""
    return to_corners([x, y, along, across, degrees]).ravel().tolist()


def outlined(coordinates: Sequence[float]) -> list[float]:
    """A polygon's x, y list as four corners: its own if it has four, or else its minimum-area rectangle's."""
    if len(coordinates) % 2 or not coordinates:
        raise LabelError(f"a polygon has {len(coordinates)} coordinates")
    points = np.reshape(coordinates, (-1, 2))
    points = points[:4] if len(points) == 5 and (points[0] == points[4]).all() else points  # a closed ring
    if len(points) == 4:
        return points.ravel().tolist()
    # OpenCV's float32 is ample here, and its search is linear where ours, made for a few points, is cubic.
    (x, y), (along, across), degrees = cv2.minAreaRect(points.astype(np.float32))
    return turned(x, y, along, across, degrees)


def fitted(labels: list[Label], declared: Sequence[float], height: int, width: int) -> list[Label]:
    """Labels drawn on an image of the `declared` height and width, for the image that is there."""
    if not all(declared) or tuple(declared) == (height, width):
        return labels
    y, x = height / declared[0], width / declared[1]
    if abs(x / y - 1) > 0.02:
        raise LabelError(f"its labels are for an image of {declared[1]:g}x{declared[0]:g}, not {width}x{height}")
    remark = "scaled, since the image is not of the size that its labels state"
    return [
        label._replace(corners=np.multiply(label.corners, (x, y) * 4).tolist(), remark=remark)
        if label.corners
        else label
        for label in labels
    ]
