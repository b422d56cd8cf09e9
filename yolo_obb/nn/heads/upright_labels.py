"""Learns angles from upright labels, for any head.

An upright label gives an object's extent along two axes. Many rectangles have that extent:

    +-----------+    +--o--------+    +-------o---+
    |           |    |           o    o           |
    |           |    o           |    |           o
    +-----------+    +--------o--+    +---o-------+

The target is the one nearest to the network's own box, so the loss corrects the extent and leaves the angle free.
Training turns each image, and a label's axes turn with it. The network cannot tell where the axes were, so the only
box that has the right extent along all of them is the true one.
"""

import torch
from torch import Tensor

from yolo_obb.nn.heads.base import Head, Targets
from yolo_obb.nn.heads.rectangles import from_corners
from yolo_obb.nn.losses import upright_iou

_CORNER_WEIGHT = 0.02  # of corner distance against skew; just enough to choose among squares, which have no skew
_STEPS = 48  # rectangles tried for each direction of skew
_MAX_SLIDE = 0.9  # of the label's short side; at 1 the rectangle would be a line along the diagonal


@torch.no_grad()
def orient_targets(head: Head, maps: list[Tensor], targets: Targets) -> Targets:
    """Return `targets` with each upright label replaced by an oriented box that has the same extent."""
    chosen = (targets.upright & ~targets.ignored).nonzero()[:, 0]
    if not len(chosen) or not head.predicts_angles:
        return targets
    labels = targets.where(chosen)
    rectangles, degrees = from_corners(_put_long_edge_first(labels.corners))
    centres, sides = rectangles[:, None, :2], rectangles[:, 2:].clamp(min=0.1)
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    axes = torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2)  # rows: along the label, and across it

    corners, scores = _predict_at(head, maps, labels.images, centres[:, 0])
    predicted = _select_best_box((corners - centres[:, None]) @ axes.mT[:, None], scores, sides)
    nearest = _select_nearest(inscribed_rectangles(sides), predicted)
    oriented = _put_long_edge_first(nearest @ axes + centres)
    return targets._replace(corners=targets.corners.index_copy(0, chosen, oriented))


def inscribed_rectangles(sides: Tensor) -> Tensor:
    """Return (N, K, 4, 2) rectangles that fit exactly in upright boxes with (N, 2) long and short sides.

    Each is centred on the origin, and has one corner on each side of its box.
    """
    half_length, half_width = (sides / 2).split(1, 1)
    y = half_width * (2 * torch.linspace(0, _MAX_SLIDE, _STEPS, device=sides.device) - 1)
    # A rectangle's corners are equally far from its centre.
    x = -(y**2 + half_length**2 - half_width**2).clamp(min=0).sqrt()
    top, right = torch.stack([x, -half_width.expand_as(x)], 2), torch.stack([half_length.expand_as(y), y], 2)
    rectangles = torch.stack([top, right, -top, -right], 2)
    return torch.cat([rectangles, (rectangles * sides.new_tensor([-1, 1])).flip(2)], 1)


def _predict_at(head: Head, maps: list[Tensor], images: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N, boxes, 4, 2) corners and (N, boxes) scores of the cells at each point, on all levels."""
    was_training = head.training
    with torch.autocast(maps[0].device.type, maps[0].dtype, enabled=maps[0].dtype != torch.float32):
        levels = head.eval()(maps)  # so that BatchNorm does not count the batch twice
    head.train(was_training)
    corners, scores = [], []
    for number, (level, stride) in enumerate(zip(levels, head.strides, strict=True)):
        rows, columns = level.features.shape[1:3]
        cells = (points / stride).floor().clamp(min=0).minimum(points.new_tensor([columns - 1, rows - 1]))
        column, row = cells.long().unbind(1)
        corners.append(head.decode(number, level.features[images, row, column].float(), cells))
        scores.append(level.scores[images, row, column].float().amax(2))
    return torch.cat(corners, 1), torch.cat(scores, 1)


def _select_best_box(corners: Tensor, scores: Tensor, sides: Tensor) -> Tensor:
    """Return each label's most likely box, centred and scaled to the label, because only its shape is used."""
    low, high = corners.amin(2), corners.amax(2)
    label = torch.cat([torch.zeros_like(sides), sides], 1)[:, None]
    quality = scores * upright_iou(torch.cat([(low + high) / 2, high - low], 2), label)
    best = corners.take_along_dim(quality.argmax(1)[:, None, None, None], 1)[:, 0]
    extent = (best.amax(1) - best.amin(1)).sum(1).clamp(min=0.1)
    return (best - best.mean(1, keepdim=True)) * (sides.sum(1) / extent)[:, None, None]


def _select_nearest(candidates: Tensor, boxes: Tensor) -> Tensor:
    """Return the one of (N, K, 4, 2) candidates that is most like each (N, 4, 2) box."""
    orders = torch.stack([boxes.roll(shift, 1) for shift in range(4)], 1)
    box_sizes = boxes.flatten(1).norm(dim=1, keepdim=True)
    distance = torch.cdist(candidates.flatten(2), orders.flatten(2)).amin(2) / box_sizes
    best = ((_skew(candidates) - _skew(boxes)[:, None]).abs() + _CORNER_WEIGHT * distance).argmin(1)
    return candidates.take_along_dim(best[:, None, None, None], 1)[:, 0]


def _skew(corners: Tensor) -> Tensor:
    """Measure how much more centred (..., 4, 2) corners stretch along one diagonal than the other, from -1 to 1."""
    return 2 * corners.prod(-1).sum(-1) / corners.square().sum((-2, -1)).clamp(min=1e-6)


def _put_long_edge_first(corners: Tensor) -> Tensor:
    sides = from_corners(corners)[0][:, 2:]
    return torch.where((sides[:, 0] >= sides[:, 1])[:, None, None], corners, corners.roll(1, 1))
