"""From whatever `source=` names to a stream of frames."""

import glob
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image

from yolo_obb.errors import InputError
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import IMAGE_SUFFIXES, from_memory, read_image
from yolo_obb.media.listing import files_under, output_names, suffix
from yolo_obb.media.video import VIDEO_SUFFIXES, frame_count, read_video

_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


class Sources:
    """The frames of images, videos, folders, globs and arrays. A file that cannot be read costs only itself."""

    def __init__(self, source: Any, vid_stride: int = 1) -> None:
        if source is None:
            raise InputError("source= is missing: name an image, a video, a folder or a glob")
        is_many = isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 4)
        self._items = [item for entry in (source if is_many else [source]) for item in _expanded(entry)]
        self._labels = [item if isinstance(item, str) else f"image{i}" for i, item in enumerate(self._items)]
        self._videos = {label for label in self._labels if suffix(label) in VIDEO_SUFFIXES}
        root = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
        self._names = output_names(self._labels, self._videos, root if os.path.isdir(root) else None)
        self._stride = vid_stride
        self.unreadable: list[str] = []

    @property
    def paths(self) -> list[str]:
        return [item for item in self._items if isinstance(item, str)]

    def expected_frames(self) -> int:
        return sum(-(-frame_count(label) // self._stride) if label in self._videos else 1 for label in self._labels)

    def __iter__(self) -> Iterator[Frame]:
        has_read = False
        for item, label, name in zip(self._items, self._labels, self._names, strict=True):
            if not isinstance(item, str):
                has_read = True
                yield Frame(from_memory(item), label, name)
                continue
            try:
                for frame in self._read(item, name):
                    has_read = True
                    yield frame
            except InputError as error:
                self.unreadable.append(str(error))
        if self.unreadable and not has_read:
            others = len(self.unreadable) - 1
            raise InputError(self.unreadable[0] + (f" (nor could {others} more be read)" if others else ""))

    def _read(self, path: str, name: str) -> Iterator[Frame]:
        if path in self._videos:
            for index, timing, image in read_video(path, self._stride):
                yield Frame(image, path, name, index, timing)
        else:
            yield Frame(read_image(path), path, name)


def _expanded(entry: Any) -> list[Any]:
    if isinstance(entry, np.ndarray | PIL.Image.Image):
        return [entry]
    if not isinstance(entry, str | os.PathLike):
        raise InputError(
            f"source: expected a path, an array, a PIL image or a list of them, not {type(entry).__name__}"
        )
    path = os.path.expanduser(entry)
    if os.path.isfile(path):
        if suffix(path) not in _MEDIA_SUFFIXES:
            raise InputError(f"{path}: is not an image or video. Known: {' '.join(sorted(_MEDIA_SUFFIXES))}")
        return [path]
    if os.path.isdir(path):
        found = files_under(path, _MEDIA_SUFFIXES)
    elif glob.has_magic(path):
        matches = glob.glob(path, recursive=True)
        found = sorted(match for match in matches if suffix(match) in _MEDIA_SUFFIXES and os.path.isfile(match))
    else:
        raise InputError(f"source={path}: no such file or folder")
    if not found:
        raise InputError(f"source={path}: holds no images or videos")
    return found
