"""A rectangle as seven numbers that change smoothly with it, at every angle and through the square.

    0, 1   the centre's offset
    2      log of the mean side
    3, 4   elongation: log(length / width) times the cosine and sine of twice the angle
    5, 6   squareness times the cosine and sine of four times the angle

A square's elongation is zero and has no direction, so the last pair gives its angle.
"""

import torch
from torch import Tensor

CODE_LENGTH = 7
_BASE_SIDE = 4  # cells; what a code of zeros gives
_OFFSET_UNIT = 2  # cells
_MAX_LOG_SIDE = 6  # limits the log of a side, so that exp() stays finite
_SQUARENESS_FALL_OFF = 8  # how fast squareness falls with the elongation


def encode(boxes: Tensor, cells: Tensor) -> Tensor:
    """Encode (K, 5) cx, cy, length, width (in cells) and radians as (K, 7) codes, relative to (K, 2) `cells`."""
    length, width = (boxes[:, 2:4] / _BASE_SIDE).log().split(1, 1)
    elongation, radians = length - width, boxes[:, 4:]
    squareness = torch.exp(-_SQUARENESS_FALL_OFF * elongation**2)
    offset = (boxes[:, :2] - cells - 0.5) / _OFFSET_UNIT
    size = (length + width) / 2
    return torch.cat([offset, size, elongation * _unit_vector(2 * radians), squareness * _unit_vector(4 * radians)], 1)


def decode(codes: Tensor, cells: Tensor) -> Tensor:
    """Invert `encode`. The angle is from -45 to 45 degrees, so either side may be the longer one."""
    x, y, size, long_x, long_y, square_x, square_y = codes.unbind(1)
    # Squaring the elongation, as a complex number, turns it to four times the angle too.
    radians = torch.atan2(square_y + 2 * long_x * long_y, square_x + long_x * long_x - long_y * long_y + 1e-6) / 4
    half = (long_x * torch.cos(2 * radians) + long_y * torch.sin(2 * radians)) / 2
    sides = torch.stack([size + half, size - half], 1).clamp(-_MAX_LOG_SIDE, _MAX_LOG_SIDE).exp() * _BASE_SIDE
    return torch.cat([torch.stack([x, y], 1) * _OFFSET_UNIT + cells + 0.5, sides, radians[:, None]], 1)


def _unit_vector(radians: Tensor) -> Tensor:
    return torch.cat([radians.cos(), radians.sin()], 1)
