"""What the readers share: the label record, finding an image's label file, and reading rows of numbers."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import Finding, LabelError
from yolo_obb.files import read_text
from yolo_obb.media.listing import files_under


class Label(NamedTuple):
    name: str | int  # the class as the file gives it; a number counts into the dataset's `names`
    corners: list[float]  # x1, y1 ... x4, y4, in pixels
    difficult: bool = False
    line: int = 0
    repair: str = ""


class Reader(ABC):
    """The labels of one split."""

    suffix: ClassVar[str]

    def __init__(self, dataset: Dataset, split: str, images: list[str]) -> None:
        self.dataset, self.split, self.images = dataset, split, images
        self.findings: list[Finding] = []
        self.searched: list[str] = []
        self.files = self._label_files()  # one an image; "" where there is none

    @abstractmethod
    def read(self, index: int, height: int, width: int) -> list[Label]:
        """The labels of one image, which has a label file. Raises `LabelError`."""

    def usual_folders(self, image_folder: str) -> list[str]:
        """Where the labels of the images in a folder may be, likeliest first."""
        return [renamed(image_folder, "images", "labels"), image_folder]

    def _label_files(self) -> list[str]:
        by_folder: dict[str, dict[str, str]] = {}
        files = []
        for image in self.images:
            folder, _, name = image.rpartition(os.sep)
            if folder not in by_folder:
                by_folder[folder] = self._labels_by_stem(folder)
            stem, known = name.rpartition(".")[0], by_folder[folder]
            files.append(known.get(name) or known.get(stem) or known.get(stem.casefold(), ""))
        return files

    def _labels_by_stem(self, image_folder: str) -> dict[str, str]:
        for folder in self.usual_folders(image_folder):
            self.searched.append(folder)
            if os.path.isdir(folder) and (found := files_under(folder, [self.suffix], recursive=False)):
                start, end = len(os.path.join(folder, "")), -len(self.suffix)
                exact = {path[start:end]: path for path in found}
                return {stem.casefold(): path for stem, path in exact.items()} | exact
        return {}


def renamed(folder: str, old: str, new: str) -> str:
    """`folder` with its last part called `old` called `new`, both in any letter case."""
    parts = folder.split(os.sep)
    for position in reversed(range(len(parts))):
        if parts[position].casefold() == old.casefold():
            parent = os.sep.join(parts[:position]) or os.sep
            spellings = [name for name in os.listdir(parent) if name.casefold() == new.casefold()]
            return os.path.join(
                parent, new if new in spellings or not spellings else spellings[0], *parts[position + 1 :]
            )
    return folder


def rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """Each line that is not blank or a comment, as its number and its fields."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if ";" in line:
            fields = line.replace(";", " ").split()
        elif "," in line:
            # Between spaces, a comma inside a number is a decimal comma, which `numbers` reports.
            spaced = line.split()
            has_decimal_commas = len(spaced) > 4 and not any(field[-1] == "," or field[0] == "," for field in spaced)
            fields = spaced if has_decimal_commas else line.replace(",", " ").split()
        else:
            fields = line.split()
        if fields and fields[0][0] != "#":
            yield number, fields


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
