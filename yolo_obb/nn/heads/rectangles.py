"""Converts between corners and rectangles, in torch. The angle is defined in `geometry.rectangles`."""

import torch
from torch import Tensor


def from_corners(corners: Tensor) -> tuple[Tensor, Tensor]:
    """Convert (N, 4, 2) corners, long edge first, to (N, 4) cx, cy, length, width and (N,) degrees."""
    along, across = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
    sides = torch.stack([along.norm(dim=1), across.norm(dim=1)], 1)
    return torch.cat([corners.mean(1), sides], 1), torch.atan2(along[:, 1], along[:, 0]).rad2deg()


def to_corners(boxes: Tensor, radians: Tensor) -> Tensor:
    """Convert (..., 4) cx, cy, length, width and (...) radians to (..., 4, 2) corners."""
    cos, sin = radians.cos(), radians.sin()
    along = torch.stack([cos, sin], -1) * boxes[..., 2:3] / 2
    across = torch.stack([-sin, cos], -1) * boxes[..., 3:] / 2
    return boxes[..., None, :2] + torch.stack([-along - across, along - across, along + across, across - along], -2)
