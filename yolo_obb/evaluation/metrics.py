"""Average precision, and the figures and curves that go with it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolo_obb.config import ApForm, Overlap
from yolo_obb.datasets.classes import Classes
from yolo_obb.evaluation import matching
from yolo_obb.evaluation.matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError

GRID = np.linspace(0, 1, 1001)  # the scores, or recalls, at which curves are sampled
CONFUSION_CONF = 0.25  # the lowest score that the confusion matrix and the sample images show


@dataclass(frozen=True)
class ClassScores:
    """The results for one class. The three curves are at IoU 0.5, and are sampled at `GRID`."""

    labels: int
    ap: Array  # at each IoU threshold
    precision_by_conf: Array
    recall_by_conf: Array
    precision_by_recall: Array

    @property
    def f1_by_conf(self) -> Array:
        precision, recall = self.precision_by_conf, self.recall_by_conf
        return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


@dataclass(frozen=True, repr=False)
class Metrics:
    """Scores as fractions of 1, over the classes that have labels. `summary()` is what `metrics.json` holds."""

    classes: dict[str, ClassScores]
    names: list[str]
    confusion: Array  # [predicted, true]; the last row and column are the background
    protocol: dict[str, Any]
    context: dict[str, Any] = field(default_factory=dict)  # what was scored, and anything that qualifies the scores

    @property
    def map50(self) -> float:
        """The mean average precision at IoU 0.5."""
        return float(np.mean([scores.ap[0] for scores in self.classes.values()]))

    @property
    def map(self) -> float:
        """The mean average precision over IoU 0.5 to 0.95 (mAP50-95)."""
        return float(np.mean([scores.ap for scores in self.classes.values()]))

    @property
    def box(self) -> "Metrics":
        """This same object, so that Ultralytics' `metrics.box.map50` works."""
        return self

    def summary(self) -> dict[str, Any]:
        """Return all figures as a dict. Precision and recall are at `best_conf`, the score with the best mean F1."""
        f1 = np.mean([scores.f1_by_conf for scores in self.classes.values()], 0)
        best = int(np.flatnonzero(f1 == f1.max())[-1])
        classes = {
            name: {
                "labels": scores.labels,
                "AP50": float(scores.ap[0]),
                "AP50-95": float(scores.ap.mean()),
                "precision": float(scores.precision_by_conf[best]),
                "recall": float(scores.recall_by_conf[best]),
            }
            for name, scores in self.classes.items()
        }
        means = {key: float(np.mean([row[key] for row in classes.values()])) for key in ("precision", "recall")}
        overall = {"mAP50": self.map50, "mAP50-95": self.map, **means, "best_conf": round(float(GRID[best]), 3)}
        return overall | {"classes": classes, "protocol": self.protocol} | self.context

    def __getitem__(self, key: str) -> Any:
        return self.summary()[key]

    def __repr__(self) -> str:
        return f"Metrics(mAP50={self.map50:.4f}, mAP50-95={self.map:.4f})"

    def show(self) -> None:
        """Print the table of scores."""
        summary = self.summary()
        total = sum(scores.labels for scores in self.classes.values())
        rows = [["all", total, *(summary[key] for key in ("mAP50", "mAP50-95", "precision", "recall"))]]
        rows += [[name, *row.values()] for name, row in summary["classes"].items()]
        console.table(["class", "labels", "AP50", "AP50-95", "precision", "recall"], rows)
        overlap = "exact IoU" if self.protocol["overlap"] == "exact" else "ProbIoU (not comparable with exact IoU)"
        console.say(f"{self.protocol['ap']} AP by {overlap}; precision and recall at conf={summary['best_conf']}")
        if count := self.protocol["upright_labels"]:
            console.say(f"{count:,} of {total:,} labels are upright: they are matched by upright extent, not by angle")


class Scorer:
    """Accumulates matches between detections and labels, image by image, and then computes the `Metrics`."""

    def __init__(self, classes: Classes, ap: ApForm = "all-points", overlap: Overlap = "exact") -> None:
        names = classes.names
        self.names, self.ap, self.overlap, self._members = names, ap, overlap, classes.members
        self._upright_labels = 0
        self._labels = np.zeros(len(names), int)
        self._confusion = np.zeros((len(names) + 1, len(names) + 1), int)
        self._matches: list[tuple[Array, Array, Array]] = []  # the detections' classes, scores and outcomes

    def add(self, labels: Boxes, detections: Boxes, starts: tuple[Array, Array] | None = None) -> None:
        """Add one image, or several. For several, `starts` holds those of the labels and of the detections.

        See `Boxes.where` for `starts`. A coarse label, such as `vehicle`, cannot say whether a detection's class is
        right. So it counts as an ignored region for the classes that it includes.
        """
        label_starts, detection_starts = starts or (np.array([0, len(labels)]), np.array([0, len(detections)]))
        detections = detections[matching.order_by_score(detections.scores, detection_starts)]
        is_region = (labels.classes == REGION) | (labels.classes >= len(self.names))
        regions, region_starts = labels.where(is_region, label_starts)
        in_region = matching.in_regions(detections, detection_starts, regions, region_starts, self._members)
        labels, label_starts = labels.where(~is_region, label_starts)
        pairs = matching.find_close_pairs(detections, detection_starts, labels, label_starts, self.overlap)
        outcomes = matching.match_detections(detections, labels, pairs)
        outcomes[in_region] = np.where(outcomes[in_region] == FALSE_POSITIVE, IGNORED, outcomes[in_region])
        self._matches.append((detections.classes, detections.scores, outcomes))
        self._upright_labels += int((labels.upright & ~labels.ignored).sum())
        self._labels += np.bincount(labels.classes[~labels.ignored], minlength=len(self.names))
        is_confident = detections.scores >= CONFUSION_CONF
        entries = matching.confusion_entries(detections, labels, pairs, is_confident, in_region, len(self.names))
        np.add.at(self._confusion, entries, 1)

    def metrics(self) -> Metrics:
        """Compute the metrics of everything added so far."""
        if not self._labels.any():
            raise InputError("nothing to score: the images have no labels of the classes asked for")
        classes, scores, outcomes = map(np.concatenate, zip(*self._matches, strict=True))
        ranked = _rank_by_score(scores)
        by_class = {}
        for index in np.flatnonzero(self._labels):
            rows, labels = ranked[classes[ranked] == index], int(self._labels[index])
            by_class[self.names[index]] = _class_scores(scores[rows], outcomes.take(rows, 0), labels, self.ap)
        protocol = {"ap": self.ap, "overlap": self.overlap, "upright_labels": self._upright_labels}
        return Metrics(by_class, self.names, self._confusion, protocol)


def _rank_by_score(scores: Array) -> Array:
    """Return a stable argsort by falling score. Two plain sorts take a third of the time of one stable sort."""
    order = np.argsort(-scores)
    ranks = np.cumsum(np.diff(scores[order], prepend=np.inf) != 0)
    return np.sort(ranks * len(scores) + order) % max(len(scores), 1)


def _class_scores(scores: Array, outcomes: Array, labels: int, form: ApForm) -> ClassScores:
    """Compute one class's AP and curves from its detections, sorted by falling score, and its number of labels."""
    ap = np.array([_average_precision(column, labels, form) for column in np.ascontiguousarray(outcomes.T)])
    is_counted = outcomes[:, 0] != IGNORED
    true_positives = np.concatenate([[0], np.cumsum(outcomes[is_counted, 0] == TRUE_POSITIVE)])
    kept = np.searchsorted(-scores[is_counted], -GRID, side="right")
    precision, recall = true_positives[kept] / np.maximum(kept, 1), true_positives[kept] / labels
    return ClassScores(labels, ap, precision, recall, _interpolate(_envelope(outcomes[:, 0]), GRID, labels))


def _average_precision(outcomes: Array, labels: int, form: ApForm) -> float:
    envelope = _envelope(outcomes)
    if form == "all-points":
        return envelope.sum() / labels
    return _interpolate(envelope, np.arange(11) / 10, labels).mean()


def _envelope(outcomes: Array) -> Array:
    """Return the precision envelope: for each true positive, the best precision at its recall or any higher one."""
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == TRUE_POSITIVE) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def _interpolate(envelope: Array, recalls: Array, labels: int) -> Array:
    """Return the envelope's precision at each of `recalls`, or 0 where that recall is never reached."""
    return np.append(envelope, 0)[np.searchsorted(np.arange(1, len(envelope) + 1) / labels, recalls)]
