"""The CSL head's box coding: offsets from a cell and an anchor, and the angle as one of 180 classes."""

import torch
from torch import Tensor

BINS = 180
SIGMA = 2.0  # degrees: the width of the Gaussian window


def decode_boxes(offsets: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
    """Convert (..., 4) logits to cx, cy, length, width in pixels."""
    doubled = 2 * offsets.sigmoid()
    return torch.cat([(doubled[..., :2] - 0.5 + cells) * stride, doubled[..., 2:] ** 2 * anchors], -1)


def encode_angles(degrees: Tensor) -> Tensor:
    """Convert (N,) degrees to (N, BINS) circular smooth labels: a Gaussian window that wraps round at the ends."""
    distance = (torch.arange(BINS, device=degrees.device) - (degrees[:, None] + 90).round()) % BINS
    return torch.exp(-(torch.minimum(distance, BINS - distance) ** 2) / (2 * SIGMA**2))


def decode_angles(logits: Tensor) -> Tensor:
    """Convert (..., BINS) logits to angles in degrees."""
    return logits.argmax(-1).float() - 90
