"""How LO-Det's head writes a box: its upright hull, and four vertices that slide along the hull's sides.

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
_LARGEST_EXPONENT = 6.0
_TIE = 1e-4  # tilts the search for extreme vertices, so that an upright box has one encoding


class Encoded(NamedTuple):
    hulls: Tensor  # (N, 4) cx, cy, width, height
    slides: Tensor  # (N, 4)
    ratios: Tensor  # (N,) the box's area over its hull's


def encode(corners: Tensor) -> Encoded:
    """(N, 4, 2) rectangles."""
    low, high = corners.amin(1), corners.amax(1)
    local, size = corners - low[:, None], (high - low).clamp(min=0.01)
    directions = corners.new_tensor([[-_TIE, -1], [1, -_TIE], [_TIE, 1], [-1, _TIE]])
    extreme = (directions @ local.mT).argmax(2)
    top, right, bottom, left = (local.gather(1, extreme[..., None].expand(-1, -1, 2)) / size[:, None]).unbind(1)
    slides = torch.stack([top[:, 0], right[:, 1], 1 - bottom[:, 0], 1 - left[:, 1]], 1)
    area = (corners[:, 1] - corners[:, 0]).norm(dim=1) * (corners[:, 2] - corners[:, 1]).norm(dim=1)
    return Encoded(torch.cat([(low + high) / 2, size], 1), slides, area / size.prod(1))


def to_corners(hulls: Tensor, slides: Tensor) -> Tensor:
    """(..., 4) hulls and slides to (..., 4, 2) corners."""
    a1, a2, a3, a4 = (slides - 0.5).unbind(-1)
    half = torch.full_like(a1, 0.5)
    places = torch.stack([torch.stack([a1, half, -a3, -half], -1), torch.stack([-half, a2, half, -a4], -1)], -1)
    return hulls[..., None, :2] + places * hulls[..., None, 2:]


def decode_hulls(logits: Tensor, cells: Tensor, anchors: Tensor, stride: int, overshoot: float) -> Tensor:
    """(..., 4) logits to hulls in pixels. A centre may lie `overshoot` of a cell outside its own."""
    centres = (logits[..., :2].sigmoid() * (1 + 2 * overshoot) - overshoot + cells) * stride
    return torch.cat([centres, logits[..., 2:].clamp(max=_LARGEST_EXPONENT).exp() * anchors], -1)


def m_sigmoid(logits: Tensor) -> Tensor:
    """A sigmoid that reaches exactly 0, as the paper uses it."""
    return (logits.sigmoid().clamp(min=0.01) - 0.01) / 0.99


def ideal_m_sigmoid(logits: Tensor) -> Tensor:
    """The paper's ideal form: a hard sigmoid below 0, a sigmoid above."""
    return torch.where(logits < 0, hard_sigmoid(logits), logits.sigmoid())


def hard_sigmoid(logits: Tensor) -> Tensor:
    return (logits / 6 + 0.5).clamp(0, 1)


def diagonal_ratios(hulls: Tensor, slides: Tensor) -> Tensor:
    """(..., 2) b1 and b2."""
    size = hulls[..., 2:]
    lean = size * (1 - slides[..., :2] - slides[..., 2:])
    return size.flip(-1) / (size.flip(-1).square() + lean.square() + 1e-9).sqrt()


def completed_slides(hulls: Tensor, first_two: Tensor, diagonals: Tensor) -> Tensor:
    """All four slides from a1, a2, b1 and b2. Exact for rectangles, whose slides give their diagonals' lean."""
    aspect = torch.stack([hulls[..., 3] / hulls[..., 2], hulls[..., 2] / hulls[..., 3]], -1)
    lean = (1 - 2 * first_two).sign() * aspect * (diagonals.clamp(1e-3, 1).pow(-2) - 1).sqrt()
    return torch.cat([first_two, (1 - first_two - lean).clamp(0, 1)], -1)
