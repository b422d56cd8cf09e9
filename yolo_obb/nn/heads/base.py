"""The interface that every head offers to training and to inference."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolo_obb.geometry.boxes import Array


class Level(NamedTuple):
    """One output level, before any box is decoded."""

    scores: Tensor  # (batch, rows, columns, boxes a cell, classes), from 0 to 1
    features: Tensor  # (batch, rows, columns, channels): what `decode` needs of a cell


class Targets(NamedTuple):
    """A batch's labels, in input pixels."""

    images: Tensor  # (N,) position in the batch
    corners: Tensor  # (N, 4, 2) rectangles whose first edge is the long one
    classes: Tensor  # (N,) for a coarse label, the first of its classes
    weights: Tensor  # (N,)
    ignored: Tensor  # (N,) bool: it is neither an object nor background
    possible: Tensor  # (N, classes) bool: the classes that it may be; if ignored, the classes to ignore there
    upright: Tensor  # (N,) its angle is unknown. A head's `loss` gets such a label as an oriented box.

    def where(self, index: Tensor) -> "Targets":
        """Return the labels that a mask or an index selects."""
        return Targets(*(column[index] for column in self))

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(column.to(device, non_blocking=True) for column in self))


class Head(nn.Module, ABC):
    """Scores every cell, and decodes boxes only for the cells that are asked for.

    `gains` has the default gain of each loss term. A training key of the same name replaces it.

    `is_summed_over_batch` multiplies the loss by the batch size, as the recipes of YOLOv5 and later assume.

    `has_exclusive_classes` says that a box's class scores add up to its objectness, so that they may be summed.

    `predicts_angles` is False for a head that gives only upright boxes.
    """

    gains: dict[str, float]
    is_summed_over_batch = True
    has_exclusive_classes = False
    predicts_angles = True

    def __init__(self, strides: list[int], nc: int) -> None:
        super().__init__()
        self.strides, self.nc = strides, nc

    @abstractmethod
    def forward(self, maps: list[Tensor]) -> list[Level]: ...

    @abstractmethod
    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        """Return (K, boxes a cell, 4, 2) corners in pixels, from the (K, channels) features of K cells.

        `cells` is (K, 2): the column and the row of each.
        """

    @abstractmethod
    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Return each term named in `gains`, as a float32 mean over the batch, without its gain."""

    def class_scores(self, level: int, features: Tensor, scores: Tensor) -> Tensor:
        """Return the (K, boxes a cell, classes) scores of K cells, from their features and `Level.scores`."""
        return scores

    def adapt(self, corners: Array) -> str | None:
        """Fit priors such as anchors to the labels, (N, 4, 2) in input pixels. Returns what changed, to be shown."""
        return None
