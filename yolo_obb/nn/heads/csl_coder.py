"""How the CSL head writes a box: offsets from a cell and an anchor, and the angle as one of 180 classes."""

import torch
from torch import Tensor

BINS = 180
SIGMA = 2.0  # of the label's bell, in degrees


def encode_boxes(corners: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 4, 2) rectangles, long edge first, to (N, 4) cx, cy, length, width and (N,) angles in degrees."""
    along, across = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
    sides = torch.stack([along.norm(dim=1), across.norm(dim=1)], 1)
    return torch.cat([corners.mean(1), sides], 1), torch.atan2(along[:, 1], along[:, 0]).rad2deg()


def decode_boxes(offsets: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
    """(..., 4) logits to cx, cy, length, width in pixels."""
    doubled = 2 * offsets.sigmoid()
    return torch.cat([(doubled[..., :2] - 0.5 + cells) * stride, doubled[..., 2:] ** 2 * anchors], -1)


def encode_angles(degrees: Tensor) -> Tensor:
    """(N,) angles to (N, BINS) circular smooth labels: a bell round the nearest bin, which wraps at the ends."""
    distance = (torch.arange(BINS, device=degrees.device) - (degrees[:, None] + 90).round()) % BINS
    return torch.exp(-(torch.minimum(distance, BINS - distance) ** 2) / (2 * SIGMA**2))


def decode_angles(logits: Tensor) -> Tensor:
    """(..., BINS) logits to angles in degrees."""
    return logits.argmax(-1).float() - 90


def to_corners(boxes: Tensor, degrees: Tensor) -> Tensor:
    """(..., 4) boxes and (...) angles to (..., 4, 2) corners."""
    radians = degrees * (torch.pi / 180)
    cos, sin = radians.cos(), radians.sin()
    along = torch.stack([cos, sin], -1) * boxes[..., 2:3] / 2
    across = torch.stack([-sin, cos], -1) * boxes[..., 3:] / 2
    return boxes[..., None, :2] + torch.stack([-along - across, along - across, along + across, across - along], -2)
