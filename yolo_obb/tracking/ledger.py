"""Every frame's pose and detections, kept until the end, when the paths can be smoothed with hindsight."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.camera import Pose
from yolo_obb.tracking.detections import DETECTION, Claim, extents
from yolo_obb.tracking.smoothing import REACH, smoothed
from yolo_obb.tracking.spool import Spool
from yolo_obb.tracking.vehicles import Vehicle

_STEP = np.dtype([
    ("source", np.int32),
    ("frame", np.int32),
    ("seconds", np.float64),
    ("size", np.int32, 2),
    ("shot", np.int32),
    ("to_ground", np.float64, (3, 3)),
    ("to_frame", np.float64, (3, 3)),
    ("end", np.int64),  # of its detections in the spool
])  # fmt: skip
_STRETCH_SECONDS = 15
_BATCH = 20_000  # detections
_LEAST_SHARE_SHOWN = 0.25  # of a box's width or height


class Moment(NamedTuple):
    """A frame, without its pixels."""

    source: str
    frame: int
    seconds: float
    shape: tuple[int, int]
    pose: Pose


class Ledger:
    def __init__(self) -> None:
        self.sources: dict[str, int] = {}
        self._steps, self._detections = Spool(_STEP), Spool(DETECTION)

    def add(self, moment: Moment, detections: Array) -> None:
        self._detections.append(detections[detections["track"] >= 0])
        source, pose = self.sources.setdefault(moment.source, len(self.sources)), moment.pose
        step = source, moment.frame, moment.seconds, moment.shape[::-1], pose.shot, pose.to_ground
        self._steps.append(np.array([(*step, np.linalg.inv(pose.to_ground), self._detections.count)], _STEP))

    def steps(self) -> Array:
        return self._steps.read(0, self._steps.count)

    def detections(self, claims: dict[int, Claim]) -> Iterator[Array]:
        """Those that the tracks claim, a batch at a time."""
        for start in range(0, self._detections.count, _BATCH):
            yield self._read(start, min(start + _BATCH, self._detections.count), claims)

    def stretches(
        self, vehicles: dict[int, Vehicle], claims: dict[int, Claim]
    ) -> Iterator[list[tuple[Vehicle, Array]]]:
        """A few seconds at a time: each vehicle with its path, while it is in view. Keys are the tracks'."""
        steps, claims = self.steps(), {key: claim for key, claim in claims.items() if claim.key in vehicles}
        seconds, starts = steps["seconds"], np.append(0, steps["end"])
        edges = [*np.flatnonzero(np.diff(seconds // _STRETCH_SECONDS, prepend=-np.inf)).tolist(), len(steps)]
        for first, end in itertools.pairwise(edges):
            low, high = np.searchsorted(seconds, [seconds[first] - REACH, seconds[end - 1] + REACH])
            detections = self._read(starts[low], starts[high], claims)
            detections = detections[np.argsort(detections["track"], kind="stable")]
            keys, firsts = np.unique(detections["track"], return_index=True)
            paths = []
            for key, own in zip(keys.tolist(), np.split(detections, firsts[1:]), strict=False):
                vehicle = vehicles[key]
                path = smoothed(own, vehicle.best_view, vehicle.shot, steps)
                path = path[(path["step"] >= first) & (path["step"] < end)]
                paths.append((vehicle, path[_is_in_view(path, steps["size"][path["step"]])]))
            yield [(vehicle, path) for vehicle, path in paths if len(path)]

    def close(self) -> None:
        self._steps.close()
        self._detections.close()

    def _read(self, start: int, end: int, claims: dict[int, Claim]) -> Array:
        detections = self._detections.read(start, end).copy()
        given, places = np.unique(detections["track"], return_inverse=True)
        keys, firsts, lasts = np.reshape([claims.get(key, (-1, np.inf, 0)) for key in given.tolist()], (-1, 3))[
            places
        ].T
        detections["track"] = keys
        return detections[(detections["seconds"] >= firsts) & (detections["seconds"] <= lasts)]


def _is_in_view(path: Array, sizes: Array) -> Array:
    """A row that fills a gap needs its centre in the frame. One that was detected may lie somewhat further out."""
    centres, sides, radians = path["box"][:, :2], path["box"][:, 2:4], np.radians(path["box"][:, 4])
    slack = (0.5 - _LEAST_SHARE_SHOWN) * extents(sides, radians) * np.isfinite(path["score"])[:, None]
    return affine.within(centres + slack, sizes + 2 * slack)


def shows(steps: Array, points: Array) -> Array:
    """Whether each step's frame holds its point on the ground."""
    seen = affine.project_each(steps["to_frame"], points[:, None])[:, 0]
    return affine.within(seen, steps["size"])
