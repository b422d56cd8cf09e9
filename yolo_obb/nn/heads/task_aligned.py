"""Task-aligned assignment (TOOD), as Ultralytics' OBB models train with it, over a list of pairs.

Ultralytics builds (batch, most labels, cells) tensors, a gigabyte each with one crowded image. Here the work grows
with the cells that labels cover.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.losses import make_ignore_mask


class Grid(NamedTuple):
    """The cells of all levels, numbered level by level and row by row."""

    shapes: list[tuple[int, int]]
    strides: list[int]

    def points(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return each cell's (cells, 2) column and row, and its (cells, 1) stride."""
        cells = [
            torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) for rows, columns in self.shapes
        ]
        strides = [torch.full((len(level), 1), stride) for level, stride in zip(cells, self.strides, strict=True)]
        return torch.cat(cells).float().to(device), torch.cat(strides).float().to(device)

    def ignore_mask(self, ignored: Targets, batch: int) -> Tensor:
        """Return the (batch * cells, classes) ignore mask of all levels: see `make_ignore_mask`."""
        masks = [
            make_ignore_mask(ignored, stride, (batch, *shape)).flatten(1, 2)
            for shape, stride in zip(self.shapes, self.strides, strict=True)
        ]
        return torch.cat(masks, 1).flatten(0, 1)


def cells_inside(boxes: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Find the cells whose centres lie inside each (N, 5) cx, cy, length, width, radians box.

    Returns the (M,) box index and the (M,) cell index of each pair.
    """
    sides = boxes[:, 2:4].clamp(min=grid.strides[:2][-1])  # so that even a small label contains a cell's centre
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    half_extent = (sides * cos.abs()[:, None] + sides.flip(1) * sin.abs()[:, None]) / 2
    pairs, first_cell = [], 0
    for (rows, columns), stride in zip(grid.shapes, grid.strides, strict=True):
        low = ((boxes[:, :2] - half_extent) / stride - 0.5).ceil().clamp(min=0).long()
        high = ((boxes[:, :2] + half_extent) / stride + 0.5).floor().minimum(boxes.new_tensor([columns, rows])).long()
        spans = (high - low).clamp(min=0)
        label = torch.repeat_interleave(spans.prod(1))
        number = _position_in_group(label)
        column, row = low[label, 0] + number % spans[label, 0], low[label, 1] + number // spans[label, 0]
        x, y = (column + 0.5) * stride - boxes[label, 0], (row + 0.5) * stride - boxes[label, 1]
        local = torch.stack([x * cos[label] + y * sin[label], y * cos[label] - x * sin[label]], 1)
        is_inside = (local.abs() <= sides[label] / 2).all(1)
        pairs.append(torch.stack([label, first_cell + row * columns + column])[:, is_inside])
        first_cell += rows * columns
    label, cell = torch.cat(pairs, 1)
    return label, cell


@torch.no_grad()
def assign(label: Tensor, cell: Tensor, iou: Tensor, alignment: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Choose the `top_k` best aligned cells of each label. The inputs are (M,), one value for each label-cell pair.

    Returns the indices of the chosen pairs, and the target score of each.
    """
    is_chosen = rank_in_group(label, alignment) < top_k
    # A cell that several labels choose goes to the label that it overlaps most.
    group = cell.unique(return_inverse=True)[1]
    claims = torch.zeros_like(group).index_add_(0, group, is_chosen.long())[group]
    is_chosen = torch.where(claims > 1, rank_in_group(cell, iou) == 0, is_chosen)
    chosen = is_chosen.nonzero()[:, 0]
    label, iou, alignment = label[chosen], iou[chosen], alignment[chosen]

    def max_per_label(values: Tensor) -> Tensor:
        group = label.unique(return_inverse=True)[1]
        return torch.zeros_like(values).scatter_reduce_(0, group, values, "amax")[group]

    return chosen, alignment * max_per_label(iou) / (max_per_label(alignment) + 1e-9)


def rank_in_group(groups: Tensor, values: Tensor) -> Tensor:
    """Return each value's rank among the values of its group, from 0 for the largest."""
    order = values.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    return torch.empty_like(order).index_put_((order,), _position_in_group(groups[order]))


def _position_in_group(sorted_groups: Tensor) -> Tensor:
    group_starts = torch.searchsorted(sorted_groups, sorted_groups)
    return torch.arange(len(sorted_groups), device=sorted_groups.device) - group_starts
