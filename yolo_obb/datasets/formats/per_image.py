"""Formats with one label file an image, and the rows of those that are text."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from yolo_obb.datasets.findings import Finding
from yolo_obb.datasets.formats.base import Reader
from yolo_obb.media.images import IMAGE_SUFFIXES
from yolo_obb.media.listing import as_spelled, files_under, stem
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_text

_NOT_LABELS = {"classes", "labels", "readme", "train", "val", "test"}


class PerImageReader(Reader):
    suffix: ClassVar[str]
    # The labels' folder has the images' path, with a part called one of the first renamed to one of the second.
    image_folders: ClassVar[tuple[str, ...]] = ("images",)
    label_folders: ClassVar[tuple[str, ...]] = ("labels",)

    def find_files(self) -> list[str]:
        if self.given and not self.given.is_dir():
            raise InputError(f"{self.dataset.file}: labels: {self.given} should be a folder of {self.suffix} files")
        folders = {image.rpartition(os.sep)[0] for image in self.images}
        top = os.path.commonpath(folders)
        self._by_folder = {folder: self._labels_by_stem(folder, top) for folder in sorted(folders)}
        self.paths = []  # one an image; "" where there is none
        for image in self.images:
            folder, _, name = image.rpartition(os.sep)
            bare, known = name.rpartition(".")[0], self._by_folder[folder]
            self.paths.append(known.get(name) or known.get(bare) or known.get(bare.casefold(), ""))
        return sorted({path for known in self._by_folder.values() for path in known.values()})

    def rivals(self) -> list[str]:
        return super().rivals() if self.given else []  # the usual places follow each image's own folder

    def sources(self) -> Iterator[str | Finding]:
        uses = Counter(self._claims.values())
        for image, path in zip(self.images, self.paths, strict=True):
            is_shared = path and uses[path] > 1
            yield Finding("unreadable", "another image has the same label file", image) if is_shared else path

    def leftovers(self) -> Iterator[Finding]:
        for folder, known in self._by_folder.items():
            if not known:
                yield Finding("kept", "no label file was found for any image in this folder", folder)
        unused = set(self.files) - set(self._claims.values())
        # A label file may belong to an image that a list leaves out.
        folders = filter(os.path.isdir, self._by_folder) if unused else []
        present = {path for folder in folders for path in files_under(folder, IMAGE_SUFFIXES, recursive=False)}
        explained = _NOT_LABELS | {stem(path).casefold() for path in present.difference(self.images)}
        for path in sorted(unused):
            if stem(path).casefold() not in explained:
                yield Finding("skipped", "label file with no image", path)

    @cached_property
    def _claims(self) -> dict[str, str]:
        """The label file of each image, also in other splits if they may share a folder of labels."""
        readers = [self, *(self.siblings if self.given else ())]
        return {image: path for reader in readers for image, path in zip(reader.images, reader.paths, strict=True)}

    def usual_folders(self, image_folder: str) -> list[str]:
        """Where the labels of the images in a folder may be, likeliest first."""
        parts = Path(image_folder).parts
        named = [position for position, part in enumerate(parts) if part.casefold() in self.image_folders][-1:]
        siblings = [os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in named for name in self.label_folders]
        return [*siblings, image_folder]

    def _labels_by_stem(self, image_folder: str, top: str) -> dict[str, str]:
        folders = self.usual_folders(image_folder)
        if self.given:  # it may mirror the images' subfolders, with or without the split's own
            below = [os.path.relpath(image_folder, start) for start in (os.path.dirname(top), top)]
            folders = [os.path.normpath(self.given / name) for name in (*below, ".")]
        for folder in map(as_spelled, folders):
            self.searched.append(folder)
            if os.path.isdir(folder) and (found := files_under(folder, [self.suffix], recursive=False)):
                start, end = len(os.path.join(folder, "")), -len(self.suffix)
                exact = {path[start:end]: path for path in found}
                return {name.casefold(): path for name, path in exact.items()} | exact
        return {}


def rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """Each line that is not blank or a comment, as its number and its fields."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if '"' in line:
            line = line.replace('"', " ")
        fields = line.split()
        if ";" in line:
            fields = line.replace(";", " ").split()
        # Between spaces, a comma inside a number is a decimal comma, which `numbers` reports.
        elif "," in line and (len(fields) < 5 or any(field.strip(",") != field for field in fields)):
            fields = line.replace(",", " ").split()
        if fields and fields[0][0] != "#":
            yield number, fields
