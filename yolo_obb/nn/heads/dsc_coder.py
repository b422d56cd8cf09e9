"""LO-Det's box coding: the upright bounding box (the hull), and four vertices that slide along its sides.

        a1 w
      +------p1----------+
      |                  | a2 h
      p4                 p2
 a4 h |                  |
      +----------p3------+
                    a3 w

An upright box has every slide at 0. The diagonal ratios are b1 = h / |p1 p3| and b2 = w / |p2 p4|.
"""

from typing import NamedTuple

import torch
from torch import Tensor

UPRIGHT_RATIO = 0.8  # a box that fills more of its hull is taken to be the hull
_MAX_LOG_SCALE = 6.0  # limits the log of a side over its anchor's, so that exp() stays finite
_TIE_BREAK = 1e-4  # tilts the search for extreme vertices, so that an upright box has one encoding


class Encoded(NamedTuple):
    hulls: Tensor  # (N, 4) cx, cy, width, height
    slides: Tensor  # (N, 4)
    ratios: Tensor  # (N,) the box's area over its hull's


def encode(corners: Tensor) -> Encoded:
    """Encode (N, 4, 2) rectangles as hulls, slides and area ratios."""
    low, high = corners.amin(1), corners.amax(1)
    local, size = corners - low[:, None], (high - low).clamp(min=0.01)
    directions = corners.new_tensor([[-_TIE_BREAK, -1], [1, -_TIE_BREAK], [_TIE_BREAK, 1], [-1, _TIE_BREAK]])
    extreme = (directions @ local.mT).argmax(2)
    top, right, bottom, left = (local.gather(1, extreme[..., None].expand(-1, -1, 2)) / size[:, None]).unbind(1)
    slides = torch.stack([top[:, 0], right[:, 1], 1 - bottom[:, 0], 1 - left[:, 1]], 1)
    area = (corners[:, 1] - corners[:, 0]).norm(dim=1) * (corners[:, 2] - corners[:, 1]).norm(dim=1)
    return Encoded(torch.cat([(low + high) / 2, size], 1), slides, area / size.prod(1))


def to_corners(hulls: Tensor, slides: Tensor) -> Tensor:
    """Convert (..., 4) hulls and slides to (..., 4, 2) corners."""
    a1, a2, a3, a4 = (slides - 0.5).unbind(-1)
    half = torch.full_like(a1, 0.5)
    offsets = torch.stack([torch.stack([a1, half, -a3, -half], -1), torch.stack([-half, a2, half, -a4], -1)], -1)
    return hulls[..., None, :2] + offsets * hulls[..., None, 2:]


def decode_hulls(logits: Tensor, cells: Tensor, anchors: Tensor, stride: int, overshoot: float) -> Tensor:
    """Convert (..., 4) logits to hulls in pixels. A centre may lie up to `overshoot` cells outside its cell."""
    centres = (logits[..., :2].sigmoid() * (1 + 2 * overshoot) - overshoot + cells) * stride
    return torch.cat([centres, logits[..., 2:].clamp(max=_MAX_LOG_SCALE).exp() * anchors], -1)


def m_sigmoid(logits: Tensor) -> Tensor:
    """A sigmoid that reaches exactly 0, as the paper uses it."""
    return (logits.sigmoid().clamp(min=0.01) - 0.01) / 0.99


def ideal_m_sigmoid(logits: Tensor) -> Tensor:
    """The paper's ideal form: a hard sigmoid below 0, a sigmoid above."""
    return torch.where(logits < 0, hard_sigmoid(logits), logits.sigmoid())


def hard_sigmoid(logits: Tensor) -> Tensor:
    return (logits / 6 + 0.5).clamp(0, 1)


def diagonal_ratios(hulls: Tensor, slides: Tensor) -> Tensor:
    """Return the (..., 2) diagonal ratios b1 and b2 of (..., 4) hulls and slides."""
    size = hulls[..., 2:]
    skew = size * (1 - slides[..., :2] - slides[..., 2:])
    return size.flip(-1) / (size.flip(-1).square() + skew.square() + 1e-9).sqrt()


def complete_slides(hulls: Tensor, first_two: Tensor, diagonals: Tensor) -> Tensor:
    """Compute all four slides from a1, a2, b1 and b2. The result is exact for rectangles."""
    aspect = torch.stack([hulls[..., 3] / hulls[..., 2], hulls[..., 2] / hulls[..., 3]], -1)
    skew = (1 - 2 * first_two).sign() * aspect * (diagonals.clamp(1e-3, 1).pow(-2) - 1).sqrt()
    return torch.cat([first_two, (1 - first_two - skew).clamp(0, 1)], -1)
