"""Average precision, and the figures and curves that go with it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolo_obb.config import ApForm, Overlap
from yolo_obb.datasets.classes import Classes
from yolo_obb.evaluation.matching import (
    FALSE_POSITIVE,
    IGNORED,
    TRUE_POSITIVE,
    best_first,
    close_pairs,
    confusions,
    in_regions,
    judge,
)
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError

GRID = np.linspace(0, 1, 1001)  # the scores, or recalls, at which curves are sampled
CONFUSION_CONF = 0.25


@dataclass(frozen=True)
class ClassScores:
    labels: int
    ap: Array  # at each IoU threshold
    # At IoU 0.5, along GRID:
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
        return float(np.mean([scores.ap[0] for scores in self.classes.values()]))

    @property
    def map(self) -> float:
        """mAP50-95."""
        return float(np.mean([scores.ap for scores in self.classes.values()]))

    @property
    def box(self) -> "Metrics":
        """So that Ultralytics' `metrics.box.map50` works."""
        return self

    def summary(self) -> dict[str, Any]:
        """Precision and recall are taken at `best_conf`, the score threshold with the best mean F1."""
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
        summary = self.summary()
        total = sum(scores.labels for scores in self.classes.values())
        rows = [["all", total, *(summary[key] for key in ("mAP50", "mAP50-95", "precision", "recall"))]]
        rows += [[name, *row.values()] for name, row in summary["classes"].items()]
        console.table(["class", "labels", "AP50", "AP50-95", "precision", "recall"], rows)
        overlap = "exact IoU" if self.protocol["overlap"] == "exact" else "ProbIoU (not comparable with exact IoU)"
        console.say(f"{self.protocol['ap']} AP by {overlap}; precision and recall at conf={summary['best_conf']}")
        if upright := self.protocol["upright_labels"]:
            console.say(
                f"{upright:,} of {total:,} labels are upright: they are matched by upright extent, not by angle"
            )


class Scorer:
    """Takes an image's labels and detections at a time."""

    def __init__(self, classes: Classes, ap: ApForm = "all-points", overlap: Overlap = "exact") -> None:
        names = classes.names
        self.names, self.ap, self.overlap, self._members = names, ap, overlap, classes.members
        self._upright_labels = 0
        self._labels = np.zeros(len(names), int)
        self._confusion = np.zeros((len(names) + 1, len(names) + 1), int)
        self._judged: list[tuple[Array, Array, Array]] = []

    def add(self, labels: Boxes, found: Boxes, starts: tuple[Array, Array] | None = None) -> None:
        """One image; or several, with where each one's labels and detections start, and the last one's end."""
        label_starts, found_starts = starts or (np.array([0, len(labels)]), np.array([0, len(found)]))
        found = found[best_first(found.scores, found_starts)]
        # A coarse label cannot say whether a class is right, so for its classes it counts as an ignored region.
        is_region = (labels.classes == REGION) | (labels.classes >= len(self.names))
        excused = in_regions(found, found_starts, *labels.where(is_region, label_starts), self._members)
        labels, label_starts = labels.where(~is_region, label_starts)
        pairs = close_pairs(found, found_starts, labels, label_starts, self.overlap)
        verdicts = judge(found, labels, pairs)
        verdicts[excused] = np.where(verdicts[excused] == FALSE_POSITIVE, IGNORED, verdicts[excused])
        self._judged.append((found.classes, found.scores, verdicts))
        self._upright_labels += int((labels.upright & ~labels.ignored).sum())
        self._labels += np.bincount(labels.classes[~labels.ignored], minlength=len(self.names))
        shown = found.scores >= CONFUSION_CONF
        np.add.at(self._confusion, confusions(found, labels, pairs, shown, excused, len(self.names)), 1)

    def metrics(self) -> Metrics:
        if not self._labels.any():
            raise InputError("nothing to score: the images have no labels of the classes asked for")
        classes, scores, verdicts = map(np.concatenate, zip(*self._judged, strict=True))
        ranked = _ranked(scores)
        by_class = {}
        for index in np.flatnonzero(self._labels):
            own = ranked[classes[ranked] == index]
            by_class[self.names[index]] = _class_scores(
                scores[own], verdicts.take(own, 0), int(self._labels[index]), self.ap
            )
        protocol = {"ap": self.ap, "overlap": self.overlap, "upright_labels": self._upright_labels}
        return Metrics(by_class, self.names, self._confusion, protocol)


def _ranked(scores: Array) -> Array:
    """A stable order, best first. Two plain sorts take a third of the time of a stable one."""
    order = np.argsort(-scores)
    ranks = np.cumsum(np.diff(scores[order], prepend=np.inf) != 0)
    return np.sort(ranks * len(scores) + order) % max(len(scores), 1)


def _class_scores(scores: Array, verdicts: Array, labels: int, form: ApForm) -> ClassScores:
    ap = np.array([_average_precision(column, labels, form) for column in np.ascontiguousarray(verdicts.T)])
    judged = verdicts[:, 0] != IGNORED
    hits = np.concatenate([[0], np.cumsum(verdicts[judged, 0] == TRUE_POSITIVE)])
    kept = np.searchsorted(-scores[judged], -GRID, side="right")
    envelope = _envelope(verdicts[:, 0])
    return ClassScores(labels, ap, hits[kept] / np.maximum(kept, 1), hits[kept] / labels, _at(envelope, GRID, labels))


def _average_precision(verdicts: Array, labels: int, form: ApForm) -> float:
    envelope = _envelope(verdicts)
    return envelope.sum() / labels if form == "all-points" else _at(envelope, np.arange(11) / 10, labels).mean()


def _envelope(verdicts: Array) -> Array:
    """For each hit, in order of score, the best precision at its recall or beyond."""
    ranks = np.flatnonzero(verdicts[verdicts != IGNORED] == TRUE_POSITIVE) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def _at(envelope: Array, recalls: Array, labels: int) -> Array:
    """The envelope at given recalls; 0 where they are not reached."""
    return np.append(envelope, 0)[np.searchsorted(np.arange(1, len(envelope) + 1) / labels, recalls)]
