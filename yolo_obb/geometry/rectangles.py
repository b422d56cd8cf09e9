"""Converts between four corners and (cx, cy, length, width, angle).

The angle is in degrees, in [-90, 90), from +x to the long edge, clockwise on screen:

    +--------> x
    |  `.  ) angle
    |    `.
    v y    long edge
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.jit import jit


def to_corners(rectangles: ArrayLike) -> Array:
    """Convert (N, 5) rectangles to (N, 4, 2) corners, clockwise on screen. The first edge runs along the angle."""
    x, y, length, width, degrees = np.asarray(rectangles, np.float64).reshape(-1, 5).T
    cos, sin = np.cos(np.radians(degrees)) / 2, np.sin(np.radians(degrees)) / 2
    along, across = np.stack([length * cos, length * sin], -1), np.stack([-width * sin, width * cos], -1)
    offsets = np.stack([-along - across, along - across, along + across, across - along], 1)
    return np.stack([x, y], -1)[:, None] + offsets


def to_rectangles(polygons: ArrayLike) -> Array:
    """Return the (N, 5) minimum-area rectangles of (N, points, 2) polygons, whose points may be in any order."""
    return _minimum_area_rectangles(np.array(polygons, np.float64, order="C"))


@jit
def square_up(parallelograms: Array) -> Array:
    """Turn (N, 4, 2) parallelograms into rectangles, by sliding the two long sides along their own direction.

    The centre, the angle, the length and the width all stay the same.
    """
    rectangles = parallelograms.copy()
    for quad in rectangles:
        side_01 = math.hypot(quad[1, 0] - quad[0, 0], quad[1, 1] - quad[0, 1])
        side_12 = math.hypot(quad[2, 0] - quad[1, 0], quad[2, 1] - quad[1, 1])
        first = int(side_01 < side_12)  # the corner at which a long side starts
        x, y = quad[first + 1, 0] - quad[first, 0], quad[first + 1, 1] - quad[first, 1]
        lean = (quad[first + 2, 0] - quad[first + 1, 0]) * x + (quad[first + 2, 1] - quad[first + 1, 1]) * y
        for k in range(4):
            slide = lean / max(x * x + y * y, 1e-12) * (0.5 if k < 2 else -0.5)
            quad[(first + k) % 4, 0] += slide * x
            quad[(first + k) % 4, 1] += slide * y
    return rectangles


def upright_hulls(corners: Array) -> Array:
    """Return the axis-aligned bounds of (N, 4, 2) corners, as (N, 4) left, top, right, bottom."""
    return np.concatenate([corners.min(1), corners.max(1)], 1)


def upright_boxes(corners: Array) -> Array:
    """Return the axis-aligned bounds of (N, 4, 2) corners, as (N, 4, 2) corners."""
    return upright_hulls(corners)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def upright_corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    """Return the corners of an upright box as x1, y1 ... x4, y4."""
    return [left, top, right, top, right, bottom, left, bottom]


@jit
def _wrap_angle(degrees: float) -> float:
    """Wrap an angle into [-90, 90). One that is just under 90 through rounding becomes -90."""
    wrapped = (degrees + 90) % 180 - 90
    return -90.0 if wrapped > 90 - 1e-6 else wrapped


@jit
def _minimum_area_rectangles(polygons: Array) -> Array:
    """Try the direction of every pair of points, since the best rectangle lies along an edge of the convex hull."""
    rectangles = np.zeros((len(polygons), 5))
    for n in range(len(polygons)):
        points = polygons[n]
        x0, y0 = points[0, 0], points[0, 1]
        rectangles[n, 0], rectangles[n, 1] = x0, y0
        least_area = np.inf
        for i in range(len(points)):
            for j in range(i + 1, len(points)):
                dx, dy = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
                norm = math.sqrt(dx * dx + dy * dy)
                if norm == 0:
                    continue
                cos, sin = dx / norm, dy / norm
                low_u = high_u = low_v = high_v = 0.0
                for k in range(1, len(points)):
                    x, y = points[k, 0] - x0, points[k, 1] - y0
                    u, v = x * cos + y * sin, y * cos - x * sin
                    low_u, high_u, low_v, high_v = min(low_u, u), max(high_u, u), min(low_v, v), max(high_v, v)
                along, across = high_u - low_u, high_v - low_v
                if along * across < least_area * (1 - 1e-9):
                    least_area = along * across
                    u, v = (low_u + high_u) / 2, (low_v + high_v) / 2
                    rectangles[n, 0], rectangles[n, 1] = x0 + u * cos - v * sin, y0 + u * sin + v * cos
                    rectangles[n, 2], rectangles[n, 3] = max(along, across), min(along, across)
                    rectangles[n, 4] = _wrap_angle(math.degrees(math.atan2(sin, cos)) + (90 if across > along else 0))
    return rectangles
