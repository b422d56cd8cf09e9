"""How the CSL head writes a box: offsets from a cell and an anchor, and the angle as one of 180 classes."""

import torch
from torch import Tensor

BINS = 180
SIGMA = 2.0  # of the label's bell, in degrees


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
