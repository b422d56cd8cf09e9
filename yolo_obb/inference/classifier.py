"""The second stage of the bundled weights: a classifier that looks again at a crop round each detection.

The detector is too small to tell a van from a truck reliably. The classifier started from ImageNet, sees each vehicle
at one scale, and knows its size beside its neighbours'. It gives a probability for each class, and one for background.
"""

import math
from collections.abc import Callable

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import nms, overlaps
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import is_grey

CROP_SIDE, CROP_CONTEXT = 64, 1.3  # pixels; and the crop's side over the longer side of the box's upright hull
_NEIGHBOURS, _MAX_REFERENCES = 7, 300  # boxes whose median size is the usual one there, and those searched for them
_MIN_CONF, _MIN_EXTENT = 0.1, 12  # score and source pixels; lesser boxes keep what the detector said
_SAME_OBJECT_IOU = 0.4
_RECHECK_SECONDS, _MAX_VIEWS = 0.5, 8  # in video: between looks at each object, and looks in its running mean
_TRUNCATED_VIEW = 0.05  # the weight of a look at a box that the frame's edge cuts
_CLASSIFIER_WEIGHT = 1 / 3  # the exponent of its probability of a class in a score
_VIDEO_WEIGHT = 0.4  # in video, that of its probability of a vehicle: cut-off ones at the edge look like background
_DETECTOR_VOTE = 0.3  # added to the probability of the detector's class

Classify = Callable[[Array, Array], Array]  # (N, side, side, 3) RGB crops and (N,) sizes to (N, classes + 1)


class ClassRefiner:
    """Gives detections the classifier's opinion. In video, an object keeps that opinion from frame to frame."""

    def __init__(self, classify: Classify, names: list[str]) -> None:
        self._classify, self._two_wheeler = classify, names.index("motorcycle")
        self._video_name, self._next_check_seconds = "", -math.inf
        # The last frame's objects, their mean probabilities, and the number of looks in each mean.
        self._objects, self._means, self._views = Boxes.of(), np.zeros((0, len(names) + 1)), np.zeros(0)

    def refine(self, frame: Frame, detections: Boxes, groups: Array | None, is_any_class: bool) -> Boxes:
        """Return the detections with new scores, best first. Grey (thermal) pictures and rasters keep theirs.

        With `groups`, a (classes, classes) mask of those that count as one, each box keeps its class. Otherwise it
        takes the likeliest. `is_any_class` says that a score is the chance of any object, not that of its class.
        """
        if not len(detections) or frame.raster or is_grey(frame.image):
            return detections
        probabilities = self._probabilities(frame, detections)
        known = np.flatnonzero(~np.isnan(probabilities[:, 0]))
        chances, classes, scores = probabilities[known, :-1], detections.classes.copy(), detections.scores.copy()
        if groups is None:
            is_detected = classes[known, None] == np.arange(chances.shape[1])
            classes[known] = (chances + _DETECTOR_VOTE * is_detected).argmax(1)
            # The detector's score says nothing of the class here, and is only ever lowered, so `conf` loses no box.
            is_vehicle = chances.sum(1).clip(1e-6)
            class_factor = 1 if is_any_class else (chances.max(1) / is_vehicle) ** _CLASSIFIER_WEIGHT
            scores[known] *= class_factor * is_vehicle ** (_VIDEO_WEIGHT if frame.timing else 1)
        else:
            chance = (chances @ groups)[np.arange(len(known)), classes[known]]
            scores[known] = scores[known] ** (1 - _CLASSIFIER_WEIGHT) * chance**_CLASSIFIER_WEIGHT
        return detections.replace(classes=classes, scores=scores)[np.argsort(-scores, kind="stable")]

    def _probabilities(self, frame: Frame, detections: Boxes) -> Array:
        """Return (N, classes + 1) probabilities, with NaN for the detections that were not classified."""
        extents = np.ptp(detections.corners, axis=1).max(1)
        objects = nms(detections[(detections.scores > _MIN_CONF) & (extents >= _MIN_EXTENT)], _SAME_OBJECT_IOU, True)
        is_same_video = frame.timing is not None and frame.output_name == self._video_name
        earlier = _partners(objects, self._objects if is_same_video else Boxes.of())
        means, views = _rows(self._means, earlier, 0), _rows(self._views, earlier, 0)
        is_due = views == 0
        if frame.timing and (not is_same_video or frame.timing.seconds >= self._next_check_seconds):
            is_due[:], self._next_check_seconds = True, frame.timing.seconds + _RECHECK_SECONDS
        if is_due.any():
            corners, others = objects.corners[is_due], objects[objects.classes != self._two_wheeler]
            references = others.corners[others.scores >= others.scores.max(initial=0) / 2]
            crops = np.ascontiguousarray(cut_crops(frame.image, corners)[..., ::-1])
            latest = self._classify(crops, relative_sizes(corners, references).astype(np.float32))
            weights = np.where(affine.within(corners, frame.shape[::-1], 1).all(1), 1, _TRUNCATED_VIEW)
            views[is_due] = np.minimum(views[is_due] + weights, _MAX_VIEWS)
            means[is_due] += (latest - means[is_due]) * (weights / views[is_due])[:, None]
        self._video_name, self._objects, self._means, self._views = frame.output_name, objects, means, views
        return _rows(means, _partners(detections, objects), np.nan)


def _partners(boxes: Boxes, others: Boxes) -> Array:
    """Return the row in `others` that each box overlaps most, or -1 if none overlaps it enough."""
    pairs, rows = overlaps(boxes.corners, others.corners), np.full(len(boxes), -1)
    order = np.argsort(pairs.iou)[np.sort(pairs.iou) > _SAME_OBJECT_IOU]
    rows[pairs.first[order]] = pairs.second[order]
    return rows


def _rows(table: Array, rows: Array, missing: float) -> Array:
    """Return `table[rows]`, with `missing` where a row is -1."""
    return np.concatenate([table, np.full((1, *table.shape[1:]), missing)])[rows]


def cut_crops(image: Array, corners: Array, side: int = CROP_SIDE) -> Array:
    """Return (N, side, side, 3) crops round (N, 4, 2) boxes. A larger `side` shows more ground at the same scale."""
    crops = np.zeros((len(corners), side, side, 3), np.uint8)
    for crop, centre, extent in zip(crops, corners.mean(1), np.ptp(corners, axis=1).max(1), strict=True):
        scale = CROP_SIDE / (CROP_CONTEXT * max(extent, 1))
        matrix = affine.shift(side / 2, side / 2) @ affine.stretch(scale, scale) @ affine.shift(*-centre)
        affine.paint(matrix, image, crop)
    return crops


def relative_sizes(corners: Array, references: Array) -> Array:
    """Return the log of each box's diagonal over the median diagonal of the nearest `references`, or 0 with too few."""
    if len(references) < 3 or not len(corners):
        return np.zeros(len(corners))
    references = references[:: math.ceil(len(references) / _MAX_REFERENCES)]
    centres = references.mean(1) @ (1, 1j)
    own, others = (np.linalg.norm(np.ptp(boxes, axis=1), axis=1) for boxes in (corners, references))
    nearest = [np.argsort(np.abs(centres - centre))[:_NEIGHBOURS].copy() for centre in corners.mean(1) @ (1, 1j)]
    return np.log(np.maximum(own, 1) / np.median(others[nearest], axis=1).clip(1))
