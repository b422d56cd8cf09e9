"""Draws what tracking adds to a picture: identities, trails, speeds, gates, and the grid for placing gates."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.results import Result
from yolo_obb.media.drawing import class_colour, draw_boxes, draw_caption, draw_lines, usual_line_width
from yolo_obb.tracking.gates import Gate
from yolo_obb.tracking.vehicles import KMH

_GATE_COLOUR, _WHITE = (0, 215, 255), (255, 255, 255)
_COLOURS = 12


@dataclass(frozen=True)
class Motion:
    """Of a frame's tracked vehicles, as known at that frame."""

    to_ground: Array
    speeds: Array  # first-frame pixels a second; NaN where unknown or parked
    trails: list[Array]
    metres_a_pixel: float | None
    gates: list[Gate]


class TrackedResult(Result):
    """A result whose boxes have `obb.id`. Its picture has trails, speeds and gates too."""

    def __init__(self, detected: Result, rows: Array, tracks: Array, motion: Motion) -> None:
        boxes = detected.detections[rows].replace(classes=tracks["class"])
        super().__init__(detected.input, boxes, list(detected.names.values()), detected.zoom)
        self._ids, self._motion = tracks["id"].copy(), motion
        self.obb = replace(self.obb, id=self._ids)

    def plot(self, conf: bool = True, line_width: int | None = None, labels: bool = True) -> Array:
        motion, colours = self._motion, self._ids % _COLOURS
        width, to_frame = line_width or usual_line_width(self.orig_img), np.linalg.inv(motion.to_ground)
        canvas = draw_boxes(self.orig_img, self.detections.replace(classes=colours), None, line_width=width)
        for trail, colour in zip(motion.trails, colours.tolist(), strict=True):
            if len(trail) > 1:
                draw_lines(canvas, [affine.project(to_frame, trail)], class_colour(colour), width)
        _draw_gates(canvas, motion.gates, to_frame, width)
        factor, unit = (KMH * motion.metres_a_pixel, "km/h") if motion.metres_a_pixel else (1, "px/s")
        columns = self._ids, self.detections.classes, motion.speeds * factor, self.detections.corners.min(1), colours
        for number, index, speed, anchor, colour in zip(*(column.tolist() for column in columns), strict=True):
            words = [str(number), self.names[index]][: 1 + (len(self.names) > 1)]
            words += [] if math.isnan(speed) else [f"{speed:.0f} {unit}"]
            if labels:
                draw_caption(canvas, "  ".join(words), anchor, class_colour(colour), width)
        return canvas


def gridded(image: Array, gates: list[Gate]) -> Array:
    """The first frame with pixel coordinates, from which to read off gates."""
    (height, width), line_width, lined = image.shape[:2], usual_line_width(image), image.copy()
    spacing = next(step for step in (20, 50, 100, 200, 500, 1000, 10_000) if max(height, width) / step <= 20)
    columns, rows = range(spacing, width, spacing), range(spacing, height, spacing)
    lines = [[(x, 0), (x, height)] for x in columns] + [[(0, y), (width, y)] for y in rows]
    draw_lines(lined, list(np.array(lines, float)), _WHITE, max(line_width // 2, 1))
    canvas = cv2.addWeighted(image, 0.4, lined, 0.6, 0)
    for value, anchor in [(x, (x, 0)) for x in columns] + [(y, (0, y)) for y in rows]:
        draw_caption(canvas, str(value), anchor, _WHITE, line_width + 1)
    _draw_gates(canvas, gates, np.eye(3), line_width)
    return canvas


def _draw_gates(canvas: Array, gates: list[Gate], to_frame: Array, line_width: int) -> None:
    for gate in gates:
        ends = affine.project(to_frame, np.array([gate.start, gate.end]))
        draw_lines(canvas, [ends], _GATE_COLOUR, line_width + 1)
        if affine.within(ends.mean(0), canvas.shape[1::-1]):
            draw_caption(canvas, gate.name, ends.mean(0).tolist(), _GATE_COLOUR, line_width + 1)
