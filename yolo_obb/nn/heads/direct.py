"""FastDet's heads. One 1x1 convolution scores every cell, and a small MLP gives the box of a selected cell."""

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
from yolo_obb.nn.heads.task_aligned import Grid, cells_inside, rank_in_group
from yolo_obb.nn.losses import aligned_iou, background_weights, class_targets, loss_normalizer
from yolo_obb.nn.registry import register

_PRIOR_SCORE, _INIT_STD = 0.01, 0.01  # every cell's first score, and the spread of the first weights
_MIN_CELLS_ACROSS = 4  # A label goes to the coarsest level at which its width spans this many cells.
_CORE_FRACTION, _MIN_CORE_SUBCELLS = 0.7, 1.5  # the sides of a label's core, in which subcells may match it
_CENTERNESS_FALL_OFF = 6  # how fast a match's weight falls with its squared distance from the label's centre
_LABEL_SMOOTHING = 0.03  # Vans and cars are often confused in the labels themselves.
_MIN_LOGIT = -4.0  # A cell below this (a score of 0.02) has too little loss to be worth classifying.


class Matches(NamedTuple):
    """The subcells that are matched to a label. Each column is (M,)."""

    cell: Tensor  # the index among the cells of the whole batch
    subcell: Tensor
    quality: Tensor  # the target score
    weights: Tensor


def make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


@register
class DirectOBB(Head):
    """Predicts a score for each class, and a box as coded in `direct_coder`.

    Each cell is divided into `split` by `split` subcells. There are `parts` of them, and each has its own scores and
    box.
    """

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
        self.boxes = nn.ModuleList(make_mlp(channels, hidden, self.parts * CODE_LENGTH) for channels in in_channels)
        for tensor in self.scores.parameters():
            nn.init.normal_(tensor, math.log(_PRIOR_SCORE) * (tensor.ndim == 1), _INIT_STD)

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = []
        for layer, feature_map in zip(self.scores, maps, strict=True):
            scores = layer(feature_map).float().sigmoid().permute(0, 2, 3, 1)
            by_subcell = scores.reshape(*scores.shape[:3], self.parts, layer.out_channels // self.parts)  # type: ignore[operator]
            levels.append(Level(by_subcell, feature_map.permute(0, 2, 3, 1)))
        return levels

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        offsets = cells.new_tensor([(subcell % self.split, subcell // self.split) for subcell in range(self.parts)])
        points = self._to_cell_units(cells[:, None] * self.split + offsets).reshape(-1, 2)
        boxes = direct_coder.decode(self.boxes[level](features).reshape(-1, CODE_LENGTH), points)
        return to_corners(boxes[:, :4] * self.strides[level], boxes[:, 4]).reshape(-1, self.parts, 4, 2)

    def _to_cell_units(self, positions: Tensor) -> Tensor:
        """Convert the columns and rows of subcells to those of cells with the same centres."""
        return (positions + 0.5) / self.split - 0.5

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        rectangles, degrees = from_corners(labels.corners)
        gt_boxes = torch.cat([rectangles[:, :2], rectangles[:, 2:].clamp(min=1), degrees[:, None].deg2rad()], 1)
        levels = torch.bucketize(gt_boxes[:, 3].contiguous(), gt_boxes.new_tensor(self.strides[1:]) * _MIN_CELLS_ACROSS)
        sums = sum(
            self._level_sums(level, feature_map, gt_boxes[levels == level], labels.where(levels == level), ignored)
            for level, feature_map in enumerate(maps)
        )
        assert isinstance(sums, Tensor)
        return dict(zip(self.gains, sums[:-1] / loss_normalizer(sums[-1], 1), strict=True))

    def _level_sums(
        self, level: int, feature_map: Tensor, gt_boxes: Tensor, labels: Targets, ignored: Targets
    ) -> Tensor:
        """Return the sum of each loss term over one level, followed by the sum of the matches' weights."""
        (batch, _, rows, columns), stride = feature_map.shape, self.strides[level]
        gt_boxes = torch.cat([gt_boxes[:, :4] / stride, gt_boxes[:, 4:]], 1)
        label, positions, centerness = _match(gt_boxes, labels.images, rows, columns, self.split)
        (column, row), (across, down) = (positions // self.split).unbind(1), (positions % self.split).unbind(1)
        cell, points = (labels.images[label] * rows + row) * columns + column, self._to_cell_units(positions)
        subcell = down * self.split + across
        features, layer = feature_map.permute(0, 2, 3, 1).flatten(0, 2).float(), self.scores[level]
        logits = linear(features, layer.weight.flatten(1), layer.bias)  # type: ignore[arg-type,operator]
        logits = logits.unflatten(1, (self.parts, -1))
        codes = self.boxes[level](features.index_select(0, cell)).unflatten(1, (self.parts, CODE_LENGTH))
        codes = codes.take_along_dim(subcell[:, None, None], 1)[:, 0]
        iou = aligned_iou(direct_coder.decode(codes, points), gt_boxes[label])
        errors = (codes - direct_coder.encode(gt_boxes[label], points)).abs().sum(1)

        weights = centerness * labels.weights[label]
        # The target score is the box's quality, so that NMS keeps the best box.
        matches = Matches(cell, subcell, iou.detach() * centerness, weights)
        ignore_mask = Grid([(rows, columns)], [stride]).ignore_mask(ignored, batch)
        scores = self._score_sums(level, features, logits, ignore_mask, matches, labels.where(label))
        return torch.stack([((1 - iou) * weights).sum(), (errors * weights).sum(), *scores, weights.sum()])

    def _score_sums(
        self, level: int, features: Tensor, logits: Tensor, ignore_mask: Tensor, matches: Matches, labels: Targets
    ) -> list[Tensor]:
        """Return the sums of the score terms.

        `logits` is (cells, subcells, scores); `labels` has a row for each match.
        """
        index = matches.cell, matches.subcell
        classes, class_weights = class_targets(logits[index], labels.possible)
        target_scores = torch.zeros_like(logits).index_put_(index, classes * matches.quality[:, None])
        score_weights = (~ignore_mask).float()[:, None].repeat(1, self.parts, 1)
        score_weights[index] = class_weights * labels.weights[:, None]
        return [cross_entropy(logits, target_scores, score_weights, reduction="sum")]


def _match(gt_boxes: Tensor, images: Tensor, rows: int, columns: int, split: int) -> tuple[Tensor, Tensor, Tensor]:
    """Match each of (N, 5) labels, given in cells, to the subcells nearest to its centre.

    Returns each match's label, its (M, 2) column and row in subcells, and its centerness, which is 1 for a label's best
    match.
    """
    gt_boxes, rows, columns = torch.cat([gt_boxes[:, :4] * split, gt_boxes[:, 4:]], 1), rows * split, columns * split
    core_sides = (gt_boxes[:, 2:4] * _CORE_FRACTION).clamp(min=_MIN_CORE_SUBCELLS)
    cores = torch.cat([gt_boxes[:, :2], core_sides, gt_boxes[:, 4:]], 1)
    label, index = cells_inside(cores, Grid([(rows, columns)], [1]))
    points, subcell = torch.stack([index % columns, index // columns], 1), images[label] * rows * columns + index
    (x, y), boxes = (points + 0.5 - gt_boxes[label, :2]).unbind(1), gt_boxes[label]
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    nearness = -(torch.stack([x * cos + y * sin, y * cos - x * sin], 1) / boxes[:, 2:4].clamp(min=2)).square().sum(1)
    top_k = 8 * (1 + split**2)  # 16 whole cells, or 40 quarters
    chosen = ((rank_in_group(subcell, nearness) == 0) & (rank_in_group(label, nearness) < top_k)).nonzero()[:, 0]
    label, centerness = label[chosen], torch.exp(_CENTERNESS_FALL_OFF * nearness[chosen])
    best = gt_boxes.new_zeros(len(gt_boxes)).scatter_reduce_(0, label, centerness, "amax")
    return label, points[chosen], centerness / best[label]


@register
class DirectSoftmaxOBB(DirectOBB):
    """A head for classes that look alike: it finds an object first, and then classifies it.

    Each subcell has one objectness score. An MLP with a softmax divides it among the classes, for selected cells only.
    """

    gains = {"box": 2.0, "l1": 0.5, "obj": 0.7, "cls": 1.0}
    has_exclusive_classes = True

    def __init__(
        self, in_channels: list[int], in_stride: list[int], nc: int, hidden: int = 128, split: int = 1
    ) -> None:
        super().__init__(in_channels, in_stride, 1, hidden, split)
        self.nc = nc
        self.classes = nn.ModuleList(make_mlp(channels, hidden, self.parts * nc) for channels in in_channels)

    def class_scores(self, level: int, features: Tensor, scores: Tensor) -> Tensor:
        return scores * self.classes[level](features).reshape(-1, self.parts, self.nc).softmax(2)

    def _score_sums(
        self, level: int, features: Tensor, logits: Tensor, ignore_mask: Tensor, matches: Matches, labels: Targets
    ) -> list[Tensor]:
        cell, subcell = matches.cell, matches.subcell
        score_weights = (~ignore_mask.all(1, keepdim=True)).float().repeat(1, self.parts)
        with torch.no_grad():
            partly_ignored = (ignore_mask.any(1) & (logits.flatten(1).amax(1) > _MIN_LOGIT)).nonzero()[:, 0]
            probabilities = self.class_scores(level, features[partly_ignored], logits.new_ones(()))
            score_weights[partly_ignored] = background_weights(probabilities, ignore_mask[partly_ignored, None])
        score_weights[cell, subcell] = labels.weights
        target_scores = torch.zeros_like(score_weights).index_put_((cell, subcell), matches.quality)
        objectness = cross_entropy(logits[..., 0], target_scores, score_weights, reduction="sum")

        class_logits = self.classes[level](features.index_select(0, cell)).unflatten(1, (self.parts, self.nc))
        log_probs = class_logits.take_along_dim(subcell[:, None, None], 1)[:, 0].log_softmax(1)
        # A coarse label asks only that its classes have all the probability between them.
        log_likelihood = log_probs.masked_fill(~labels.possible, -torch.inf).logsumexp(1)
        smoothing = _LABEL_SMOOTHING * (labels.possible.sum(1) == 1)
        classes = -torch.lerp(log_likelihood, log_probs.mean(1), smoothing)
        return [objectness, (classes * matches.weights).sum()]
