"""Which detections are hits, by the rules of VOC2012."""

from typing import NamedTuple

import numpy as np

from yolo_obb.config import Overlap
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import areas, overlaps_by_image
from yolo_obb.geometry.rectangles import to_rectangles, upright_boxes

THRESHOLDS = np.linspace(0.5, 0.95, 10)
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
_INSIDE = 0.5  # of a detection's area: with more in ignored regions, it is no false alarm


class Pairs(NamedTuple):
    """Detections and labels that overlap enough to match at some threshold, in the detections' order."""

    found: Array
    label: Array
    overlap: Array

    def where(self, index: Array) -> "Pairs":
        return Pairs(*(column[index] for column in self))

    def best_for_each_detection(self) -> "Pairs":
        """Of equal overlaps, the first label wins."""
        starts = np.flatnonzero(np.diff(self.found, prepend=-1))
        most = np.maximum.reduceat(self.overlap, starts)
        is_most = self.overlap == most.repeat(np.diff(starts, append=len(self.found)))
        labels = np.minimum.reduceat(np.where(is_most, self.label, np.iinfo(np.int64).max), starts)
        return Pairs(self.found[starts], labels, most)


def best_first(scores: Array, starts: Array) -> Array | slice:
    """The order that sorts each image's detections by falling score. Most come that way."""
    if np.isin(np.flatnonzero(np.diff(scores) > 0) + 1, starts).all():
        return slice(None)
    return np.lexsort((-scores, np.arange(len(starts) - 1, dtype=np.uint16).repeat(np.diff(starts))))


def close_pairs(found: Boxes, found_starts: Array, labels: Boxes, label_starts: Array, measure: Overlap) -> Pairs:
    """An upright label is held against a detection's upright hull, since it says nothing of the angle."""
    kinds = []
    for is_upright in np.unique(labels.upright).tolist() or [False]:
        corners = upright_boxes(found.corners) if is_upright else found.corners
        touching = overlaps_by_image(corners, found_starts, labels.corners, label_starts)
        pairs = Pairs(touching.first, touching.second, touching.iou)
        if measure == "probiou":
            pairs = pairs._replace(overlap=probiou(corners[pairs.found], labels.corners[pairs.label]))
        kinds.append(pairs.where((pairs.overlap >= THRESHOLDS[0]) & (labels.upright[pairs.label] == is_upright)))
    if len(kinds) == 1:
        return kinds[0]
    both = Pairs(*map(np.concatenate, zip(*kinds, strict=True)))
    return both.where(np.argsort(both.found, kind="stable"))


def in_regions(found: Boxes, found_starts: Array, regions: Boxes, region_starts: Array, members: Array) -> Array:
    """Which detections lie mostly in regions that may hold their class. `members` is that of `Classes`."""
    if not len(regions):
        return np.zeros(len(found), bool)
    pairs = overlaps_by_image(found.corners, found_starts, regions.corners, region_starts)
    shared = pairs.shared * members[regions.classes[pairs.second], found.classes[pairs.first]]
    return np.bincount(pairs.first, shared, len(found)) > _INSIDE * areas(found.corners)


def judge(found: Boxes, labels: Boxes, pairs: Pairs) -> Array:
    """A (detections, thresholds) table of verdicts. Within an image, `found` is sorted by falling score.

    A detection takes the label of its class that it overlaps most. It is a false alarm if a better one took that
    label, and unjudged if the label is ignored.
    """
    best = pairs.where(found.classes[pairs.found] == labels.classes[pairs.label]).best_for_each_detection()
    passed = np.searchsorted(THRESHOLDS, best.overlap, side="right")
    # With each label's detections together, best first, one is a hit at the thresholds that none before it passed.
    order = np.argsort(best.label, kind="stable")
    lift = best.label[order] * (len(THRESHOLDS) + 1)
    taken = np.zeros(len(order), int)
    taken[order[1:]] = (np.maximum.accumulate(passed[order] + lift)[:-1] - lift[1:]).clip(0)
    is_ignored, levels = labels.ignored[best.label, None], np.arange(len(THRESHOLDS))
    verdicts = np.full((len(found), len(THRESHOLDS)), FALSE_POSITIVE, np.int8)
    verdicts[best.found] = (levels < passed[:, None]) * np.where(is_ignored, np.int8(IGNORED), levels >= taken[:, None])
    return verdicts


def confusions(
    found: Boxes, labels: Boxes, pairs: Pairs, shown: Array, excused: Array, background: int
) -> tuple[Array, Array]:
    """The predicted and the true class of each `shown` detection and each missed label, matched across classes."""
    best = pairs.where(shown[pairs.found]).best_for_each_detection()
    counted = shown.copy()
    counted[best.found[labels.ignored[best.label]]] = False
    taken = best.where(np.unique(best.label, return_index=True)[1])
    truth = np.full(len(found), background)
    truth[taken.found] = labels.classes[taken.label]
    counted &= ~excused | (truth != background)
    missed = ~labels.ignored
    missed[taken.label] = False
    return (
        np.concatenate([found.classes[counted], np.full(missed.sum(), background)]),
        np.concatenate([truth[counted], labels.classes[missed]]),
    )


def probiou(first: Array, second: Array) -> Array:
    """One minus the Hellinger distance between paired boxes, taken as Gaussians. It cannot see a square's angle."""
    (centre_a, spread_a), (centre_b, spread_b) = _gaussians(first), _gaussians(second)
    spread, offset = (spread_a + spread_b) / 2, (centre_a - centre_b)[..., None]
    apart = (offset * np.linalg.solve(spread, offset)).sum((1, 2)) / 8
    unlike = np.log(np.linalg.det(spread) / np.sqrt(np.linalg.det(spread_a) * np.linalg.det(spread_b))) / 2
    return 1 - np.sqrt((1 - np.exp(-apart - unlike)).clip(0))


def _gaussians(corners: Array) -> tuple[Array, Array]:
    rectangles = to_rectangles(corners)
    cos, sin = np.cos(np.radians(rectangles[:, 4])), np.sin(np.radians(rectangles[:, 4]))
    axes = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2) * rectangles[:, None, 2:4]
    return rectangles[:, :2], axes @ axes.transpose(0, 2, 1) / 12
