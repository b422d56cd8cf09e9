"""The pipeline from frames to results: tile, resize and pad, run the backend, map back, apply NMS, merge tiles."""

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
from yolo_obb.inference.classifier import Classify, ClassRefiner
from yolo_obb.inference.results import Result
from yolo_obb.inference.views import Scaling, View
from yolo_obb.inference.zoom import SMALL_OBJECT_CONF, AutoZoom
from yolo_obb.media.frames import Frame
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError, nearest
from yolo_obb.utils.prefetch import prefetch


class _Job(NamedTuple):
    frame: Frame
    zoom: float


_Batch = list[tuple[_Job, View]]


class Pipeline:
    """Detects objects in frames, with one backend and one set of settings.

    With `for_scoring`, a multi-label model gives one box for each class that scores over the threshold. `classify`
    is the second stage, if the model has one.
    """

    def __init__(
        self,
        backend: Backend,
        metadata: Metadata,
        settings: config.Inference,
        for_scoring: bool = False,
        classify: Classify | None = None,
    ) -> None:
        self.backend, self.metadata, self.settings, self._classify = backend, metadata, settings, classify
        self.scaling_keys = precedence.scaling_keys(settings, metadata)
        imgsz, zoom = self.scaling_keys["imgsz"], self.scaling_keys["zoom"]
        self._batch = metadata.fixed_input[0] if metadata.fixed_input else settings.batch or backend.batch
        self._has_auto_zoom = zoom == "auto" and imgsz == "native"
        if self._has_auto_zoom and not metadata.object_length:
            raise InputError("zoom=auto: this model does not record how large its objects are. Give zoom a number.")
        self.scaling = replace(Scaling(**self.scaling_keys), zoom=1.0 if zoom == "auto" else zoom)
        self.iou = metadata.inference.iou if settings.iou is None else settings.iou
        self.classes = None if settings.classes is None else class_numbers(settings.classes, metadata.names)
        self._is_multi_label = for_scoring and metadata.inference.multi_label
        # Exclusive classes compete for one object, so NMS runs across them, except when scoring.
        self._is_class_agnostic = settings.agnostic_nms or (metadata.exclusive_classes and not self._is_multi_label)
        self._merge_matrix: Array | None = None  # (classes, classes) bool: whether a row's class counts as a column's
        self._conf = min(settings.conf, SMALL_OBJECT_CONF) if self._has_auto_zoom else settings.conf
        self.capped_frames = 0
        self.zooms = Counter[float]()  # frames, by the zoom that `auto` chose

    def merge_classes(self, groups: Array) -> None:
        """From now on, score classes with the same entry in `groups` as one, under the number of the first."""
        numbers = np.arange(len(groups))
        is_kept = np.isin(numbers, numbers if self.classes is None else self.classes)
        firsts = ((groups[:, None] == groups) & is_kept).argmax(1)
        if (firsts != numbers)[is_kept].any():
            self._merge_matrix = np.where(is_kept, firsts, numbers)[:, None] == numbers

    def __call__(self, frames: Iterable[Frame], low_latency: bool = False) -> Generator[Result, None, None]:
        """Yield a `Result` for each frame, in order.

        With `low_latency`, each result is given before the next frame is read, which suits a live source or one image.
        """
        auto_zoom = AutoZoom(self.metadata.object_length or 0) if self._has_auto_zoom else None
        refiner = ClassRefiner(self._classify, self.metadata.names) if self._classify else None
        with ExitStack() as stack:
            frames = frames if low_latency else stack.enter_context(closing(prefetch(frames)))
            jobs = (_Job(frame, auto_zoom.initial_zoom(frame) if auto_zoom else self.scaling.zoom) for frame in frames)
            detections = ((job, self._detect(*job)) for job in jobs) if low_latency else self._detect_all(jobs)
            for (frame, zoom), boxes in detections:
                if auto_zoom:
                    zoom, boxes = auto_zoom.choose(frame, zoom, boxes, partial(self._detect, frame))
                    if len(small := auto_zoom.detect_small_objects(frame, zoom, boxes, self._detect)):
                        boxes = self._nms(Boxes.join([boxes, small]))
                    self.zooms[round(zoom, 3)] += 1
                if refiner:
                    boxes = self._refine(refiner, frame, boxes)
                if auto_zoom or refiner:
                    boxes = boxes[boxes.scores > self.settings.conf]
                yield Result(frame, self._apply_max_det(boxes, frame), self.metadata.names, zoom)

    def views(self, frame: Frame, zoom: float) -> Iterator[View]:
        """Yield the network's inputs for a frame at a zoom."""
        return replace(self.scaling, zoom=zoom).views(frame, self.metadata.stride, self.metadata.inference.padding)

    def _refine(self, refiner: ClassRefiner, frame: Frame, boxes: Boxes) -> Boxes:
        """Apply the second stage. It may change a box's class, so `classes=` selects only now."""
        groups = None
        if self._is_multi_label and not self.settings.agnostic_nms:
            groups = np.eye(len(self.metadata.names)) if self._merge_matrix is None else self._merge_matrix
        boxes = refiner.refine(frame, boxes, groups, self.settings.agnostic_nms)
        return self._select_classes(boxes)

    def _select_classes(self, boxes: Boxes) -> Boxes:
        return boxes if self.classes is None else boxes[np.isin(boxes.classes, self.classes)]

    def _detect(self, frame: Frame, zoom: float) -> Boxes:
        return next(self._detect_all([_Job(frame, zoom)]))[1]

    def _detect_all(self, jobs: Iterable[_Job]) -> Iterator[tuple[_Job, Boxes]]:
        """Yield each job with its detections in source pixels, once all of its tiles have been run."""
        detections, windows = [], []
        for batch, candidates in self._run_batches(self._make_batches(jobs)):
            for position, (job, view) in enumerate(batch):
                in_view = candidates.images == position
                corners = candidates.corners[in_view] * view.scale + view.window[:2]
                detections.append(self._postprocess(corners, candidates.scores[in_view]))
                windows.append(view.window)
                if view.is_last:
                    boxes = merge_tiles(detections, np.array(windows), self.iou, self._is_class_agnostic)
                    if self.metadata.inference.trim:
                        boxes = boxes.replace(corners=trim_to_frame(boxes.corners, *job.frame.shape))
                    yield job, boxes
                    detections, windows = [], []

    def _run_batches(self, batches: Iterator[_Batch]) -> Iterator[tuple[_Batch, Candidates]]:
        """Yield each batch with its candidates. A single batch gets every core; of many, several run at once."""
        waiting = list(itertools.islice(batches, 2))
        if len(waiting) == 1:
            yield waiting[0], self.backend(self._pixels(waiting[0]), self._conf)
            return
        started = deque[tuple[_Batch, Callable[[], Candidates]]]()
        while batch := waiting.pop(0) if waiting else next(batches, None):  # popped, so that no old frame is held
            started.append((batch, self.backend.start(self._pixels(batch), self._conf)))
            if len(started) == self.backend.depth:
                oldest, collect = started.popleft()
                yield oldest, collect()
        yield from ((batch, collect()) for batch, collect in started)

    def _make_batches(self, jobs: Iterable[_Job]) -> Iterator[_Batch]:
        """Group consecutive views of the same shape, whether they are whole frames or tiles."""
        views = ((job, view) for job in jobs for view in self.views(job.frame, job.zoom))
        for _, same_shape in itertools.groupby(views, key=lambda pair: pair[1].pixels.shape):
            while batch := list(itertools.islice(same_shape, self._batch)):
                yield batch

    def _pixels(self, batch: _Batch) -> Array:
        """Stack a batch's views. A model with a fixed batch size gets copies of the first to fill it."""
        views = [view.pixels for _, view in batch]
        if self.metadata.fixed_input:
            views += views[:1] * (self._batch - len(views))
        return views[0][None] if len(views) == 1 else np.stack(views)

    def _postprocess(self, corners: Array, scores: Array) -> Boxes:
        """Turn one view's (K, 4, 2) corners and (K, classes) scores into detections: choose classes, then apply NMS."""
        if not len(scores):  # a backend that skipped the decode stage does not know how many classes there are
            return Boxes.of()
        is_exclusive = self.metadata.exclusive_classes
        if self._merge_matrix is not None:
            scores = scores @ self._merge_matrix if is_exclusive else (scores[..., None] * self._merge_matrix).max(1)
        if self._is_multi_label and not self.settings.agnostic_nms:
            rows, classes = np.nonzero(scores > self._conf)
            boxes = Boxes.of(corners[rows], classes, scores[rows, classes])
        else:
            # A classifier decides the class later, so doubt about it must not lose the box here.
            is_any_class = is_exclusive and (self.settings.agnostic_nms or self._classify is not None)
            boxes = Boxes.of(corners, scores.argmax(1), scores.sum(1) if is_any_class else scores.max(1))
            boxes = boxes[boxes.scores > self._conf] if is_exclusive else boxes  # the backend tested only the sum
        return self._nms(boxes if self._classify else self._select_classes(boxes))

    def _nms(self, boxes: Boxes) -> Boxes:
        return nms(boxes, self.iou, self._is_class_agnostic, self.metadata.inference.vote)

    def _apply_max_det(self, boxes: Boxes, frame: Frame) -> Boxes:
        limit = self.settings.max_det
        # A raster covers as much ground as many images, so the default limit does not apply to it.
        if len(boxes) <= limit or (frame.raster and "max_det" not in self.settings.model_fields_set):
            return boxes
        if not self.capped_frames:
            console.warn(f"{frame.source}: {len(boxes)} detections, of which max_det={limit} keeps the best")
        self.capped_frames += 1
        return boxes[:limit]


def class_numbers(requested: list[str], names: list[str]) -> Array:
    """Return the numbers of the classes that `classes=` gives by name, number, or a coarse name like `vehicle`."""
    numbers = {str(number): number for number in range(len(names))} | {name: i for i, name in enumerate(names)}
    chosen = []
    for name in requested:
        if not (matches := [numbers[name]] if name in numbers else finer_classes(name, names)):
            raise InputError(f"classes={name}: there is no such class. {nearest(name, names)}")
        chosen += matches
    return np.array(chosen, int)
