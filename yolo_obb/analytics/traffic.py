"""A flight's traffic: its vehicles, with the rules by which they are counted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yolo_obb import config
from yolo_obb.analytics.gates import Gate, find_inner_sides
from yolo_obb.analytics.vehicles import Vehicle
from yolo_obb.camera.ground import Frames, GroundMap, calibrate, project_rows
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.paths import Paths


@dataclass(frozen=True)
class CountingRules:
    """The keys of `config.Counting`, with their files read.

    `length_classes` has each class's longest length in metres, in rising order. `interval` is in seconds.
    """

    gates: list[Gate]
    length_classes: dict[str, float]
    interval: float
    start_seconds: float  # since midnight
    has_start: bool

    def interval_of(self, seconds: Array | float) -> Any:
        """Return the interval of each time. They lie on round clock times, so 0 may begin before the flight."""
        return np.floor((seconds + self.start_seconds % self.interval) / self.interval).astype(int)

    def clock(self, seconds: float) -> str:
        """Format the time of day, or without `start` the time since the first frame."""
        minutes, second = divmod(round(self.start_seconds + seconds), 60)
        return f"{minutes // 60 % 24 if self.has_start else minutes // 60:02}:{minutes % 60:02}:{second:02}"

    def gate_name(self, number: int | None) -> str:
        return "" if number is None else self.gates[number].name


@dataclass(frozen=True)
class Traffic:
    """Everything that the tables and the report are made from. `vehicles` are by id, and `names` are the classes'."""

    rules: CountingRules
    ground: GroundMap
    vehicles: dict[int, Vehicle]
    names: list[str]
    frames: Frames

    @cached_property
    def durations(self) -> Array:
        """The seconds for which each frame lasts."""
        gaps = np.diff(self.frames.seconds)
        return np.append(gaps, np.median(gaps) if len(gaps) else 0)

    @property
    def lost_spans(self) -> list[tuple[float, float]]:
        """The start and end, in seconds, of each time that the camera could not be tied to the first frame."""
        edges = np.flatnonzero(np.diff(self.frames.shot > 0, prepend=False, append=False)).reshape(-1, 2)
        times = np.append(self.frames.seconds, self.frames.seconds[-1] + self.durations[-1])
        return [(start, end) for start, end in times[edges].round(3).tolist()]

    @cached_property
    def observed_seconds(self) -> list[Array]:
        """For each gate, the seconds of each interval for which its middle was in view."""
        frames, intervals = self.frames, self.rules.interval_of(self.frames.seconds)
        middles = (np.tile((gate.start + gate.end) / 2, (len(frames), 1)) for gate in self.rules.gates)
        in_view = (affine.within(project_rows(frames.to_frame, middle), frames.size) for middle in middles)
        return [np.bincount(intervals, self.durations * (frames.shot == 0) * is_shown) for is_shown in in_view]

    def classes_of(self, vehicle: Vehicle) -> tuple[str, str]:
        """Return its class, and its length class. The second is empty where there is no scale."""
        name, limits = self.names[vehicle.track.class_index], self.rules.length_classes
        if vehicle.track.shot or not self.ground.metres_a_pixel:
            return name, ""
        metres = self.ground.lengths(vehicle.length, vehicle.waypoints[0])
        return name, next((length_class for length_class in limits if metres <= limits[length_class]), [*limits][-1])


def measure_traffic(paths: Paths, rules: CountingRules, calibration: config.Calibration, min_score: float) -> Traffic:
    """Measure each track along its path, drop the false alarms, and find the scale from the vehicles that are left."""
    vehicles = {track.id: Vehicle(track, [] if track.shot else rules.gates) for track in paths.tracks}
    for chunk in paths.chunks(vehicles):
        for track_id, path in chunk:
            vehicles[track_id].update(path, paths.frames.shot[path.frame] == vehicles[track_id].track.shot)
    inner_sides = find_inner_sides(rules.gates)
    for vehicle in vehicles.values():
        vehicle.finish(inner_sides)
    vehicles = {track_id: vehicle for track_id, vehicle in vehicles.items() if vehicle.is_real(min_score)}
    located = [vehicle for vehicle in vehicles.values() if not vehicle.track.shot]
    lengths, names = np.array([one.length for one in located]), [paths.names[one.track.class_index] for one in located]
    return Traffic(rules, calibrate(calibration, lengths, names), vehicles, paths.names, paths.frames)
