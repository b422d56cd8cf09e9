"""What is known of each vehicle, gathered as its path goes by."""

import math
from dataclasses import dataclass, field

import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.gates import Crossing, Gate, GateWatch

KMH = 3.6  # for each metre a second
UNDER_WAY = 0.15  # lengths a second: about 2.5 km/h for a car
_WAYPOINT_GAP = 0.4  # lengths


@dataclass
class Vehicle:
    id: int
    shot: int
    sides: Array  # length and width, on the ground
    class_index: int
    score: float  # the mean of its detections'
    first_seconds: float = math.inf
    last_seconds: float = -math.inf
    top_speed: float = 0.0
    _driven: float = 0.0
    _moving_seconds: float = 0.0
    waypoints: list[Array] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    _watches: list[GateWatch] = field(default_factory=list)
    _last: Array | None = None

    @property
    def has_moved(self) -> bool:
        """Further than a box's jitter, or its completion at the frame's edge, could take it."""
        return bool(self.waypoints and np.ptp(self.waypoints, axis=0).max() > 0.75 * self.sides[0])

    def is_real(self, least_score: float) -> bool:
        """A doubtful box that gets nowhere is most likely a road marking, or a vent on a roof."""
        if not self.waypoints:
            return False
        return self.score >= least_score or bool(np.ptp(self.waypoints, axis=0).max() > 3 * self.sides[0])

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(np.diff(self.waypoints, axis=0), axis=1).sum())

    @property
    def mean_speed(self) -> float:
        """While under way; or throughout, for one that only ever crawls."""
        if self._moving_seconds:
            return self._driven / self._moving_seconds
        return self.distance / max(self.last_seconds - self.first_seconds, 1e-3)

    def follow(self, path: Array, gates: list[Gate]) -> None:
        """Take the next stretch of its path."""
        if self._last is None:
            self._watches = [GateWatch(number, gate, self.sides[1] / 3) for number, gate in enumerate(gates)]
            self.waypoints.append(path["centre"][0].copy())
        else:
            path = np.concatenate([self._last, path])
        self._last, seconds = path[-1:].copy(), path["seconds"]
        self.first_seconds, self.last_seconds = min(self.first_seconds, seconds[0]), seconds[-1]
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
