"""FastDet's head: one 1x1 convolution scores every cell, and a small perceptron gives the box of a selected one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import linear

from yolo_obb.nn.heads import direct_coder
from yolo_obb.nn.heads.base import Head, Level, Targets
from yolo_obb.nn.heads.direct_coder import CODE_LENGTH
from yolo_obb.nn.heads.rectangles import from_corners, to_corners
from yolo_obb.nn.heads.task_aligned import Grid, cells_inside, rank
from yolo_obb.nn.losses import aligned_iou, class_targets, divisor
from yolo_obb.nn.registry import register

_FIRST_SCORE = 0.01
_CELLS_ACROSS = 4
_CORE, _SMALLEST_CORE = 0.7, 1.5  # the part of a label whose cells may learn it: a share of each side, and in parts
_FALL_OFF = 6


class Matches(NamedTuple):
    """The parts of cells that learn a label."""

    cell: Tensor  # counted through the whole batch
    part: Tensor
    quality: Tensor  # the score to give
    weights: Tensor


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


@register
class DirectOBB(Head):
    """With `split`, each cell is that many parts a side, and each part has its own scores and box."""

    gains = {"box": 2.0, "l1": 0.5, "cls": 1.0}
    is_summed_over_batch = False

    def __init__(
        self, in_channels: list[int], in_stride: list[int], nc: int, hidden: int = 128, split: int = 1
    ) -> None:
        super().__init__(in_stride, nc)
        if split not in (1, 2, 4):
            raise ValueError(f"split must be 1, 2 or 4, not {split!r}")
        self.split, self.parts = split, split**2
        self.scores = nn.ModuleList(nn.Conv2d(channels, self.parts * nc, 1) for channels in in_channels)
        self.boxes = nn.ModuleList(perceptron(channels, hidden, self.parts * CODE_LENGTH) for channels in in_channels)
        for tensor in self.scores.parameters():
            nn.init.normal_(tensor, math.log(_FIRST_SCORE) * (tensor.ndim == 1), 0.01)

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = []
        for layer, feature_map in zip(self.scores, maps, strict=True):
            scores = layer(feature_map).float().sigmoid().permute(0, 2, 3, 1)
            by_part = scores.reshape(*scores.shape[:3], self.parts, layer.out_channels // self.parts)  # type: ignore[operator]
            levels.append(Level(by_part, feature_map.permute(0, 2, 3, 1)))
        return levels

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        parts = cells.new_tensor([(part % self.split, part // self.split) for part in range(self.parts)])
        points = self._in_cells(cells[:, None] * self.split + parts).reshape(-1, 2)
        boxes = direct_coder.decode(self.boxes[level](features).reshape(-1, CODE_LENGTH), points)
        return to_corners(boxes[:, :4] * self.strides[level], boxes[:, 4]).reshape(-1, self.parts, 4, 2)

    def _in_cells(self, places: Tensor) -> Tensor:
        """Columns and rows of parts, as those of the cells that would have the same middles."""
        return (places + 0.5) / self.split - 0.5

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        rectangles, degrees = from_corners(labels.corners)
        truth = torch.cat([rectangles[:, :2], rectangles[:, 2:].clamp(min=1), degrees[:, None].deg2rad()], 1)
        # A label goes to the coarsest level at which its width still spans a few cells.
        levels = torch.bucketize(truth[:, 3].contiguous(), truth.new_tensor(self.strides[1:]) * _CELLS_ACROSS)
        sums = sum(
            self._level_sums(level, feature_map, truth[levels == level], labels.where(levels == level), ignored)
            for level, feature_map in enumerate(maps)
        )
        assert isinstance(sums, Tensor)
        return dict(zip(self.gains, sums[:-1] / divisor(sums[-1], 1), strict=True))

    def _level_sums(self, level: int, feature_map: Tensor, truth: Tensor, labels: Targets, ignored: Targets) -> Tensor:
        """The sum of each loss term over one level, and then that of the matched cells' weights."""
        (batch, _, rows, columns), stride = feature_map.shape, self.strides[level]
        truth = torch.cat([truth[:, :4] / stride, truth[:, 4:]], 1)
        label, places, centredness = _match(truth, labels.images, rows, columns, self.split)
        (column, row), (across, down) = (places // self.split).unbind(1), (places % self.split).unbind(1)
        cell, points = (labels.images[label] * rows + row) * columns + column, self._in_cells(places)
        part = down * self.split + across
        features, layer = feature_map.permute(0, 2, 3, 1).flatten(0, 2).float(), self.scores[level]
        logits = linear(features, layer.weight.flatten(1), layer.bias)  # type: ignore[arg-type,operator]
        logits = logits.unflatten(1, (self.parts, -1))
        codes = self.boxes[level](features.index_select(0, cell)).unflatten(1, (self.parts, CODE_LENGTH))
        codes = codes.take_along_dim(part[:, None, None], 1)[:, 0]
        overlap = aligned_iou(direct_coder.decode(codes, points), truth[label])
        errors = (codes - direct_coder.encode(truth[label], points)).abs().sum(1)

        weights = centredness * labels.weights[label]
        # The score to give is the box's own quality, so that NMS keeps the best.
        matches = Matches(cell, part, overlap.detach() * centredness, weights)
        hidden = Grid([(rows, columns)], [stride]).hidden(ignored, batch)
        scores = self._score_sums(level, features, logits, hidden, matches, labels.where(label))
        return torch.stack([((1 - overlap) * weights).sum(), (errors * weights).sum(), *scores, weights.sum()])

    def _score_sums(
        self, level: int, features: Tensor, logits: Tensor, hidden: Tensor, matches: Matches, labels: Targets
    ) -> list[Tensor]:
        """The loss terms after the box's. `logits` is (cells, parts, scores), and `labels` has a row for each match."""
        place = matches.cell, matches.part
        classes, class_weights = class_targets(logits[place], labels.possible)
        wanted = torch.zeros_like(logits).index_put_(place, classes * matches.quality[:, None])
        judged = (~hidden).float()[:, None].repeat(1, self.parts, 1)
        judged[place] = class_weights * labels.weights[:, None]
        return [cross_entropy(logits, wanted, judged, reduction="sum")]


def _match(truth: Tensor, images: Tensor, rows: int, columns: int, split: int) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of cells nearest the middle of each label, which is given in cells.

    Returns each match's label, its column and row among the parts, and its centredness, up to 1.
    """
    truth, rows, columns = torch.cat([truth[:, :4] * split, truth[:, 4:]], 1), rows * split, columns * split
    cores = torch.cat([truth[:, :2], (truth[:, 2:4] * _CORE).clamp(min=_SMALLEST_CORE), truth[:, 4:]], 1)
    label, place = cells_inside(cores, Grid([(rows, columns)], [1]))
    points, part = torch.stack([place % columns, place // columns], 1), images[label] * rows * columns + place
    (x, y), boxes = (points + 0.5 - truth[label, :2]).unbind(1), truth[label]
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    nearness = -(torch.stack([x * cos + y * sin, y * cos - x * sin], 1) / boxes[:, 2:4].clamp(min=2)).square().sum(1)
    most = 8 * (1 + split**2)  # 16 whole cells, or 40 quarters
    chosen = ((rank(part, nearness) == 0) & (rank(label, nearness) < most)).nonzero()[:, 0]
    label, centredness = label[chosen], torch.exp(_FALL_OFF * nearness[chosen])
    best = truth.new_zeros(len(truth)).scatter_reduce_(0, label, centredness, "amax")
    return label, points[chosen], centredness / best[label]
