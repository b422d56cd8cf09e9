"""The base reader for formats that have one label file for many images."""

import operator
import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from yolo_obb.config import SPLITS
from yolo_obb.datasets.findings import Finding, LabelError
from yolo_obb.datasets.formats.base import Label, Reader
from yolo_obb.media.images import IMAGE_SUFFIXES
from yolo_obb.media.listing import as_spelled, files_under, stem, suffix
from yolo_obb.utils.errors import InputError

_MALFORMED_ERRORS = (KeyError, IndexError, TypeError, AttributeError, ValueError)


class Entry(NamedTuple):
    """What a label file holds about one image."""

    image: str  # as the file names it
    content: Any  # None if the image was never labelled


class CollectionReader(Reader):
    """Finds the label files, and matches their entries to images by name.

    A subclass sets the files' `suffix` and a `title` for messages, and defines `entries` and `labels`. Those two may
    let a `KeyError` or the like escape: it is reported as a malformed file.
    """

    suffix: ClassVar[str]
    title: ClassVar[str]

    @abstractmethod
    def entries(self, path: str) -> Iterator[Entry]:
        """Parse one label file, and yield an entry for each image that it names."""

    @abstractmethod
    def labels(self, content: Any, height: int, width: int) -> list[Label]:
        """Convert an entry's content to labels, for an image of this size."""

    def find_files(self) -> list[str]:
        """Take the file that `labels` names. Otherwise search in and near each folder of images."""
        if self.labels_path and self.labels_path.is_file():
            return [str(self.labels_path)]
        files = []
        for entry in getattr(self.dataset.keys, self.split):
            images = self.dataset.locate(entry, self.split)
            above = [parent for parent in images.parents[:2] if parent.is_relative_to(self.dataset.root)]
            near = [folder / name for folder in (images, *above, self.dataset.root) for name in ("", "annotations")]
            for folder in map(as_spelled, map(str, [self.labels_path] if self.labels_path else near)):
                self.searched.append(folder)
                paths = files_under(folder, [self.suffix], recursive=False) if os.path.isdir(folder) else []
                if paths := [path for path in paths if not self._belongs_to_other_split(path, images)]:
                    files.append(self._choose_file(paths, images))
                    break
        return list(dict.fromkeys(files))

    def _belongs_to_other_split(self, path: str, images: Path) -> bool:
        """Return whether a file is named after another split, as `instances_train.json` is when reading `val`.

        It does not count if the images' folder or list has that name too.
        """
        named = {split for split in SPLITS if re.search(rf"(?<![a-z]){split}(id)?(?![a-z])", stem(path).lower())}
        if self.split in named or any(split in part.lower() for split in named for part in images.parts[-2:]):
            return False
        return not named.isdisjoint(self.dataset.splits)

    def _choose_file(self, paths: list[str], images: Path) -> str:
        """Return the only file, or else the only one that is named after the images' folder or the split."""
        for word in ("", f"instances_{images.stem}", images.stem, self.split):
            if len(named := [path for path in paths if word.casefold() in stem(path).casefold()]) == 1:
                return named[0]
        raise InputError(f"{self.dataset.file}: {self.split}: name one of these under `labels`: {', '.join(paths[:5])}")

    def sources(self) -> Iterator[str | Finding]:
        for image, matches in zip(self.images, self._matches[0], strict=True):
            if len(matches) > 1:
                yield Finding("unreadable", f"listed {len(matches)} times in {matches[0][0]}", image)
            elif not matches or matches[0][1].content is None:
                yield Finding("skipped", f"not labelled in {self.files[0]}", image)
            else:
                yield matches[0][0]

    def read(self, index: int, height: int, width: int) -> list[Label]:
        ((_, entry),) = self._matches[0][index]
        try:
            return self.labels(entry.content, height, width)
        except LabelError as error:
            raise LabelError(f"{entry.image}: {error.cause}", error.line) from None
        except _MALFORMED_ERRORS as error:
            raise LabelError(f"{entry.image}: {_explain(error)}") from None

    def unmatched_labels(self) -> Iterator[Finding]:
        return (Finding("skipped", cause, f"{file} ({entry.image})") for file, entry, cause in self._matches[1])

    @cached_property
    def _matches(self) -> tuple[list[list[tuple[str, Entry]]], list[tuple[str, Entry, str]]]:
        """Two lists: each image's (file, entry) matches, and the (file, entry, cause) of unmatched entries."""
        finder, unmatched = _ImageFinder([*self.images, *self.other_splits_images()]), []
        matched: list[list[tuple[str, Entry]]] = [[] for _ in self.images]
        for file in self.files:
            try:
                entries = list(self.entries(file))
            except _MALFORMED_ERRORS as error:
                raise InputError(f"{file}: is not {self.title}: {_explain(error)}") from error
            for entry in entries:
                indices = finder.find(entry.image, os.path.dirname(file))
                if indices and min(indices) >= len(self.images):  # the image belongs to another split
                    continue
                if len(indices) == 1:
                    matched[indices[0]].append((file, entry))
                else:
                    cause = "labels that fit several images" if indices else "labels with no image"
                    unmatched.append((file, entry, cause))
        return matched, unmatched


class _ImageFinder:
    """Finds an image by the name in a label file, which may be a path on another machine or lack its suffix."""

    def __init__(self, images: list[str]) -> None:
        self._images, self._by_stem = images, defaultdict(list)
        for index, image in enumerate(images):
            self._by_stem[_normalise(stem(image))].append(index)

    def find(self, name: str, folder: str) -> list[int]:
        """Return the indices of the images with this stem whose paths end most like `name`.

        `folder` is that of the label file. Label Studio puts eight random characters and a hyphen in front of an
        upload's name, so the name is also tried without them.
        """
        name = name.replace("\\", "/")
        bare = _normalise(stem(name) if suffix(name) in IMAGE_SUFFIXES else os.path.basename(name))
        indices = self._by_stem.get(bare) or self._by_stem.get(bare[9:] if bare[8:9] == "-" else "", [])
        if len(indices) < 2:
            return indices
        name_parts = os.path.join(folder, name).replace(os.sep, "/").casefold().split("/")[::-1]

        def similarity(index: int) -> tuple[int, int, bool]:
            parts = self._images[index].casefold().split(os.sep)[::-1]
            shared_folders = sum(takewhile(bool, map(operator.eq, parts[1:], name_parts[1:])))
            return shared_folders, -len(parts), parts[0] == name_parts[0]

        best = max(map(similarity, indices))
        return [index for index in indices if similarity(index) == best]


def _normalise(name: str) -> str:
    return name.casefold().replace(" ", "_")  # upload forms rename spaces


def _explain(error: Exception) -> str:
    return f"the key {error} is missing" if isinstance(error, KeyError) else f"unexpected content ({error})"
