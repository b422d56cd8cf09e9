"""Matches detections to labels, by the rules of Pascal VOC 2012."""

from typing import NamedTuple

import numpy as np

from yolo_obb.config import Overlap
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import areas, overlaps_by_image
from yolo_obb.geometry.rectangles import to_rectangles, upright_boxes

THRESHOLDS = np.linspace(0.5, 0.95, 10)  # of IoU
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
_IGNORED_FRACTION = 0.5  # a detection with more of its area in ignored regions is not a false positive


class Pairs(NamedTuple):
    """The indices of detections and labels that overlap enough to match, sorted by detection, with their IoU."""

    detection: Array
    label: Array
    overlap: Array

    def where(self, index: Array) -> "Pairs":
        return Pairs(*(column[index] for column in self))

    def best_for_each_detection(self) -> "Pairs":
        """Keep the pair with the highest overlap for each detection. In a tie, the first label wins."""
        starts = np.flatnonzero(np.diff(self.detection, prepend=-1))
        highest = np.maximum.reduceat(self.overlap, starts)
        is_highest = self.overlap == highest.repeat(np.diff(starts, append=len(self.detection)))
        labels = np.minimum.reduceat(np.where(is_highest, self.label, np.iinfo(np.int64).max), starts)
        return Pairs(self.detection[starts], labels, highest)


def order_by_score(scores: Array, starts: Array) -> Array | slice:
    """Return the index that sorts each image's detections by falling score. Usually they are sorted already."""
    if np.isin(np.flatnonzero(np.diff(scores) > 0) + 1, starts).all():
        return slice(None)
    return np.lexsort((-scores, np.arange(len(starts) - 1, dtype=np.uint16).repeat(np.diff(starts))))


def find_close_pairs(detections: Boxes, starts: Array, labels: Boxes, label_starts: Array, measure: Overlap) -> Pairs:
    """Find the detections and labels, of any class, whose overlap reaches the lowest threshold.

    An upright label has no angle, so it is compared with the detection's upright hull.
    """
    pairs_by_kind = []
    for is_upright in np.unique(labels.upright).tolist() or [False]:
        corners = upright_boxes(detections.corners) if is_upright else detections.corners
        touching = overlaps_by_image(corners, starts, labels.corners, label_starts)
        pairs = Pairs(touching.first, touching.second, touching.iou)
        if measure == "probiou":
            pairs = pairs._replace(overlap=probiou(corners[pairs.detection], labels.corners[pairs.label]))
        is_close = pairs.overlap >= THRESHOLDS[0]
        pairs_by_kind.append(pairs.where(is_close & (labels.upright[pairs.label] == is_upright)))
    if len(pairs_by_kind) == 1:
        return pairs_by_kind[0]
    both = Pairs(*map(np.concatenate, zip(*pairs_by_kind, strict=True)))
    return both.where(np.argsort(both.detection, kind="stable"))


def in_regions(detections: Boxes, starts: Array, regions: Boxes, region_starts: Array, members: Array) -> Array:
    """Return a mask of the detections that lie mostly in ignored regions which may hold their class.

    `members` is `Classes.members`.
    """
    if not len(regions):
        return np.zeros(len(detections), bool)
    pairs = overlaps_by_image(detections.corners, starts, regions.corners, region_starts)
    shared = pairs.shared * members[regions.classes[pairs.second], detections.classes[pairs.first]]
    return np.bincount(pairs.first, shared, len(detections)) > _IGNORED_FRACTION * areas(detections.corners)


def match_detections(detections: Boxes, labels: Boxes, pairs: Pairs) -> Array:
    """Return (detections, thresholds) outcomes: TRUE_POSITIVE, FALSE_POSITIVE or IGNORED.

    Each image's detections must be sorted by falling score. A detection takes the label of its class that it overlaps
    most. It is a false positive if a better detection took that label, and is ignored if the label is.

    This works without a loop. `passed` counts the thresholds that a detection's overlap reaches, and `taken` is the
    highest such count among better detections of the same label. The detection is a true positive at the thresholds
    from `taken` up to `passed`.
    """
    best = pairs.where(detections.classes[pairs.detection] == labels.classes[pairs.label]).best_for_each_detection()
    passed = np.searchsorted(THRESHOLDS, best.overlap, side="right")
    order = np.argsort(best.label, kind="stable")
    label_offset = best.label[order] * (len(THRESHOLDS) + 1)  # restarts the running maximum at each label
    taken = np.zeros(len(order), int)
    taken[order[1:]] = (np.maximum.accumulate(passed[order] + label_offset)[:-1] - label_offset[1:]).clip(0)
    is_ignored, levels = labels.ignored[best.label, None], np.arange(len(THRESHOLDS))
    outcomes = np.full((len(detections), len(THRESHOLDS)), FALSE_POSITIVE, np.int8)
    if_passed = np.where(is_ignored, np.int8(IGNORED), levels >= taken[:, None])
    outcomes[best.detection] = (levels < passed[:, None]) * if_passed
    return outcomes


def confusion_entries(
    detections: Boxes, labels: Boxes, pairs: Pairs, is_confident: Array, in_region: Array, background: int
) -> tuple[Array, Array]:
    """Return the predicted and the true class of each confident detection and each missed label.

    Boxes are matched whatever their classes. `background` is the class number that stands for no match.
    """
    best = pairs.where(is_confident[pairs.detection]).best_for_each_detection()
    counted = is_confident.copy()
    counted[best.detection[labels.ignored[best.label]]] = False
    taken = best.where(np.unique(best.label, return_index=True)[1])
    truth = np.full(len(detections), background)
    truth[taken.detection] = labels.classes[taken.label]
    counted &= ~in_region | (truth != background)
    missed = ~labels.ignored
    missed[taken.label] = False
    predicted = np.concatenate([detections.classes[counted], np.full(missed.sum(), background)])
    return predicted, np.concatenate([truth[counted], labels.classes[missed]])


def probiou(first: Array, second: Array) -> Array:
    """Return ProbIoU for two (N, 4, 2) sets of paired boxes: 1 minus the Hellinger distance of their Gaussians.

    It does not depend on the angle of a square.
    """
    (centre_a, covariance_a), (centre_b, covariance_b) = _to_gaussians(first), _to_gaussians(second)
    covariance, offset = (covariance_a + covariance_b) / 2, (centre_a - centre_b)[..., None]
    centre_term = (offset * np.linalg.solve(covariance, offset)).sum((1, 2)) / 8
    mean_determinant = np.sqrt(np.linalg.det(covariance_a) * np.linalg.det(covariance_b))
    shape_term = np.log(np.linalg.det(covariance) / mean_determinant) / 2
    return 1 - np.sqrt((1 - np.exp(-centre_term - shape_term)).clip(0))


def _to_gaussians(corners: Array) -> tuple[Array, Array]:
    """Return the (N, 2) mean and (N, 2, 2) covariance of a uniform distribution over each box."""
    rectangles = to_rectangles(corners)
    cos, sin = np.cos(np.radians(rectangles[:, 4])), np.sin(np.radians(rectangles[:, 4]))
    axes = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2) * rectangles[:, None, 2:4]
    return rectangles[:, :2], axes @ axes.transpose(0, 2, 1) / 12
