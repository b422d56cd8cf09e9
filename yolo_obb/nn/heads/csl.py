"""ML-Det's head: YOLOv5's anchors, with the angle classified into circular smooth labels (CSL)."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.nn.heads import csl_coder as coder
from yolo_obb.nn.heads.anchored import ANCHORS, AnchoredHead, Outputs, by_anchor
from yolo_obb.nn.heads.anchors import REACH, mismatch
from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.heads.rectangles import from_corners, to_corners
from yolo_obb.nn.losses import class_targets, complete_iou, divisor
from yolo_obb.nn.registry import register

_OBJECTNESS_BY_STRIDE = {8: 4.0, 16: 1.0, 32: 0.4}
_REFERENCE_SIDE = 640  # the gains and the starting biases were set for this input
_REFERENCE_CLASSES = 80
_SQUARE = 1.15  # length over width


class AngleOutputs(Outputs):
    def __init__(self, channels: int, stride: int, nc: int) -> None:
        super().__init__(channels, nc, 4)
        self.angles = nn.Linear(channels, ANCHORS * coder.BINS)
        # Each logit starts at how often its target is 1.
        bell = coder.SIGMA * math.sqrt(2 * math.pi)
        self.objectness.bias.data += math.log(8 / (_REFERENCE_SIDE / stride) ** 2)
        self.classes.bias.data += math.log(0.6 / max(nc - 1, 1))
        self.angles.bias.data += math.log(bell / (coder.BINS - bell))
        self.start_angles(period=180)

    def start_angles(self, period: int) -> None:
        """Start the angle's weights as one wave that repeats every `period` degrees.

        Independent random rows give the features no coherent signal, and the angle stalls for thousands of steps.
        """
        turns, channels = torch.arange(coder.BINS) * (2 * math.pi / period), self.angles.in_features
        wave = torch.stack([turns.cos(), turns.sin()], 1) @ torch.randn(2, channels) * (2 / math.sqrt(channels))
        self.angles.weight.data = wave.repeat(ANCHORS, 1)


@register
class CSLHead(AnchoredHead):
    """Its anchors are lengths and widths."""

    gains = {"box": 0.05, "obj": 1.0, "cls": 0.5, "angle": 0.5}

    def __init__(self, in_channels: list[int], in_stride: list[int], nc: int, anchors: list | None = None) -> None:
        levels = [AngleOutputs(channels, stride, nc) for channels, stride in zip(in_channels, in_stride, strict=True)]
        super().__init__(levels, in_stride, nc, anchors)

    def outputs(self, level: int) -> AngleOutputs:
        outputs = self.levels[level]
        assert isinstance(outputs, AngleOutputs)
        return outputs

    def label_sizes(self, corners: Array) -> Array:
        return to_rectangles(corners)[:, 2:4]

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        outputs = self.outputs(level)
        offsets, angles = by_anchor(outputs.offsets(features)), by_anchor(outputs.angles(features))
        boxes = coder.decode_boxes(offsets, cells[:, None], self.anchors[level], self.strides[level])
        return to_corners(boxes, coder.decode_angles(angles) * (math.pi / 180))

    def adapt(self, corners: Array) -> str | None:
        lengths, widths = self.label_sizes(corners).T
        if not self.anchors_chosen and np.mean(lengths < _SQUARE * widths) > 0.5:
            for level in range(len(self.levels)):  # squares look the same after a quarter turn
                self.outputs(level).start_angles(period=90)
        return super().adapt(corners)

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        by_level = [self._level_loss(level, feature_map, labels, ignored) for level, feature_map in enumerate(maps)]
        return {name: torch.stack([terms[name] for terms in by_level]).sum() for name in self.gains}

    def _level_loss(self, level: int, feature_map: Tensor, labels: Targets, ignored: Targets) -> dict[str, Tensor]:
        features, outputs, stride = feature_map.permute(0, 2, 3, 1).float(), self.outputs(level), self.strides[level]
        rows, columns = features.shape[1:3]
        boxes, degrees = from_corners(labels.corners)
        label, anchor, cells = match(boxes, self.anchors[level], stride, rows, columns)
        cell = (labels.images[label] * rows + cells[:, 1]) * columns + cells[:, 0]
        matched = features.flatten(0, 2).index_select(0, cell)
        shares = labels.weights[label] / divisor(labels.weights[label].sum(), 1e-6)

        def logits(layer: nn.Linear) -> Tensor:
            return by_anchor(layer(matched))[torch.arange(len(anchor), device=anchor.device), anchor]

        def mean_cross_entropy(values: Tensor, wanted: Tensor, weights: Tensor | None = None) -> Tensor:
            return (cross_entropy(values, wanted, weights, reduction="none").mean(1) * shares).sum()

        predicted = coder.decode_boxes(logits(outputs.offsets), cells, self.anchors[level][anchor], stride)
        fit = complete_iou(predicted, boxes[label])

        objectness = outputs.objectness(features)
        slot = cell * ANCHORS + anchor
        wanted = objectness.new_zeros(objectness.numel()).scatter_reduce_(0, slot, fit.detach(), "amax")
        judged = self.background_weights(level, features, ignored).index_fill_(0, slot, 1)
        balance = (
            _OBJECTNESS_BY_STRIDE.get(stride, (16 / stride) ** 2) * rows * columns * (stride / _REFERENCE_SIDE) ** 2
        )

        class_logits = logits(outputs.classes)
        classes = mean_cross_entropy(class_logits, *class_targets(class_logits, labels.possible[label]))
        return {
            "box": ((1 - fit) * shares).sum(),
            "obj": cross_entropy(objectness.flatten(), wanted, judged) * balance,
            "cls": classes * (self.nc / _REFERENCE_CLASSES if self.nc > 1 else 0),
            "angle": mean_cross_entropy(logits(outputs.angles), coder.encode_angles(degrees)[label]),
        }


def match(boxes: Tensor, anchors: Tensor, stride: int, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Pair (N, 4) labels with each anchor of a like size, in their own cell and the nearer neighbour on each axis.

    Returns the label (M,), the anchor (M,) and the cell (M, 2), as column and row, of each match.
    """
    label, anchor = (mismatch(boxes[:, 2:], anchors) < REACH).nonzero().unbind(1)
    centres = boxes[label, :2] / stride
    own = centres.floor()
    nearer = torch.where(centres - own < 0.5, -1, 1)
    cells = (own + nearer * own.new_tensor([[[0, 0]], [[1, 0]], [[0, 1]]])).flatten(0, 1).long()
    inside = ((cells >= 0) & (cells < cells.new_tensor([columns, rows]))).all(1)
    return label.repeat(3)[inside], anchor.repeat(3)[inside], cells[inside]
