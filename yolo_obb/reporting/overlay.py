"""Draws what tracking adds to a frame: identities, trails, speeds and gates. Also the grid for placing gates."""

import math
from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from yolo_obb import config
from yolo_obb.analytics.gates import Gate
from yolo_obb.analytics.vehicles import UNDER_WAY
from yolo_obb.camera.ground import calibrate
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.results import Result
from yolo_obb.media.drawing import class_colour, draw_boxes, draw_caption, draw_lines, usual_line_width
from yolo_obb.tracking.tracker import TrackedFrame

_GATE_COLOUR, _WHITE, _COLOUR_COUNT = (0, 215, 255), (255, 255, 255), 12
_TRAIL_SECONDS, _TRAIL_POINTS = 2.0, 20
_GRID_SPACINGS, _MAX_GRID_LINES = (20, 50, 100, 200, 500, 1000, 10_000), 20  # pixels, and lines along the long side
Motion = tuple[list[Array], Array, str]  # each tracked box's trail and speed, and the unit of the speeds


class TrackedResult(Result):
    """A result whose boxes have `obb.id`. Its picture has trails, speeds and gates too, as known at that frame.

    Trails and gates are in the reference frame's pixels. A speed is NaN if it is unknown or the vehicle is parked.
    """

    def __init__(self, detected: Result, tracked: TrackedFrame, gates: list[Gate], motion: Motion) -> None:
        boxes = detected.detections[tracked.rows].replace(classes=tracked.tracks.class_index)
        super().__init__(detected.input, boxes, list(detected.names.values()), detected.zoom)
        self._ids, self._pose = tracked.tracks.id, tracked.frame.pose
        self._trails, self._speeds, self._speed_unit = motion
        self._gates, self.obb = [] if self._pose.shot else gates, replace(self.obb, id=self._ids)

    def plot(self, conf: bool = True, line_width: int | None = None, labels: bool = True) -> Array:
        colours = self._ids % _COLOUR_COUNT
        width, to_frame = line_width or usual_line_width(self.orig_img), np.linalg.inv(self._pose.to_reference)
        canvas = draw_boxes(self.orig_img, self.detections.replace(classes=colours), None, line_width=width)
        for trail, colour in zip(self._trails, colours.tolist(), strict=True):
            if len(trail) > 1:
                draw_lines(canvas, [affine.project(to_frame, trail)], class_colour(colour), width)
        _draw_gates(canvas, self._gates, to_frame, width)
        columns = self._ids, self.detections.classes, self._speeds, self.detections.corners.min(1), colours
        for number, index, speed, anchor, colour in zip(*(column.tolist() for column in columns), strict=True):
            words = [str(number), self.names[index]][: 1 + (len(self.names) > 1)]
            words += [] if math.isnan(speed) else [f"{speed:.0f} {self._speed_unit}"]
            if labels:
                draw_caption(canvas, "  ".join(words), anchor, class_colour(colour), width)
        return canvas


class MotionTrails:
    """Remembers where one clip's moving vehicles have just been, and gives each frame's trails and speeds."""

    def __init__(self, calibration: config.Calibration, names: list[str]) -> None:
        self._calibration, self._names, self._shot, self._last_sampled = calibration, names, 0, -math.inf
        self._trails: dict[int, deque[list[float]]] = {}

    def update(self, tracked: TrackedFrame, live_keys: Array) -> Motion:
        """Return the next frame's trails, speeds and their unit. Tracks not among `live_keys` are forgotten."""
        tracks, seconds, (to_reference, shot) = tracked.tracks, tracked.frame.seconds, tracked.frame.pose
        is_moving = (tracks.speed > 2 * UNDER_WAY) & ~tracks.is_parked & (tracks.rest_since > tracks.first_seen)
        tracks = tracks.warp(to_reference)
        if shot != self._shot:  # the trails lie in the last shot's reference frame
            self._shot, self._trails = shot, {}
        centres = dict(zip(tracks.key[is_moving].tolist(), tracks.centre[is_moving].tolist(), strict=True))
        if seconds >= self._last_sampled + _TRAIL_SECONDS / _TRAIL_POINTS:
            self._trails = {key: self._trails[key] for key in live_keys.tolist() if key in self._trails}
            self._last_sampled = seconds
            for key, centre in centres.items():
                self._trails.setdefault(key, deque(maxlen=_TRAIL_POINTS)).append(centre)
        trails = [[*self._trails.get(key, ()), centres[key]] if key in centres else [] for key in tracks.key.tolist()]
        speeds = np.where(is_moving & (shot == 0), np.linalg.norm(tracks.state[:, 2:], axis=1), np.nan)
        ground = calibrate(self._calibration, tracks.length, [self._names[index] for index in tracks.class_index])
        return list(map(np.array, trails)), ground.speeds(speeds, tracks.centre), ground.speed_unit


def draw_grid(image: Array, gates: list[Gate]) -> Array:
    """Return the first frame with its gates, and with pixel coordinates from which to read off new ones."""
    (height, width), line_width, lined = image.shape[:2], usual_line_width(image), image.copy()
    spacing = next(step for step in _GRID_SPACINGS if max(height, width) / step <= _MAX_GRID_LINES)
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
