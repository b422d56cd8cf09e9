"""Frames to results: tile, scale and pad, run the backend, map back, suppress, merge."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from yolo_obb import config
from yolo_obb.config import precedence
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets.classes import finer_classes
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import nms, trim_to_frame
from yolo_obb.geometry.tiles import merge_tiles
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.inference.results import Result
from yolo_obb.inference.views import Scaling, View
from yolo_obb.inference.zoom import SURE, AutoZoom
from yolo_obb.media.frames import Frame
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError, nearest
from yolo_obb.utils.prefetch import prefetch


class _Job(NamedTuple):
    frame: Frame
    zoom: float


_Batch = list[tuple[_Job, View]]


class Pipeline:
    """With `for_scoring`, a model that scores each class apart gives a box for every class over the threshold."""

    def __init__(
        self, backend: Backend, metadata: Metadata, settings: config.Inference, for_scoring: bool = False
    ) -> None:
        self.backend, self.metadata, self.settings = backend, metadata, settings
        self.scaling_keys = precedence.scaling_keys(settings, metadata)
        imgsz, zoom = self.scaling_keys["imgsz"], self.scaling_keys["zoom"]
        self._batch = metadata.fixed_input[0] if metadata.fixed_input else settings.batch or backend.batch
        self._seeks_zoom = zoom == "auto" and imgsz == "native"
        if self._seeks_zoom and not metadata.object_length:
            raise InputError("zoom=auto: this model does not record how large its objects are. Give zoom a number.")
        self.scaling = replace(Scaling(**self.scaling_keys), zoom=1.0 if zoom == "auto" else zoom)
        self.iou = metadata.inference.iou if settings.iou is None else settings.iou
        self.classes = None if settings.classes is None else class_numbers(settings.classes, metadata.names)
        self._every_class = for_scoring and metadata.inference.multi_label
        # Exclusive classes are rival names for one object, so only scoring keeps a box for each.
        self._across_classes = settings.agnostic_nms or (metadata.exclusive_classes and not self._every_class)
        self._merging: Array | None = None
        self._conf = min(settings.conf, SURE) if self._seeks_zoom else settings.conf
        self.capped_frames = 0
        self.zooms = Counter[float]()  # frames, by the zoom that `auto` chose

    def merge_classes(self, groups: Array) -> None:
        """From now on, classes with the same entry in `groups` are scored as one, under the first's number."""
        numbers = np.arange(len(groups))
        is_wanted = np.isin(numbers, numbers if self.classes is None else self.classes)
        firsts = ((groups[:, None] == groups) & is_wanted).argmax(1)
        if (firsts != numbers)[is_wanted].any():
            self._merging = np.where(is_wanted, firsts, numbers)[:, None] == numbers

    def __call__(self, frames: Iterable[Frame], low_latency: bool = False) -> Generator[Result, None, None]:
        """`promptly` gives each result before it reads the next frame, as suits a live source or a lone image."""
        auto = AutoZoom(self.metadata.object_length or 0) if self._seeks_zoom else None
        with ExitStack() as stack:
            frames = frames if low_latency else stack.enter_context(closing(prefetch(frames)))
            jobs = (_Job(frame, auto.guess(frame) if auto else self.scaling.zoom) for frame in frames)
            found = ((job, self._detect(*job)) for job in jobs) if low_latency else self._detect_all(jobs)
            for (frame, zoom), boxes in found:
                if auto:
                    zoom, boxes = auto.settle(frame, zoom, boxes, partial(self._detect, frame))
                    boxes = boxes[boxes.scores > self.settings.conf]
                    self.zooms[round(zoom, 3)] += 1
                yield Result(frame, self._capped(boxes, frame), self.metadata.names, zoom)

    def _detect(self, frame: Frame, zoom: float) -> Boxes:
        return next(self._detect_all([_Job(frame, zoom)]))[1]

    def _detect_all(self, jobs: Iterable[_Job]) -> Iterator[tuple[_Job, Boxes]]:
        found, windows = [], []
        for batch, candidates in self._run(self._batches(jobs)):
            for position, (job, view) in enumerate(batch):
                own = candidates.images == position
                corners = candidates.corners[own] * view.scale + view.window[:2]
                found.append(self._boxes(corners, candidates.scores[own]))
                windows.append(view.window)
                if view.is_last:
                    boxes = merge_tiles(found, np.array(windows), self.iou, self._across_classes)
                    if self.metadata.inference.trim:
                        boxes = boxes.replace(corners=trim_to_frame(boxes.corners, *job.frame.shape))
                    yield job, boxes
                    found, windows = [], []

    def _run(self, batches: Iterator[_Batch]) -> Iterator[tuple[_Batch, Candidates]]:
        """A lone batch gets every core. Of many, several run side by side, which wastes less."""
        waiting = list(itertools.islice(batches, 2))
        if len(waiting) == 1:
            yield waiting[0], self.backend(self._pixels(waiting[0]), self._conf)
            return
        started = deque[tuple[_Batch, Callable[[], Candidates]]]()
        while (batch := waiting.pop(0) if waiting else next(batches, None)) or started:
            if batch:
                started.append((batch, self.backend.start(self._pixels(batch), self._conf)))
            if not batch or len(started) == self.backend.depth:
                batch, collect = started.popleft()
                yield batch, collect()

    def _batches(self, jobs: Iterable[_Job]) -> Iterator[_Batch]:
        """Views of one shape that follow each other, whether they are frames or tiles."""
        batch: _Batch = []
        for job in jobs:
            scaling = replace(self.scaling, zoom=job.zoom)
            for view in scaling.views(job.frame, self.metadata.stride, self.metadata.inference.padding):
                if batch and view.pixels.shape != batch[0][1].pixels.shape:
                    yield batch
                    batch = []
                batch.append((job, view))
                if len(batch) == self._batch:
                    yield batch
                    batch = []
        if batch:
            yield batch

    def _pixels(self, batch: _Batch) -> Array:
        views = [view.pixels for _, view in batch]
        if self.metadata.fixed_input:
            views += views[:1] * (self._batch - len(views))
        return views[0][None] if len(views) == 1 else np.stack(views)

    def _boxes(self, corners: Array, scores: Array) -> Boxes:
        is_exclusive = self.metadata.exclusive_classes
        if self._merging is not None:
            scores = scores @ self._merging if is_exclusive else (scores[..., None] * self._merging).max(1)
        if self._every_class and not self.settings.agnostic_nms:
            rows, classes = np.nonzero(scores > self._conf)
            boxes = Boxes.of(corners[rows], classes, scores[rows, classes])
        else:
            is_any_class = is_exclusive and self.settings.agnostic_nms
            boxes = Boxes.of(corners, scores.argmax(1), scores.sum(1) if is_any_class else scores.max(1))
            boxes = boxes[boxes.scores > self._conf] if is_exclusive else boxes  # the backend judged the sum
        wanted = boxes if self.classes is None else boxes[np.isin(boxes.classes, self.classes)]
        return nms(wanted, self.iou, self._across_classes, self.metadata.inference.vote)

    def _capped(self, boxes: Boxes, frame: Frame) -> Boxes:
        limit = self.settings.max_det
        if len(boxes) <= limit or (
            frame.raster and "max_det" not in self.settings.model_fields_set
        ):  # a map is many images
            return boxes
        if not self.capped_frames:
            console.warn(f"{frame.source}: {len(boxes)} detections, of which max_det={limit} keeps the best")
        self.capped_frames += 1
        return boxes[:limit]


def class_numbers(wanted: list[str], names: list[str]) -> Array:
    """The classes that `classes=` gives by name or number, or by a coarse name such as `vehicle`."""
    numbers = {str(number): number for number in range(len(names))} | {name: i for i, name in enumerate(names)}
    chosen = []
    for name in wanted:
        if not (own := [numbers[name]] if name in numbers else finer_classes(name, names)):
            raise InputError(f"classes={name}: there is no such class. {nearest(name, names)}")
        chosen += own
    return np.array(chosen, int)
