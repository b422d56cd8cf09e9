"""Loss pieces that any head may use."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from yolo_obb.utils import distributed

if TYPE_CHECKING:  # the heads import this module
    from yolo_obb.nn.heads.base import Targets

_TINY = 1e-7


def mean_over_ranks(values: Tensor) -> Tensor:
    if distributed.world_size() == 1:
        return values
    total = values.detach().clone()
    distributed.process_group().all_reduce(total)
    return total / distributed.world_size()


def divisor(total: Tensor, least: float) -> Tensor:
    """What turns a sum over matches into a mean. With several ranks, the mean of their losses is then the batch's."""
    return mean_over_ranks(total.detach()).clamp(min=least / distributed.world_size())


def upright_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of (..., 4) cx, cy, width, height boxes, which broadcast."""
    (centre_a, size_a), (centre_b, size_b) = first.split(2, -1), second.split(2, -1)
    common = ((size_a + size_b) / 2 - (centre_a - centre_b).abs()).minimum(size_a.minimum(size_b)).clamp(min=0)
    shared, area_a, area_b = (sides[..., 0] * sides[..., 1] for sides in (common, size_a, size_b))
    return shared / (area_a + area_b - shared + _TINY)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU of paired upright boxes, each (N, 4) cx, cy, width, height."""
    from torchvision.ops import box_convert, complete_box_iou_loss  # slow to import, and only training needs it

    return 1 - complete_box_iou_loss(box_convert(first, "cxcywh", "xyxy"), box_convert(second, "cxcywh", "xyxy"))


def hidden_classes(ignored: "Targets", stride: int, shape: tuple[int, int, int]) -> Tensor:
    """A (batch, rows, columns, classes) mask of what ignored labels may hide, in the cells that their hulls touch."""
    batch, rows, columns = shape
    corners, classes = ignored.corners / stride, ignored.possible.float()
    limit = corners.new_tensor([columns, rows])
    left, top = corners.amin(1).floor().clamp(min=0).minimum(limit).long().T
    right, bottom = corners.amax(1).ceil().clamp(min=0).minimum(limit).long().T
    # Marks at each hull's corners, summed along both axes, cost the same for any number of boxes.
    marks = corners.new_zeros(batch, rows + 1, columns + 1, classes.shape[1])
    for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        marks.index_put_((ignored.images, y, x), sign * classes, accumulate=True)
    return marks.cumsum(1).cumsum(2)[:, :rows, :columns] > 0


def background_weights(class_scores: Tensor, hidden: Tensor) -> Tensor:
    """How far an unmatched box's objectness is a mistake: not at all if its class may be there without a label."""
    class_scores = class_scores.detach() + _TINY
    return (class_scores * ~hidden).sum(-1) / class_scores.sum(-1)


def class_targets(logits: Tensor, possible: Tensor) -> tuple[Tensor, Tensor]:
    """For (N, classes) logits with a sigmoid each, the targets and their weights.

    Of a coarse label's classes, the one that scores highest is taught, and the others are left alone.
    """
    best = logits.detach().masked_fill(~possible, -torch.inf).argmax(1, keepdim=True)
    wanted = torch.zeros_like(logits).scatter_(1, best, 1.0)
    return wanted, wanted + ~possible


def aligned_iou(boxes: Tensor, labels: Tensor) -> Tensor:
    """A smooth estimate of the IoU of paired (N, 5) cx, cy, sides and radians: exact when their edges are parallel."""
    turn = boxes[:, 4] - labels[:, 4]
    quarters = (turn.detach() / (math.pi / 2)).round()
    sides = torch.where(quarters[:, None] % 2 == 0, boxes[:, 2:4], boxes[:, 2:4].flip(1))
    cos, sin, (x, y) = labels[:, 4].cos(), labels[:, 4].sin(), (boxes[:, :2] - labels[:, :2]).unbind(1)
    apart = torch.stack([x * cos + y * sin, y * cos - x * sin], 1).abs()
    common = ((sides + labels[:, 2:4]) / 2 - apart).minimum(sides.minimum(labels[:, 2:4])).clamp(min=0)
    # A turn of t radians moves (length² + width²) t / 4 of a box's area out of its old place, while t is small.
    label_area = labels[:, 2] * labels[:, 3]
    lost = (turn - quarters * (math.pi / 2)).abs() * labels[:, 2:4].square().sum(1) / (4 * label_area)
    shared = common[:, 0] * common[:, 1] / (1 + lost)
    return shared / (sides[:, 0] * sides[:, 1] + label_area - shared)
