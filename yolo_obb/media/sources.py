"""Turns whatever `source=` names into a stream of frames."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from yolo_obb.media.frames import Frame
from yolo_obb.media.images import IMAGE_SUFFIXES, from_memory, read_image
from yolo_obb.media.listing import files_under, output_names, suffix
from yolo_obb.media.live import is_live, public_name, read_live
from yolo_obb.media.rasters import open_raster
from yolo_obb.media.video import VIDEO_SUFFIXES, Decoded, frame_count, read_video
from yolo_obb.utils import distributed
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.files import file_name

_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


class Item(NamedTuple):
    """One image, video or stream of a source."""

    given: Any  # a path, an array, a PIL image, a camera's number or an address
    label: str  # what tables and messages call it
    name: str  # the name of its outputs
    is_still: bool


class Sources:
    """The frames of images, videos, folders, globs, arrays or a stream. A bad file is listed in `unreadable`."""

    is_joined = False  # whether the items make one clip

    def __init__(self, source: Any, vid_stride: int = 1) -> None:
        if source is None:
            raise InputError("source= is missing: name an image, a video, a folder, a glob, a camera or a stream")
        self.stride, self.unreadable = vid_stride, list[str]()
        self.is_live = is_live(source) and not (isinstance(source, str) and os.path.exists(source))
        if self.is_live:
            label = public_name(source)
            self.items = [Item(source, label, file_name(label.split("://")[-1])[:100] or "stream", False)]
            return
        is_many = isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 4)
        given = [item for entry in (source if is_many else [source]) for item in _expand(entry)]
        labels = [item if isinstance(item, str) else f"image{i}" for i, item in enumerate(given)]
        videos = {label for label in labels if suffix(label) in VIDEO_SUFFIXES}
        root = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
        names = output_names(labels, videos, root if os.path.isdir(root) else None)
        self.items = [Item(*entry, entry[1] not in videos) for entry in zip(given, labels, names, strict=True)]

    @property
    def paths(self) -> list[str]:
        return [item.given for item in self.items if isinstance(item.given, str) and not self.is_live]

    @property
    def wants_low_latency(self) -> bool:
        """Whether nothing is gained by reading ahead."""
        return self.is_live or (len(self.items) == 1 and self.items[0].is_still)

    def expected_frames(self) -> int | None:
        """Return the number of frames for a progress bar, or None for a live source."""
        if self.is_live:
            return None
        return sum(1 if item.is_still else -(-frame_count(item.given) // self.stride) for item in self.items)

    def __iter__(self) -> Iterator[Frame]:
        frame = None
        for frame in self._frames():
            yield frame
        if self.unreadable and frame is None and distributed.world_size() == 1:
            others = len(self.unreadable) - 1
            raise InputError(self.unreadable[0] + (f" (nor could {others} more be read)" if others else ""))

    def _frames(self) -> Iterator[Frame]:
        for item in self.items:
            yield from self.read(item)

    def read(self, item: Item) -> Iterator[Frame]:
        """Yield the frames of one item."""
        if not item.is_still:
            yield from self.apply_stride(((item.label, decoded) for decoded in self.decode(item)), item.name)
        elif not isinstance(item.given, str):
            yield Frame(from_memory(item.given), item.label, item.name)
        else:
            try:
                raster = open_raster(item.given, self.unreadable) if suffix(item.given) in (".tif", ".tiff") else None
                yield Frame(raster.overview if raster else read_image(item.given), item.label, item.name, raster=raster)
            except InputError as error:
                self.unreadable.append(str(error))

    def apply_stride(self, labelled: Iterable[tuple[str, Decoded]], name: str) -> Iterator[Frame]:
        """Yield one clip's frames, `vid_stride` apart. Skipped frames are never converted to BGR."""
        next_index = 0
        for label, (index, timing, pixels) in labelled:
            if index >= next_index:
                next_index = index + self.stride
                yield Frame(pixels(), label, name, index, replace(timing, duration=timing.duration * self.stride))

    def decode(self, item: Item) -> Iterator[Decoded]:
        """Yield every frame of a video or stream, until it ends or fails."""
        try:
            yield from read_live(item.given) if self.is_live else read_video(item.given)
        except InputError as error:
            self.unreadable.append(str(error))


def _expand(entry: Any) -> list[Any]:
    """Return the files or images that one entry of `source=` stands for."""
    if isinstance(entry, np.ndarray | PIL.Image.Image):
        return [entry]
    if not isinstance(entry, str | os.PathLike):
        kind = type(entry).__name__
        raise InputError(f"source: expected a path, an array, a PIL image or a list of them, not {kind}")
    path = os.path.expanduser(entry)
    if os.path.isfile(path):
        if suffix(path) not in _MEDIA_SUFFIXES:
            raise InputError(f"{path}: is not an image or video. Known: {' '.join(sorted(_MEDIA_SUFFIXES))}")
        return [path]
    if os.path.isdir(path):
        paths = files_under(path, _MEDIA_SUFFIXES)
    elif glob.has_magic(path):
        matches = glob.glob(path, recursive=True)
        paths = sorted(match for match in matches if suffix(match) in _MEDIA_SUFFIXES and os.path.isfile(match))
    else:
        raise InputError(f"source={path}: no such file or folder")
    if not paths:
        raise InputError(f"source={path}: holds no images or videos")
    return paths
