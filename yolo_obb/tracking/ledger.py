"""Every frame's pose and sightings, kept until the end, when the paths can be smoothed with hindsight."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.camera import Pose
from yolo_obb.tracking.sightings import SIGHTING
from yolo_obb.tracking.smoothing import REACH, smoothed
from yolo_obb.tracking.spool import Spool
from yolo_obb.tracking.vehicles import Vehicle

_STEP = np.dtype([
    ("source", np.int32),
    ("frame", np.int32),
    ("seconds", np.float64),
    ("size", np.int32, 2),
    ("shot", np.int32),
    ("to_frame", np.float64, (3, 3)),
    ("end", np.int64),  # of its sightings in the spool
])  # fmt: skip
_STRETCH_SECONDS = 15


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
        self._steps, self._sightings = Spool(_STEP), Spool(SIGHTING)

    def add(self, moment: Moment, sightings: Array) -> None:
        self._sightings.append(sightings[sightings["track"] >= 0])
        source, pose = self.sources.setdefault(moment.source, len(self.sources)), moment.pose
        step = source, moment.frame, moment.seconds, moment.shape[::-1], pose.shot, np.linalg.inv(pose.to_ground)
        self._steps.append(np.array([(*step, self._sightings.count)], _STEP))

    def steps(self) -> Array:
        return self._steps.read(0, self._steps.count)

    def stretches(self, vehicles: dict[int, Vehicle], aliases: dict[int, int]) -> Iterator[list[tuple[Vehicle, Array]]]:
        """A few seconds at a time: each vehicle with its path, while its centre is in view. Keys are the tracks'."""
        steps = self.steps()
        seconds, starts = steps["seconds"], np.append(0, steps["end"])
        edges = [*np.flatnonzero(np.diff(seconds // _STRETCH_SECONDS, prepend=-np.inf)).tolist(), len(steps)]
        for first, end in itertools.pairwise(edges):
            low, high = np.searchsorted(seconds, [seconds[first] - REACH, seconds[end - 1] + REACH])
            sightings = self._sightings.read(starts[low], starts[high]).copy()
            keys, places = np.unique(sightings["track"], return_inverse=True)
            sightings["track"] = np.array([aliases.get(key, key) for key in keys.tolist()], int)[places]
            sightings = sightings[np.argsort(sightings["track"], kind="stable")]
            keys, firsts = np.unique(sightings["track"], return_index=True)
            paths = []
            for key, own in zip(keys.tolist(), np.split(sightings, firsts[1:]), strict=False):
                if vehicle := vehicles.get(key):
                    path = smoothed(own, vehicle.sides, seconds)
                    path = path[(path["step"] >= first) & (path["step"] < end)]
                    at = steps[path["step"]]
                    paths.append((vehicle, path[(at["shot"] == vehicle.shot) & shows(at, path["centre"])]))
            yield [(vehicle, path) for vehicle, path in paths if len(path)]

    def close(self) -> None:
        self._steps.close()
        self._sightings.close()


def shows(steps: Array, points: Array) -> Array:
    """Whether each step's frame holds its point on the ground."""
    seen = affine.project_each(steps["to_frame"], points[:, None])[:, 0]
    return affine.within(seen, steps["size"])
