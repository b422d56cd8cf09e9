"""Loss functions and masks that any head may use."""

import math

import torch
from torch import Tensor

from yolo_obb.nn.heads.base import Targets
from yolo_obb.utils import distributed

_EPS = 1e-7


def mean_over_ranks(values: Tensor) -> Tensor:
    """Return the mean of a tensor over all the processes of a distributed run."""
    if distributed.world_size() == 1:
        return values
    total = values.detach().clone()
    distributed.process_group().all_reduce(total)
    return total / distributed.world_size()


def loss_normalizer(total: Tensor, minimum: float) -> Tensor:
    """Return the number to divide a summed loss by, given this rank's `total` weight of matches.

    It is averaged over ranks, so that the mean of their losses equals the loss of the whole batch.
    """
    return mean_over_ranks(total.detach()).clamp(min=minimum / distributed.world_size())


def upright_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of (..., 4) cx, cy, width, height boxes. The two shapes are broadcast."""
    (centre_a, size_a), (centre_b, size_b) = first.split(2, -1), second.split(2, -1)
    overlap = ((size_a + size_b) / 2 - (centre_a - centre_b).abs()).minimum(size_a.minimum(size_b)).clamp(min=0)
    intersection, area_a, area_b = (sides[..., 0] * sides[..., 1] for sides in (overlap, size_a, size_b))
    return intersection / (area_a + area_b - intersection + _EPS)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the CIoU of paired upright boxes, each (N, 4) cx, cy, width, height.

    torchvision's takes corners, in which a tiny predicted side rounds to 0. ML-Det's loss is then NaN by step 3.
    """
    (centre_a, size_a), (centre_b, size_b) = first.split(2, 1), second.split(2, 1)
    iou = upright_iou(first, second)
    enclosing = ((size_a + size_b) / 2 + (centre_a - centre_b).abs()).maximum(size_a.maximum(size_b))
    diagonal = enclosing.square().sum(1) + _EPS
    slopes = [torch.atan(size[:, 0] / (size[:, 1] + _EPS)) for size in (size_a, size_b)]
    aspect = 4 / math.pi**2 * (slopes[0] - slopes[1]) ** 2
    trade_off = (aspect / (1 - iou + aspect + _EPS)).detach()
    return iou - (centre_a - centre_b).square().sum(1) / diagonal - trade_off * aspect


def make_ignore_mask(ignored: Targets, stride: int, shape: tuple[int, int, int]) -> Tensor:
    """Return a (batch, rows, columns, classes) mask that is True where a class must not be taught as background.

    An ignored label masks its `possible` classes, in every cell that its upright bounding box touches. Each box's
    corners are marked with +1 or -1, and two cumulative sums then fill all the boxes at once.
    """
    batch, rows, columns = shape
    corners, classes = ignored.corners / stride, ignored.possible.float()
    limit = corners.new_tensor([columns, rows])
    left, top = corners.amin(1).floor().clamp(min=0).minimum(limit).long().T
    right, bottom = corners.amax(1).ceil().clamp(min=0).minimum(limit).long().T
    marks = corners.new_zeros(batch, rows + 1, columns + 1, classes.shape[1])
    for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        marks.index_put_((ignored.images, y, x), sign * classes, accumulate=True)
    return marks.cumsum(1).cumsum(2)[:, :rows, :columns] > 0


def background_weights(class_scores: Tensor, ignore_mask: Tensor) -> Tensor:
    """Return the weight of the objectness loss of unmatched boxes, from (..., classes) scores and ignore mask.

    It is the fraction of a box's class scores that is not ignored. A box that may be an unlabelled object gets 0.
    """
    class_scores = class_scores.detach() + _EPS
    return (class_scores * ~ignore_mask).sum(-1) / class_scores.sum(-1)


def class_targets(logits: Tensor, possible: Tensor) -> tuple[Tensor, Tensor]:
    """Return the targets and the weights of a binary cross-entropy on (N, classes) logits.

    A coarse label has several `possible` classes. The one that scores highest is the target, and the others get no
    loss.
    """
    best = logits.detach().masked_fill(~possible, -torch.inf).argmax(1, keepdim=True)
    one_hot = torch.zeros_like(logits).scatter_(1, best, 1.0)
    return one_hot, one_hot + ~possible


def aligned_iou(boxes: Tensor, labels: Tensor) -> Tensor:
    """Estimate the IoU of paired (N, 5) cx, cy, length, width, radians boxes.

    It is smooth, and exact when the edges are parallel.
    """
    angle_error = boxes[:, 4] - labels[:, 4]
    quarter_turns = (angle_error.detach() / (math.pi / 2)).round()
    sides = torch.where(quarter_turns[:, None] % 2 == 0, boxes[:, 2:4], boxes[:, 2:4].flip(1))
    cos, sin, (x, y) = labels[:, 4].cos(), labels[:, 4].sin(), (boxes[:, :2] - labels[:, :2]).unbind(1)
    distance = torch.stack([x * cos + y * sin, y * cos - x * sin], 1).abs()
    overlap = ((sides + labels[:, 2:4]) / 2 - distance).minimum(sides.minimum(labels[:, 2:4])).clamp(min=0)
    # A small rotation of t radians moves an area of (length² + width²) t / 4 out of the box.
    label_area = labels[:, 2] * labels[:, 3]
    lost = (angle_error - quarter_turns * (math.pi / 2)).abs() * labels[:, 2:4].square().sum(1) / (4 * label_area)
    intersection = overlap[:, 0] * overlap[:, 1] / (1 + lost)
    return intersection / (sides[:, 0] * sides[:, 1] + label_area - intersection)
