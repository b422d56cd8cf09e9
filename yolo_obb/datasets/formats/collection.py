"""Formats with one file for many images."""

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

from yolo_obb.datasets.description import SPLITS
from yolo_obb.datasets.findings import Finding, LabelError
from yolo_obb.datasets.formats.base import Label, Reader
from yolo_obb.media.images import IMAGE_SUFFIXES
from yolo_obb.media.listing import as_spelled, files_under, stem, suffix
from yolo_obb.utils.errors import InputError

MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError)


class Entry(NamedTuple):
    image: str  # as the file names it
    content: Any  # None if the image was never labelled


class CollectionReader(Reader):
    suffix: ClassVar[str]
    title: ClassVar[str]

    @abstractmethod
    def entries(self, path: str) -> Iterator[Entry]: ...

    @abstractmethod
    def labels(self, content: Any, height: int, width: int) -> list[Label]: ...

    def find_files(self) -> list[str]:
        """`labels`; or else the file in or near each folder of images, or the one of several that names the split."""
        if self.given and self.given.is_file():
            return [str(self.given)]
        files = []
        for entry in getattr(self.dataset.keys, self.split):
            images = self.dataset.locate(entry, self.split)
            above = [parent for parent in images.parents[:2] if parent.is_relative_to(self.dataset.root)]
            near = [folder / name for folder in (images, *above, self.dataset.root) for name in ("", "annotations")]
            for folder in map(as_spelled, map(str, [self.given] if self.given else near)):
                self.searched.append(folder)
                found = files_under(folder, [self.suffix], recursive=False) if os.path.isdir(folder) else []
                if found := [path for path in found if not self._is_another_splits(path, images)]:
                    files.append(self._choice(found, images))
                    break
        return list(dict.fromkeys(files))

    def _is_another_splits(self, path: str, images: Path) -> bool:
        """As `instances_train.json` is for `val`, unless `val` is a folder or list that is called train."""
        named = {split for split in SPLITS if re.search(rf"(?<![a-z]){split}(id)?(?![a-z])", stem(path).lower())}
        is_ours = self.split in named or any(split in part.lower() for split in named for part in images.parts[-2:])
        return not is_ours and not named.isdisjoint(self.dataset.splits)

    def _choice(self, found: list[str], images: Path) -> str:
        for word in ("", f"instances_{images.stem}", images.stem, self.split):
            if len(named := [path for path in found if word.casefold() in stem(path).casefold()]) == 1:
                return named[0]
        raise InputError(f"{self.dataset.file}: {self.split}: name one of these under `labels`: {', '.join(found[:5])}")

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
        except MALFORMED as error:
            raise LabelError(f"{entry.image}: {_explained(error)}") from None

    def leftovers(self) -> Iterator[Finding]:
        return (Finding("skipped", cause, f"{file} ({entry.image})") for file, entry, cause in self._matches[1])

    @cached_property
    def _matches(self) -> tuple[list[list[tuple[str, Entry]]], list[tuple[str, Entry, str]]]:
        """Each image's entries with their files, and the entries that have no one image, with the reason."""
        finder, unmatched = _ImageFinder([*self.images, *self.rivals()]), []
        matched: list[list[tuple[str, Entry]]] = [[] for _ in self.images]
        for file in self.files:
            try:
                entries = list(self.entries(file))
            except MALFORMED as error:
                raise InputError(f"{file}: is not {self.title}: {_explained(error)}") from error
            for entry in entries:
                found = finder.find(entry.image, os.path.dirname(file))
                if found and min(found) >= len(self.images):  # it is another split's
                    continue
                if len(found) == 1:
                    matched[found[0]].append((file, entry))
                else:
                    unmatched.append(
                        (file, entry, "labels that fit several images" if found else "labels with no image")
                    )
        return matched, unmatched


class _ImageFinder:
    """Label files name images by paths from other machines, or without suffix. The longest common ending wins."""

    def __init__(self, images: list[str]) -> None:
        self._images, self._by_stem = images, defaultdict(list)
        for index, image in enumerate(images):
            self._by_stem[_key(stem(image))].append(index)

    def find(self, name: str, beside: str) -> list[int]:
        name = name.replace("\\", "/")
        bare = _key(stem(name) if suffix(name) in IMAGE_SUFFIXES else os.path.basename(name))
        # Label Studio puts a random prefix on an upload.
        found = self._by_stem.get(bare) or self._by_stem.get(bare[9:] if bare[8:9] == "-" else "", [])
        if len(found) < 2:
            return found
        wanted = os.path.join(beside, name).replace(os.sep, "/").casefold().split("/")[::-1]

        def fit(index: int) -> tuple[int, int, bool]:
            parts = self._images[index].casefold().split(os.sep)[::-1]
            shared_folders = sum(takewhile(bool, map(operator.eq, parts[1:], wanted[1:])))
            return shared_folders, -len(parts), parts[0] == wanted[0]

        best = max(map(fit, found))
        return [index for index in found if fit(index) == best]


def _key(name: str) -> str:
    return name.casefold().replace(" ", "_")  # upload forms rename spaces


def _explained(error: Exception) -> str:
    return f"the key {error} is missing" if isinstance(error, KeyError) else f"unexpected content ({error})"
