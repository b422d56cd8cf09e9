"""Affine maps as 3x3 matrices, applied alike to corners and to pixels. `b @ a` does `a` first."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from yolo_obb.geometry.boxes import Array


def shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def stretch(x: float, y: float) -> Array:
    """Scale about the origin. A negative factor flips."""
    return np.array([[x, 0, 0], [0, y, 0], [0, 0, 1]], np.float64)


def turn(degrees: float) -> Array:
    """Turn about the origin, clockwise on screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def move_points(matrix: Array, points: Array) -> Array:
    """Apply an affine matrix to (..., 2) points."""
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def paint(matrix: Array, image: Array, canvas: Array) -> None:
    """Warp `image` on to `canvas`, in place. Pixels that it does not cover stay as they are."""
    # OpenCV puts a pixel's centre on whole numbers; boxes put its corner there.
    on_centres = shift(-0.5, -0.5) @ matrix @ shift(0.5, 0.5)
    cv2.warpAffine(image, on_centres[:2], canvas.shape[1::-1], canvas, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT)


def project(matrix: Array, points: Array) -> Array:
    """Apply a homography to (..., 2) points."""
    return move_points(matrix, points) / (points @ matrix[2, :2] + matrix[2, 2])[..., None]


def scale_of(matrix: Array) -> float:
    """Return the factor by which an affine matrix scales lengths."""
    return math.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]))


def project_each(matrices: Array, points: Array) -> Array:
    """Apply each of (N, 3, 3) homographies to its row of (N, points, 2) points."""
    moved = points @ matrices[:, :, :2].transpose(0, 2, 1) + matrices[:, None, :, 2]
    return moved[..., :2] / moved[..., 2:]


def within(points: Array, size: ArrayLike, margin: float = 0) -> Array:
    """Return a mask of the (..., 2) points that lie `margin` pixels or more inside a (width, height) frame."""
    return np.asarray(((points >= margin) & (points < np.subtract(size, margin))).all(-1))
