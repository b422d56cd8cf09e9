"""What is measured of each vehicle. Its path comes a few seconds at a time, so each measure is a running total.

To add a measure, give `Vehicle` an attribute, and work it out in `update` or `finish`. Then give it a column in
tables.py: a length or a speed needs only its name in `_LENGTHS` or `_SPEEDS`.
"""

import math

import numpy as np

from yolo_obb.analytics.gates import Crossing, CrossingDetector, Gate, Movement, find_movements
from yolo_obb.tracking.paths import TrackSummary
from yolo_obb.tracking.smoothing import Trajectory
from yolo_obb.utils.columns import Floats, Mask

UNDER_WAY = 0.15  # lengths a second: about 2.5 km/h for a car
_WAYPOINT_GAP = 0.4  # lengths
_MOVED = 0.75  # lengths: further than a box's jitter, or its completion at the frame's edge, could take it
_TRAVELLED, _TRAVELLED_FRACTION = 3.0, 0.4  # one that goes so many lengths needs only this fraction of the score


class Vehicle:
    """One track's measures, in seconds and in the pixels of its shot's reference frame.

    `waypoints` are its path, thinned so that jitter adds no distance. `_offset` is how far it is from where it began,
    in its own lengths, and `_bounds` are the least and the most of that. It has crossed a gate once it is a third of
    its width clear of the line.
    """

    def __init__(self, track: TrackSummary, gates: list[Gate]) -> None:
        self.track, self.length, self.width = track, track.length, track.width
        self.waypoints, self.crossings, self.movements = list[Floats](), list[Crossing](), list[Movement]()
        self.first_seconds, self.last_seconds, self.has_moved = math.inf, -math.inf, False
        self.distance = self.mean_speed = self.top_speed = 0.0  # they stay zero for a parked vehicle
        self._rows, self._score_sum, self._moving_distance, self._moving_seconds = 0, 0.0, 0.0, 0.0
        self._offset, self._bounds = np.zeros(2), np.zeros((2, 2))
        self._detectors = [CrossingDetector(number, gate, track.width / 3) for number, gate in enumerate(gates)]
        self._last_row: Trajectory | None = None

    def is_real(self, min_score: float) -> bool:
        """Whether to keep it. A doubtful box that gets nowhere is most likely a road marking, or a vent on a roof."""
        has_travelled = np.ptp(self._bounds, axis=0).max() > _TRAVELLED
        is_steady = self._score_sum > _TRAVELLED_FRACTION * min_score * self._rows
        return bool(self.waypoints and (self.track.confidence >= min_score or (has_travelled and is_steady)))

    def update(self, path: Trajectory, in_shot: Mask) -> None:
        """Take the next part of its path. Only the rows in its own shot have positions that can be compared."""
        self.first_seconds, self.last_seconds = min(self.first_seconds, path.seconds[0]), path.seconds[-1]
        self._rows, self._score_sum = self._rows + len(path), self._score_sum + np.nansum(path.score)
        offsets = self._offset + path.displacement.cumsum(0)
        self._offset, reached = offsets[-1].copy(), np.vstack([self._bounds, offsets])
        self._bounds = np.array([reached.min(0), reached.max(0)])
        if not len(path := path[in_shot]):
            return
        if self._last_row is None:
            self.waypoints.append(path.centre[0].copy())
        else:
            path = Trajectory.concatenate([self._last_row, path])
        self._last_row, speeds = path[-1:], np.nan_to_num(np.linalg.norm(path.velocity, axis=1))
        # A long gap has no rows, and says nothing of the speed in it.
        durations = np.diff(path.seconds) * (np.diff(path.frame) == 1) * (speeds[1:] > UNDER_WAY * self.length)
        self._moving_distance += durations @ speeds[1:]
        self._moving_seconds += durations.sum()
        self.top_speed = max(self.top_speed, speeds.max())
        remaining, gap = path.centre, _WAYPOINT_GAP * self.length
        while (is_far := np.linalg.norm(remaining - self.waypoints[-1], axis=1) > gap).any():
            remaining = remaining[is_far.argmax() :]
            self.waypoints.append(remaining[0].copy())
        for detector in self._detectors:
            self.crossings += detector.update(path.seconds, path.centre)

    def finish(self, inner_sides: list[int]) -> None:
        """End its path. If it is still under way, as at a gate near the frame's edge, pending crossings count.

        The mean speed is for the time under way; or for the whole time, if it only ever crawls.
        """
        self.has_moved = bool(np.ptp(self._bounds, axis=0).max() > _MOVED)
        if self._last_row is None:
            return
        self.waypoints.append(self._last_row.centre[0])
        if not self.has_moved:
            self.crossings, self.top_speed = [], 0.0
            return
        if np.linalg.norm(self._last_row.velocity) > UNDER_WAY * self.length:
            self.crossings += [detector.pending for detector in self._detectors if detector.pending]
        self.movements = list(find_movements(self.crossings, inner_sides))
        self.distance = float(np.linalg.norm(np.diff(self.waypoints, axis=0), axis=1).sum())
        crawl = self.distance / max(self.last_seconds - self.first_seconds, 1e-3)
        self.mean_speed = self._moving_distance / self._moving_seconds if self._moving_seconds else crawl
