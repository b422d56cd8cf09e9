"""Task-aligned assignment (TOOD), as Ultralytics' OBB models train with it, over a list of pairs.

Ultralytics builds (batch, most labels, cells) tensors, a gigabyte each with one crowded image. Here the work grows
with the cells that labels cover.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.losses import hidden_classes


class Grid(NamedTuple):
    """The cells of all levels, numbered level by level and row by row."""

    shapes: list[tuple[int, int]]
    strides: list[int]

    def points(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each cell's (cells, 2) column and row, and its (cells, 1) stride."""
        cells = [
            torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) for rows, columns in self.shapes
        ]
        strides = [torch.full((len(level), 1), stride) for level, stride in zip(cells, self.strides, strict=True)]
        return torch.cat(cells).float().to(device), torch.cat(strides).float().to(device)

    def hidden(self, ignored: Targets, batch: int) -> Tensor:
        """A (cells of the whole batch, classes) mask of what the ignored labels may hide."""
        hidden = [
            hidden_classes(ignored, stride, (batch, *shape)).flatten(1, 2)
            for shape, stride in zip(self.shapes, self.strides, strict=True)
        ]
        return torch.cat(hidden, 1).flatten(0, 1)


def cells_inside(boxes: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Each pair of a label, (N, 5) with its angle in radians, and a cell whose middle it holds."""
    sides = boxes[:, 2:4].clamp(min=grid.strides[:2][-1])  # so that a small label has some
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    reach = (sides * cos.abs()[:, None] + sides.flip(1) * sin.abs()[:, None]) / 2
    pairs, first_cell = [], 0
    for (rows, columns), stride in zip(grid.shapes, grid.strides, strict=True):
        low = ((boxes[:, :2] - reach) / stride - 0.5).ceil().clamp(min=0).long()
        high = ((boxes[:, :2] + reach) / stride + 0.5).floor().minimum(boxes.new_tensor([columns, rows])).long()
        spans = (high - low).clamp(min=0)
        label = torch.repeat_interleave(spans.prod(1))
        number = _rank_in_group(label)
        column, row = low[label, 0] + number % spans[label, 0], low[label, 1] + number // spans[label, 0]
        x, y = (column + 0.5) * stride - boxes[label, 0], (row + 0.5) * stride - boxes[label, 1]
        local = torch.stack([x * cos[label] + y * sin[label], y * cos[label] - x * sin[label]], 1)
        pairs.append(
            torch.stack([label, first_cell + row * columns + column])[:, (local.abs() <= sides[label] / 2).all(1)]
        )
        first_cell += rows * columns
    label, cell = torch.cat(pairs, 1)
    return label, cell


@torch.no_grad()
def assign(label: Tensor, cell: Tensor, overlap: Tensor, fit: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """From pairs, each label's `most` that fit best: their positions, and the score that each should give."""
    is_chosen = rank(label, fit) < most
    # A cell that several labels choose goes to the label that it overlaps most.
    place = cell.unique(return_inverse=True)[1]
    claims = torch.zeros_like(place).index_add_(0, place, is_chosen.long())[place]
    is_chosen = torch.where(claims > 1, rank(cell, overlap) == 0, is_chosen)
    chosen = is_chosen.nonzero()[:, 0]
    label, overlap, fit = label[chosen], overlap[chosen], fit[chosen]

    def best_of_label(values: Tensor) -> Tensor:
        place = label.unique(return_inverse=True)[1]
        return torch.zeros_like(values).scatter_reduce_(0, place, values, "amax")[place]

    return chosen, fit * best_of_label(overlap) / (best_of_label(fit) + 1e-9)


def rank(groups: Tensor, values: Tensor) -> Tensor:
    """Each value's place in its group, from 0 for the largest."""
    order = values.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    return torch.empty_like(order).index_put_((order,), _rank_in_group(groups[order]))


def _rank_in_group(sorted_groups: Tensor) -> Tensor:
    return torch.arange(len(sorted_groups), device=sorted_groups.device) - torch.searchsorted(
        sorted_groups, sorted_groups
    )
