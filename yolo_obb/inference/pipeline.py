"""Frames to results: tile, scale and pad, run the backend, map back, suppress, merge."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np

from yolo_obb import config, console
from yolo_obb.errors import InputError, nearest
from yolo_obb.geometry.overlap import nms
from yolo_obb.geometry.tiles import merge_tiles
from yolo_obb.inference.ahead import ahead
from yolo_obb.inference.backend import Backend
from yolo_obb.inference.results import Result
from yolo_obb.inference.views import Scaling, View
from yolo_obb.media.frames import Frame
from yolo_obb.metadata import Metadata
from yolo_obb.structures import Array, Boxes

_Batch = list[tuple[Frame, View]]


class Pipeline:
    def __init__(
        self, backend: Backend, metadata: Metadata, settings: config.Inference, for_scoring: bool = False
    ) -> None:
        self.backend, self.metadata, self.settings = backend, metadata, settings
        chosen = {name: value for name, value in config.given(settings).items() if value is not None}
        if settings.imgsz:  # it is then the whole frame's size, unless tiles are asked for too
            chosen.setdefault("tile", None)
        self.scaling = Scaling(**{name: chosen.get(name, getattr(metadata, name)) for name in config.SCALING_KEYS})
        if settings.zoom and self.scaling.imgsz != "native":
            raise InputError(
                f"zoom={settings.zoom} needs imgsz=native; imgsz={self.scaling.imgsz} sets the scale itself"
            )
        self.iou = metadata.inference.iou if settings.iou is None else settings.iou
        self.classes = None if settings.classes is None else class_numbers(settings.classes, metadata.names)
        self._every_class = (for_scoring or isinstance(settings, config.Val)) and metadata.inference.multi_label
        self.capped_frames = 0

    def __call__(self, frames: Iterable[Frame]) -> Generator[Result, None, None]:
        found, windows = [], []
        with closing(ahead(self._batches(frames))) as batches:
            for batch in batches:
                pixels = batch[0][1].pixels[None] if len(batch) == 1 else np.stack([view.pixels for _, view in batch])
                candidates = self.backend(pixels, self.settings.conf)
                for position, (frame, view) in enumerate(batch):
                    own = candidates.images == position
                    found.append(
                        self._boxes(candidates.corners[own] * view.scale + view.window[:2], candidates.scores[own])
                    )
                    windows.append(view.window)
                    if view.is_last:
                        boxes = merge_tiles(found, np.array(windows), self.iou, self.settings.agnostic_nms)
                        found, windows = [], []
                        yield Result(frame, self._capped(boxes, frame), self.metadata.names)

    def _batches(self, frames: Iterable[Frame]) -> Iterator[_Batch]:
        """Views of one shape that follow each other, whether they are frames or tiles."""
        batch: _Batch = []
        for frame in frames:
            for view in self.scaling.views(frame.image, self.metadata.stride, self.metadata.inference.padding):
                if batch and view.pixels.shape != batch[0][1].pixels.shape:
                    yield batch
                    batch = []
                batch.append((frame, view))
                if len(batch) == self.settings.batch:
                    yield batch
                    batch = []
        if batch:
            yield batch

    def _boxes(self, corners: Array, scores: Array) -> Boxes:
        if self._every_class:
            rows, classes = np.nonzero(scores > self.settings.conf)
        else:
            rows, classes = np.arange(len(scores)), scores.argmax(1)
        boxes = Boxes.of(corners[rows], classes, scores[rows, classes])
        wanted = boxes if self.classes is None else boxes[np.isin(boxes.classes, self.classes)]
        return nms(wanted, self.iou, self.settings.agnostic_nms)

    def _capped(self, boxes: Boxes, frame: Frame) -> Boxes:
        limit = self.settings.max_det
        if len(boxes) <= limit:
            return boxes
        if not self.capped_frames:
            console.warn(f"{frame.source}: {len(boxes)} detections, of which max_det={limit} keeps the best")
        self.capped_frames += 1
        return boxes[:limit]


def class_numbers(wanted: list[str], names: list[str]) -> Array:
    """The classes that `classes=` gives by name or number."""
    numbers = {str(number): number for number in range(len(names))} | {name: i for i, name in enumerate(names)}
    for name in wanted:
        if name not in numbers:
            raise InputError(f"classes={name}: there is no such class. {nearest(name, names)}")
    return np.array([numbers[name] for name in wanted], int)
