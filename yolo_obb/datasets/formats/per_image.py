"""The base reader for formats that have one label file for each image, and a parser for rows of text."""

import os
import re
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

_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")  # such as #REF!, which must not pass for a comment
_NOT_LABELS = {"classes", "labels", "readme", "train", "val", "test"}


class PerImageReader(Reader):
    """Finds each image's label file by its stem.

    A subclass sets the files' `suffix`, and defines `read`, in which `self.paths[index]` is the file. The labels'
    folder is the images' path with a part in `image_folders` replaced by one in `label_folders`, as `images/train` goes
    with `labels/train`. The images' own folder is tried last.
    """

    suffix: ClassVar[str]
    image_folders: ClassVar[tuple[str, ...]] = ("images",)
    label_folders: ClassVar[tuple[str, ...]] = ("labels",)

    def find_files(self) -> list[str]:
        if (path := self.labels_path) and not path.is_dir():
            raise InputError(f"{self.dataset.file}: labels: {path} should be a folder of {self.suffix} files")
        folders = {image.rpartition(os.sep)[0] for image in self.images}
        top = os.path.commonpath(folders)
        self._by_folder = {folder: self._labels_by_stem(folder, top) for folder in sorted(folders)}
        self.paths = []  # one for each image; "" where there is none
        for image in self.images:
            folder, _, name = image.rpartition(os.sep)
            bare, by_stem = name.rpartition(".")[0], self._by_folder[folder]
            self.paths.append(by_stem.get(name) or by_stem.get(bare) or by_stem.get(bare.casefold(), ""))
        return sorted({path for by_stem in self._by_folder.values() for path in by_stem.values()})

    def other_splits_images(self) -> list[str]:
        """Only a folder that `labels` names can serve several splits. The usual ones follow the images' folders."""
        return super().other_splits_images() if self.labels_path else []

    def sources(self) -> Iterator[str | Finding]:
        uses = Counter(self._file_by_image.values())
        for image, path in zip(self.images, self.paths, strict=True):
            is_shared = path and uses[path] > 1
            yield Finding("unreadable", "another image has the same label file", image) if is_shared else path

    def unmatched_labels(self) -> Iterator[Finding]:
        for folder, by_stem in self._by_folder.items():
            if not by_stem:
                yield Finding("kept", "no label file was found for any image in this folder", folder)
        unused = set(self.files) - set(self._file_by_image.values())
        # A label file may belong to an image that a list leaves out.
        folders = filter(os.path.isdir, self._by_folder) if unused else []
        present = {path for folder in folders for path in files_under(folder, IMAGE_SUFFIXES, recursive=False)}
        explained = _NOT_LABELS | {stem(path).casefold() for path in present.difference(self.images)}
        for path in sorted(unused):
            if stem(path).casefold() not in explained:
                yield Finding("skipped", "label file with no image", path)

    @cached_property
    def _file_by_image(self) -> dict[str, str]:
        """The label file of each image, also in other splits if they may share a folder of labels."""
        readers = [self, *(self.siblings if self.labels_path else ())]
        return {image: path for reader in readers for image, path in zip(reader.images, reader.paths, strict=True)}

    def usual_folders(self, image_folder: str) -> list[str]:
        """List the folders that may hold the labels for a folder of images, the most likely first."""
        parts = Path(image_folder).parts
        named = [position for position, part in enumerate(parts) if part.casefold() in self.image_folders][-1:]
        siblings = [os.path.join(*parts[:at], name, *parts[at + 1 :]) for at in named for name in self.label_folders]
        return [*siblings, image_folder]

    def _labels_by_stem(self, image_folder: str, top: str) -> dict[str, str]:
        """Index the first candidate folder that has label files. `top` is the common parent of all images."""
        folders = self.usual_folders(image_folder)
        if self.labels_path:  # it may mirror the images' subfolders, with or without the split's own
            below = [os.path.relpath(image_folder, start) for start in (os.path.dirname(top), top)]
            folders = [os.path.normpath(self.labels_path / name) for name in (*below, ".")]
        for folder in map(as_spelled, folders):
            self.searched.append(folder)
            if os.path.isdir(folder) and (paths := files_under(folder, [self.suffix], recursive=False)):
                start, end = len(os.path.join(folder, "")), -len(self.suffix)
                exact = {path[start:end]: path for path in paths}
                return {name.casefold(): path for name, path in exact.items()} | exact
        return {}


def read_rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and fields of each line that is not blank or a comment.

    Spaces, semicolons or commas may separate fields. In a row with spaces, a comma inside a number is a decimal comma.
    It is left in place, so that `parse_numbers` reports it.
    """
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if '"' in line:
            line = line.replace('"', " ")
        fields = line.split()
        if ";" in line:
            fields = line.replace(";", " ").split()
        elif "," in line and (len(fields) < 5 or any(field.strip(",") != field for field in fields)):
            fields = line.replace(",", " ").split()
        if fields and (fields[0][0] != "#" or _SPREADSHEET_ERROR.fullmatch(fields[0])):
            yield number, fields
