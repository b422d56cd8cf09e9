"""Detections as the tracker and the smoother need them. Each is in the pixels of its own frame."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from yolo_obb.camera.ground import FrameInfo
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.utils.columns import Columns, Floats, Ints, Mask, Pairs

_EDGE_MARGIN = 0.15  # of a box's width: nearer than this to the frame's edge, it counts as truncated


@dataclass
class Detections(Columns):
    """Oriented boxes. A box's envelope is the upright box round it.

    `shape` is a matrix whose eigenvectors lie along the sides, and whose eigenvalues are the sides' squares. Unlike an
    angle, it does not jump when a nearly square box swaps its sides, so it can be averaged.
    """

    track: Ints  # the key of its track, or -1
    frame: Ints  # a row of the flight's `Frames`
    seconds: Floats
    score: Floats
    class_index: Ints
    corners: Annotated[Floats, (float, (4, 2))]  # as they were detected
    centre: Pairs
    sides: Pairs  # length and width
    radians: Floats  # from +x to the first side
    shape: Annotated[Floats, (float, (2, 2))]
    envelope: Pairs  # width and height
    edge: Pairs  # in x and in y: -1 or 1 towards the frame's edge that the box reaches, else 0
    is_truncated: Mask  # it reaches an edge

    @classmethod
    def from_boxes(cls, boxes: Boxes, frame: FrameInfo, frame_row: int) -> Self:
        new, rectangles = cls.zeros(len(boxes)), to_rectangles(boxes.corners)
        new.frame[:], new.seconds[:] = frame_row, frame.seconds
        new.score, new.class_index, new.corners = np.maximum(boxes.scores, 1e-6), boxes.classes, boxes.corners
        new.centre, new.sides = rectangles[:, :2].copy(), np.maximum(rectangles[:, 2:4], 1)
        new.radians = np.radians(rectangles[:, 4])
        sides = unit_axes(new.radians) * new.sides[..., None]
        new.shape, new.envelope = sides.transpose(0, 2, 1) @ sides, envelopes(new.sides, new.radians)
        reach = new.envelope / 2 + _EDGE_MARGIN * rectangles[:, 3:4]
        new.edge = (new.centre + reach > frame.shape[::-1]).astype(float) - (new.centre < reach)
        new.is_truncated = new.edge.any(1)
        return new

    @property
    def rectangles(self) -> Floats:
        """(N, 5): centre x and y, length, width and degrees."""
        return np.column_stack([self.centre, self.sides, np.degrees(self.radians)])


def envelopes(sides: Pairs, radians: Floats) -> Pairs:
    """Return the (N, 2) widths and heights of the upright boxes round rectangles."""
    return sides * np.abs(np.cos(radians))[:, None] + sides[:, ::-1] * np.abs(np.sin(radians))[:, None]


def unit_axes(radians: Floats) -> Floats:
    """Return (N, 2, 2) matrices whose rows are unit vectors along a rectangle's first side and its second."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin], [sin, cos]]).T
