"""A frame's boxes as the records that the tracker and the smoother work on. All is in that frame's own pixels."""

from typing import NamedTuple

import numpy as np

from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles

DETECTION = np.dtype([
    ("track", np.int64),  # the key of its track, or -1
    ("step", np.int64),  # counts the frames that were tracked
    ("seconds", np.float64),
    ("score", np.float64),
    ("class", np.int64),
    ("centre", np.float64, 2),
    ("sides", np.float64, 2),
    ("radians", np.float64),  # from +x to the first side
    ("extent", np.float64, 2),  # the width and height of its upright envelope
    ("outward", np.float64, 2),  # in x and in y, -1 or 1 towards the frame's edge that the box reaches; else 0
])  # fmt: skip
_EDGE_MARGIN = 0.15  # of a box's width


class Claim(NamedTuple):
    """Of the detections that were given some key, those in this span of seconds are the track's."""

    key: int
    first: float
    last: float


def to_detections(boxes: Boxes, shape: tuple[int, int], step: int, seconds: float) -> Array:
    detections, rectangles = np.zeros(len(boxes), DETECTION), to_rectangles(boxes.corners)
    detections["step"], detections["seconds"] = step, seconds
    detections["score"], detections["class"] = np.maximum(boxes.scores, 1e-6), boxes.classes
    detections["centre"], detections["sides"] = rectangles[:, :2], np.maximum(rectangles[:, 2:4], 1)
    detections["radians"] = np.radians(rectangles[:, 4])
    detections["extent"] = extents(detections["sides"], detections["radians"])
    room = detections["extent"] / 2 + _EDGE_MARGIN * rectangles[:, 3:4]
    detections["outward"] = (detections["centre"] + room > shape[::-1]).astype(float) - (detections["centre"] < room)
    return detections


def is_cut(detections: Array) -> Array:
    return (detections["outward"][:, 0] != 0) | (detections["outward"][:, 1] != 0)


def rectangles_of(detections: Array) -> Array:
    return np.column_stack([detections["centre"], detections["sides"], np.degrees(detections["radians"])])


def extents(sides: Array, radians: Array) -> Array:
    """The (N, 2) widths and heights of the upright envelopes of rectangles."""
    return sides * np.abs(np.cos(radians))[:, None] + sides[:, ::-1] * np.abs(np.sin(radians))[:, None]


def axes(radians: Array) -> Array:
    """(N, 2, 2): the rows are unit vectors along a rectangle's first side and its second."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin], [sin, cos]]).T


def shapes(detections: Array) -> Array:
    """(N, 2, 2) matrices whose eigenvectors lie along the sides, and whose eigenvalues are the sides' squares.

    Unlike an angle, such a matrix does not jump when a nearly square box swaps its sides, so it can be averaged.
    """
    sides = axes(detections["radians"]) * detections["sides"][..., None]
    return sides.transpose(0, 2, 1) @ sides
