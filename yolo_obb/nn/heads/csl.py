"""ML-Det's head: YOLOv5's anchors, with the angle classified into circular smooth labels (CSL)."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import conv2d

from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.nn.heads import csl_coder as coder
from yolo_obb.nn.heads.anchors import REACH, coverage, fit_anchors, mismatch
from yolo_obb.nn.heads.base import Head, Level, Targets
from yolo_obb.nn.losses import complete_iou, covered_cells
from yolo_obb.nn.registry import register
from yolo_obb.structures import Array

ANCHORS = 3  # a cell
_OBJECTNESS_BY_STRIDE = {8: 4.0, 16: 1.0, 32: 0.4}
_REFERENCE_SIDE = 640  # the gains and the starting biases were set for this input
_REFERENCE_CLASSES = 80
_SQUARE = 1.15  # length over width


class Outputs(nn.Module):
    """One level's 1x1 output convolution, in four parts, so that boxes and angles run on chosen cells alone."""

    def __init__(self, channels: int, stride: int, nc: int) -> None:
        super().__init__()
        self.objectness = nn.Linear(channels, ANCHORS)
        self.classes = nn.Linear(channels, ANCHORS * nc)
        self.offsets = nn.Linear(channels, ANCHORS * 4)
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
class CSLHead(Head):
    """`anchors` gives three (length, width) pairs a level, in pixels. Without it they are fitted to the labels."""

    gains: ClassVar = {"box": 0.05, "obj": 1.0, "cls": 0.5, "angle": 0.5}
    anchors: Tensor
    anchors_chosen: Tensor

    def __init__(self, in_channels: list[int], in_stride: list[int], nc: int, anchors: list | None = None) -> None:
        super().__init__(in_stride, nc)
        self.levels = nn.ModuleList(Outputs(*level, nc) for level in zip(in_channels, in_stride, strict=True))
        unfitted = [[(side * stride, side * stride / 2) for side in (2, 3, 4)] for stride in in_stride]
        sizes = torch.tensor(anchors or unfitted, dtype=torch.float32).view(len(in_stride), ANCHORS, 2)
        if not (sizes > 0).all():
            raise ValueError("anchor sides must be above 0")
        self.register_buffer("anchors", sizes)
        self.register_buffer("anchors_chosen", torch.tensor(bool(anchors)))

    def outputs(self, level: int) -> Outputs:
        outputs = self.levels[level]
        assert isinstance(outputs, Outputs)
        return outputs

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = []
        for level, planes in enumerate(maps):
            outputs = self.outputs(level)
            # As one convolution: a second reader of the permuted features would cost OpenVINO two copies of them.
            weight = torch.cat([outputs.objectness.weight, outputs.classes.weight])[..., None, None]
            logits = conv2d(planes, weight, torch.cat([outputs.objectness.bias, outputs.classes.bias]))
            objectness, classes = logits.permute(0, 2, 3, 1).float().sigmoid().split([ANCHORS, ANCHORS * self.nc], -1)
            # A lone class is never trained.
            scores = objectness[..., None] * _by_anchor(classes) if self.nc > 1 else objectness[..., None]
            levels.append(Level(scores, planes.permute(0, 2, 3, 1)))
        return levels

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        outputs = self.outputs(level)
        offsets = outputs.offsets(features).view(-1, ANCHORS, 4)
        boxes = coder.decode_boxes(offsets, cells[:, None], self.anchors[level], self.strides[level])
        return coder.to_corners(boxes, coder.decode_angles(outputs.angles(features).view(-1, ANCHORS, coder.BINS)))

    def adapt(self, corners: Array) -> str | None:
        sizes = torch.from_numpy(to_rectangles(corners)[:, 2:4]).clamp(min=2)
        is_mostly_square = (sizes[:, 0] / sizes[:, 1]).median() < _SQUARE
        if is_mostly_square and not self.anchors_chosen:  # such boxes look the same after a quarter turn
            for level in range(len(self.levels)):
                self.outputs(level).start_angles(period=90)
        if self.anchors_chosen and coverage(sizes, self.anchors.flatten(0, 1)) > 0.98:
            return None
        fitted = fit_anchors(sizes, self.anchors.numel() // 2)
        self.anchors[torch.tensor(self.strides).argsort()] = fitted.view_as(self.anchors)
        self.anchors_chosen.fill_(True)
        listed = " ".join(f"{length:.0f}x{width:.0f}" for length, width in fitted.tolist())
        return f"Anchors fitted to the labels, covering {coverage(sizes, fitted):.1%}: {listed}"

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        by_level = [self._level_loss(level, planes, labels, ignored) for level, planes in enumerate(maps)]
        return {name: torch.stack([terms[name] for terms in by_level]).sum() for name in self.gains}

    def _level_loss(self, level: int, planes: Tensor, labels: Targets, ignored: Targets) -> dict[str, Tensor]:
        features, outputs, stride = planes.permute(0, 2, 3, 1).float(), self.outputs(level), self.strides[level]
        batch, rows, columns, _ = features.shape
        boxes, degrees = coder.encode_boxes(labels.corners)
        label, anchor, cells = match(boxes, self.anchors[level], stride, rows, columns)
        cell = (labels.images[label] * rows + cells[:, 1]) * columns + cells[:, 0]
        matched = features.flatten(0, 2).index_select(0, cell)
        shares = labels.weights[label] / labels.weights[label].sum().clamp(min=1e-6)

        def logits(layer: nn.Linear) -> Tensor:
            return _by_anchor(layer(matched))[torch.arange(len(anchor), device=anchor.device), anchor]

        def mean_cross_entropy(layer: nn.Linear, wanted: Tensor) -> Tensor:
            return (cross_entropy(logits(layer), wanted, reduction="none").mean(1) * shares).sum()

        predicted = coder.decode_boxes(logits(outputs.offsets), cells, self.anchors[level][anchor], stride)
        fit = complete_iou(predicted, boxes[label])

        objectness = outputs.objectness(features)
        slot = cell * ANCHORS + anchor
        wanted = objectness.new_zeros(objectness.numel()).scatter_reduce_(0, slot, fit.detach(), "amax")
        unjudged = covered_cells(ignored.images, ignored.corners / stride, (batch, rows, columns))
        judged = (~unjudged).flatten().repeat_interleave(ANCHORS).float().index_fill_(0, slot, 1)
        balance = (
            _OBJECTNESS_BY_STRIDE.get(stride, (16 / stride) ** 2) * rows * columns * (stride / _REFERENCE_SIDE) ** 2
        )

        one_hot = torch.eye(self.nc, device=planes.device)[labels.classes[label]]
        return {
            "box": ((1 - fit) * shares).sum(),
            "obj": cross_entropy(objectness.flatten(), wanted, judged) * balance,
            "cls": mean_cross_entropy(outputs.classes, one_hot) * (self.nc / _REFERENCE_CLASSES if self.nc > 1 else 0),
            "angle": mean_cross_entropy(outputs.angles, coder.encode_angles(degrees)[label]),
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


def _by_anchor(values: Tensor) -> Tensor:
    return values.reshape(*values.shape[:-1], ANCHORS, values.shape[-1] // ANCHORS)
