"""Affine maps as 3x3 matrices, applied alike to corners and to pixels. `b @ a` does `a` first."""

import math

import cv2
import numpy as np

from yolo_obb.structures import Array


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
    """Map (..., 2) points."""
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def paint(matrix: Array, image: Array, canvas: Array) -> None:
    """Map `image` on to `canvas`, leaving the pixels that it does not cover."""
    # OpenCV puts a pixel's centre on whole numbers; boxes put its corner there.
    on_centres = shift(-0.5, -0.5) @ matrix @ shift(0.5, 0.5)
    cv2.warpAffine(image, on_centres[:2], canvas.shape[1::-1], canvas, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT)
