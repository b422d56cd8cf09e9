"""ML-Det's head: YOLOv5's anchors, with the angle classified into circular smooth labels (CSL)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.nn.heads import csl_coder as coder
from yolo_obb.nn.heads.anchors import ANCHORS, MAX_SIDE_RATIO, AnchoredHead, Outputs, side_ratios, split_anchors
from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.heads.rectangles import from_corners, to_corners
from yolo_obb.nn.losses import class_targets, complete_iou, loss_normalizer
from yolo_obb.nn.registry import register

_OBJECTNESS_BY_STRIDE = {8: 4.0, 16: 1.0, 32: 0.4}
_REFERENCE_SIDE = 640  # the gains and the starting biases were set for this input
_REFERENCE_CLASSES = 80
_SQUARE_ASPECT = 1.15  # A label with a smaller aspect ratio counts as a square.
_PRIOR_OBJECTS, _PRIOR_CLASS_SCORE = 8, 0.6  # YOLOv5's: objects in an image, and the sum of a box's class scores


class AngleOutputs(Outputs):
    """One level's outputs, with the angle's classes. Each bias starts at the prior probability of its target."""

    def __init__(self, channels: int, stride: int, nc: int) -> None:
        super().__init__(channels, nc, 4)
        self.angles = nn.Linear(channels, ANCHORS * coder.BINS)
        window_area = coder.SIGMA * math.sqrt(2 * math.pi)
        self.objectness.bias.data += math.log(_PRIOR_OBJECTS / (_REFERENCE_SIDE / stride) ** 2)
        self.classes.bias.data += math.log(_PRIOR_CLASS_SCORE / max(nc - 1, 1))
        self.angles.bias.data += math.log(window_area / (coder.BINS - window_area))
        self.init_angle_weights(period=180)

    def init_angle_weights(self, period: int) -> None:
        """Initialise the angle's weights as one wave over the bins, which repeats every `period` degrees.

        With independent random rows, the gradients of the bins cancel, and the angle is not learned for thousands of
        steps.
        """
        phases, channels = torch.arange(coder.BINS) * (2 * math.pi / period), self.angles.in_features
        wave = torch.stack([phases.cos(), phases.sin()], 1) @ torch.randn(2, channels) * (2 / math.sqrt(channels))
        self.angles.weight.data = wave.repeat(ANCHORS, 1)


@register
class CSLHead(AnchoredHead):
    """Predicts offsets from anchors, which are lengths and widths, and classifies the angle to the nearest degree."""

    gains = {"box": 0.05, "obj": 1.0, "cls": 0.5, "angle": 0.5}
    levels: Sequence[AngleOutputs]

    def __init__(self, in_channels: list[int], in_stride: list[int], nc: int, anchors: list | None = None) -> None:
        levels = [AngleOutputs(channels, stride, nc) for channels, stride in zip(in_channels, in_stride, strict=True)]
        super().__init__(levels, in_stride, nc, anchors)

    def label_sizes(self, corners: Array) -> Array:
        return to_rectangles(corners)[:, 2:4]

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        outputs = self.levels[level]
        offsets, angles = split_anchors(outputs.offsets(features)), split_anchors(outputs.angles(features))
        boxes = coder.decode_boxes(offsets, cells[:, None], self.anchors[level], self.strides[level])
        return to_corners(boxes, coder.decode_angles(angles) * (math.pi / 180))

    def adapt(self, corners: Array) -> str | None:
        lengths, widths = self.label_sizes(corners).T
        if not self.anchors_chosen and np.mean(lengths < _SQUARE_ASPECT * widths) > 0.5:
            for outputs in self.levels:  # Squares look the same after a quarter turn.
                outputs.init_angle_weights(period=90)
        return super().adapt(corners)

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        by_level = [self._level_loss(level, feature_map, labels, ignored) for level, feature_map in enumerate(maps)]
        return {name: torch.stack([terms[name] for terms in by_level]).sum() for name in self.gains}

    def _level_loss(self, level: int, feature_map: Tensor, labels: Targets, ignored: Targets) -> dict[str, Tensor]:
        features, outputs, stride = feature_map.permute(0, 2, 3, 1).float(), self.levels[level], self.strides[level]
        rows, columns = features.shape[1:3]
        boxes, degrees = from_corners(labels.corners)
        label, anchor, cells = match(boxes, self.anchors[level], stride, rows, columns)
        cell = (labels.images[label] * rows + cells[:, 1]) * columns + cells[:, 0]
        matched = features.flatten(0, 2).index_select(0, cell)
        match_weights = labels.weights[label] / loss_normalizer(labels.weights[label].sum(), 1e-6)

        def logits(layer: nn.Linear) -> Tensor:
            return split_anchors(layer(matched))[torch.arange(len(anchor), device=anchor.device), anchor]

        def mean_cross_entropy(values: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
            return (cross_entropy(values, target, weights, reduction="none").mean(1) * match_weights).sum()

        predicted = coder.decode_boxes(logits(outputs.offsets), cells, self.anchors[level][anchor], stride)
        iou = complete_iou(predicted, boxes[label])

        objectness = outputs.objectness(features)
        slot = cell * ANCHORS + anchor
        target_scores = objectness.new_zeros(objectness.numel()).scatter_reduce_(0, slot, iou.detach(), "amax")
        score_weights = self.background_weights(level, features, ignored).index_fill_(0, slot, 1)
        level_gain = _OBJECTNESS_BY_STRIDE.get(stride, (16 / stride) ** 2)
        balance = level_gain * rows * columns * (stride / _REFERENCE_SIDE) ** 2

        class_logits = logits(outputs.classes)
        classes = mean_cross_entropy(class_logits, *class_targets(class_logits, labels.possible[label]))
        return {
            "box": ((1 - iou) * match_weights).sum(),
            "obj": cross_entropy(objectness.flatten(), target_scores, score_weights) * balance,
            "cls": classes * (self.nc / _REFERENCE_CLASSES if self.nc > 1 else 0),
            "angle": mean_cross_entropy(logits(outputs.angles), coder.encode_angles(degrees)[label]),
        }


def match(boxes: Tensor, anchors: Tensor, stride: int, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Match (N, 4) labels to the anchors of a similar size, in the centre's cell and its nearer neighbour on each axis.

    Returns the label (M,), the anchor (M,) and the cell (M, 2), as column and row, of each match.
    """
    label, anchor = (side_ratios(boxes[:, 2:], anchors) < MAX_SIDE_RATIO).nonzero().unbind(1)
    centres = boxes[label, :2] / stride
    centre_cells = centres.floor()
    nearer = torch.where(centres - centre_cells < 0.5, -1, 1)
    cells = (centre_cells + nearer * centre_cells.new_tensor([[[0, 0]], [[1, 0]], [[0, 1]]])).flatten(0, 1).long()
    inside = ((cells >= 0) & (cells < cells.new_tensor([columns, rows]))).all(1)
    return label.repeat(3)[inside], anchor.repeat(3)[inside], cells[inside]
