"""What every head offers to the trainer and to inference."""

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
    ignored: Tensor  # (N,) neither object nor background
    possible: Tensor  # (N, classes) bool: what a label may be; for an ignored one, the classes that it may hide
    upright: Tensor  # (N,) its angle is unknown. A head's `loss` gets such a label as an oriented box.

    def where(self, index: Tensor) -> "Targets":
        return Targets(*(column[index] for column in self))

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(column.to(device, non_blocking=True) for column in self))


class Head(nn.Module, ABC):
    """Scores every cell, and decodes boxes only for the cells that are asked for."""

    # Each loss term's default gain. A training key of the same name replaces it.
    gains: dict[str, float]
    # Whether the gradient is that of the loss times the batch size, as YOLOv5's and later recipes assume.
    is_summed_over_batch = True
    # Whether a box's class scores are shares of one objectness score, and so can be added up.
    has_exclusive_classes = False
    predicts_angles = True

    def __init__(self, strides: list[int], nc: int) -> None:
        super().__init__()
        self.strides, self.nc = strides, nc

    @abstractmethod
    def forward(self, maps: list[Tensor]) -> list[Level]: ...

    @abstractmethod
    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        """(K, channels) features of the cells at (K, 2) column and row, to (K, boxes a cell, 4, 2) pixel corners."""

    @abstractmethod
    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        """Each term named in `gains`, as a float32 mean over the batch, without its gain."""

    def class_scores(self, level: int, features: Tensor, scores: Tensor) -> Tensor:
        """The (K, boxes a cell, classes) scores of selected cells, from their features and their `Level.scores`."""
        return scores

    def adapt(self, corners: Array) -> str | None:
        """Fit priors such as anchors to the labels, (N, 4, 2) in input pixels. Returns what changed, to be shown."""
        return None
