"""What is known of each vehicle, gathered as its path goes by."""

import math
from dataclasses import dataclass, field

import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.gates import Crossing, Gate, GateWatch

KMH = 3.6  # for each metre a second
UNDER_WAY = 0.15  # lengths a second: about 2.5 km/h for a car
_WAYPOINT_GAP = 0.4  # lengths
_MOVED = 0.75  # lengths: further than a box's jitter, or its completion at the frame's edge, could take it
# One that goes so many lengths needs only this share of the least score, with its gaps counted as zeros.
_TRAVELLED, _TRAVELLED_SHARE = 3.0, 0.4


@dataclass
class Vehicle:
    id: int
    shot: int
    sides: Array  # length and width, on the ground
    class_index: int
    score: float  # the mean of its detections'
    confidence: float  # that it is a vehicle, on the same scale
    best_view: Array  # the detection that shows most of it
    first_seconds: float = math.inf
    last_seconds: float = -math.inf
    top_speed: float = 0.0
    _rows: int = 0
    _score_sum: float = 0.0
    _offset: Array = field(default_factory=lambda: np.zeros(2))  # from where it began, in its lengths
    _bounds: Array = field(default_factory=lambda: np.zeros((2, 2)))  # the least and the most of that
    _driven: float = 0.0
    _moving_seconds: float = 0.0
    waypoints: list[Array] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    _watches: list[GateWatch] = field(default_factory=list)
    _last: Array | None = None

    @property
    def has_moved(self) -> bool:
        return bool(np.ptp(self._bounds, axis=0).max() > _MOVED)

    def is_real(self, least_score: float) -> bool:
        """A doubtful box that gets nowhere is most likely a road marking, or a vent on a roof."""
        if not self.waypoints:
            return False
        has_travelled = np.ptp(self._bounds, axis=0).max() > _TRAVELLED
        is_steady = self._score_sum > _TRAVELLED_SHARE * least_score * self._rows
        return bool(self.confidence >= least_score or (has_travelled and is_steady))

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(np.diff(self.waypoints, axis=0), axis=1).sum())

    @property
    def mean_speed(self) -> float:
        """While under way; or throughout, for one that only ever crawls."""
        if self._moving_seconds:
            return self._driven / self._moving_seconds
        return self.distance / max(self.last_seconds - self.first_seconds, 1e-3)

    def follow(self, path: Array, in_shot: Array, gates: list[Gate]) -> None:
        """Take the next stretch of its path. Only the rows in its own shot have places that can be compared."""
        self.first_seconds, self.last_seconds = min(self.first_seconds, path["seconds"][0]), path["seconds"][-1]
        self._rows, self._score_sum = self._rows + len(path), self._score_sum + np.nansum(path["score"])
        offsets = self._offset + path["advance"].cumsum(0)
        self._offset, reached = offsets[-1].copy(), np.vstack([self._bounds, offsets])
        self._bounds = np.array([reached.min(0), reached.max(0)])
        if not len(path := path[in_shot]):
            return
        if self._last is None:
            self._watches = [GateWatch(number, gate, self.sides[1] / 3) for number, gate in enumerate(gates)]
            self.waypoints.append(path["centre"][0].copy())
        else:
            path = np.concatenate([self._last, path])
        self._last, seconds = path[-1:].copy(), path["seconds"]
        speeds = np.nan_to_num(np.linalg.norm(path["velocity"], axis=1))
        # A step over a long gap has no rows, and says nothing of the speed in it.
        spans = np.diff(seconds) * (np.diff(path["step"]) == 1) * (speeds[1:] > UNDER_WAY * self.sides[0])
        self._driven, self._moving_seconds = self._driven + spans @ speeds[1:], self._moving_seconds + spans.sum()
        self.top_speed = max(self.top_speed, speeds.max())
        ahead = path["centre"]
        while (is_far := np.linalg.norm(ahead - self.waypoints[-1], axis=1) > _WAYPOINT_GAP * self.sides[0]).any():
            ahead = ahead[is_far.argmax() :]
            self.waypoints.append(ahead[0].copy())
        for watch in self._watches:
            self.crossings += watch.follow(seconds, path["centre"])

    def finish(self) -> None:
        if self._last is None:
            return
        self.waypoints.append(self._last["centre"][0])
        if np.linalg.norm(self._last["velocity"]) > UNDER_WAY * self.sides[0]:
            self.crossings += [crossing for watch in self._watches for crossing in watch.finish()]
        self.crossings = sorted(self.crossings) if self.has_moved else []
        self._watches = []
