"""The rows of tracks.csv, vehicles.csv, counts.csv and movements.csv."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from yolo_obb.analytics.traffic import Traffic
from yolo_obb.analytics.vehicles import UNDER_WAY, Vehicle
from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.inference.table import COLUMNS, box_columns
from yolo_obb.tracking.paths import Chunk
from yolo_obb.tracking.smoothing import Trajectory

_LENGTHS, _SPEEDS = ("length", "width", "distance"), ("mean_speed", "top_speed")  # attributes of `Vehicle`
_CLASS_COLUMNS = ["class", "length_class_estimate"]
_TOTAL_COLUMNS = [*_CLASS_COLUMNS, "count", "interval_start", "interval_end", "observed_s", "partial"]
_PARTIAL_FRAMES = 1.01  # an interval is partial if more than so many frames of it were not observed


class Table(list[dict[str, Any]]):
    """A list of rows, each a dict by column name. `columns` names them, even if there are no rows."""

    def __init__(self, columns: list[str], rows: Iterable[Sequence[Any]]) -> None:
        super().__init__(dict(zip(columns, cells, strict=True)) for cells in rows)
        self.columns = columns


def track_header(traffic: Traffic) -> list[str]:
    on_ground = ["x_m", "y_m", "speed_kmh"] if traffic.ground.metres_a_pixel else []
    return [*COLUMNS, "track_id", "heading_deg", "speed_px_s", *on_ground]


def track_columns(traffic: Traffic, chunk: Chunk, sources: list[str], names: list[str]) -> list[Array]:
    """Return the columns of `track_header` for a chunk, in order of time. An empty cell is NaN.

    `sources` and `names` are the text to put in the `source` and `class` columns.
    """
    path, vehicles = Trajectory.concatenate([path for _, path in chunk]), [traffic.vehicles[key] for key, _ in chunk]
    facts = [(one.track.id, one.track.class_index, one.has_moved, one.length) for one in vehicles]
    order = np.argsort(path.frame, kind="stable")
    ids, classes, has_moved, lengths = np.repeat(facts, [len(part) for _, part in chunk], 0)[order].T
    path, frames, ground = path[order], traffic.frames[path.frame[order]], traffic.ground
    speeds = np.where(frames.shot == 0, np.linalg.norm(path.velocity, axis=1), np.nan)
    headings = np.degrees(np.arctan2(path.velocity[:, 1], path.velocity[:, 0])).round(1) % 360
    headings[~((speeds > UNDER_WAY * lengths) & (has_moved > 0))] = np.nan
    columns = [np.array(sources, object)[frames.source], frames.number, frames.seconds.round(6)]
    columns += [np.array(names, object)[classes.astype(int)], path.score.round(5), *box_columns(to_corners(path.box))]
    columns += [ids.astype(int), headings, speeds.round(2)]
    if ground.metres_a_pixel:
        columns += [*ground.locate(path.box[:, :2], frames).T.round(3), ground.speeds(speeds, path.centre).round(2)]
    return columns


def vehicle_table(traffic: Traffic) -> Table:
    """A row for each vehicle. `_vehicle_cells` gives its cells, in the order of these columns."""
    columns = ["track_id", *_CLASS_COLUMNS, "score", "state", "first_time_s", "last_time_s", "first_seen"]
    columns += ["from_gate", "to_gate", *(f"{name}_px" for name in _LENGTHS), *(f"{name}_px_s" for name in _SPEEDS)]
    if traffic.ground.metres_a_pixel:
        columns += [f"{name}_m" for name in _LENGTHS] + [f"{name}_kmh" for name in _SPEEDS]
    return Table(columns, (_vehicle_cells(traffic, vehicle) for vehicle in traffic.vehicles.values()))


def _vehicle_cells(traffic: Traffic, vehicle: Vehicle) -> list[Any]:
    """Lengths and speeds are None outside shot 0, since another shot has a scale of its own."""
    track, ground, movements, place = vehicle.track, traffic.ground, vehicle.movements, vehicle.waypoints[0]
    score, *times = np.round([track.score, vehicle.first_seconds, vehicle.last_seconds], 3).tolist()
    gates = map(traffic.rules.gate_name, (movements[0].entry, movements[-1].exit) if movements else (None, None))
    cells = [track.id, *traffic.classes_of(vehicle), score, "moving" if vehicle.has_moved else "parked", *times]
    cells += [traffic.rules.clock(vehicle.first_seconds), *gates]
    lengths, speeds = (np.array([getattr(vehicle, name) for name in names]) for names in (_LENGTHS, _SPEEDS))
    on_ground = [*ground.lengths(lengths, place), *ground.speeds(speeds, place)] if ground.metres_a_pixel else []
    return cells + [None if track.shot else value for value in np.round([*lengths, *speeds, *on_ground], 2).tolist()]


def count_table(traffic: Traffic) -> Table:
    """Crossings, with a row for every interval, gate, direction and class, so that a zero shows."""
    counts = Counter(
        (traffic.rules.interval_of(crossing.seconds), crossing.gate, crossing.side, traffic.classes_of(vehicle))
        for vehicle in traffic.vehicles.values()
        for crossing in vehicle.crossings
    )
    gates, kinds, rows = traffic.rules.gates, sorted({key[3] for key in counts}) or [("", "")], []
    intervals = range(traffic.rules.interval_of(traffic.frames.seconds[-1]) + 1)
    for interval, number, side, kind in product(intervals, range(len(gates)), (1, -1), kinds):
        cells = gates[number].name, gates[number].direction(side), *kind, counts[interval, number, side, kind]
        rows.append((*cells, *_interval_cells(traffic, interval, [number])))
    return Table(["gate", "direction", *_TOTAL_COLUMNS], rows)


def movement_table(traffic: Traffic) -> Table:
    """Movements from gate to gate. Each counts in the interval in which it began."""
    counts = Counter(
        (traffic.rules.interval_of(movement.seconds), (movement.entry, movement.exit), traffic.classes_of(vehicle))
        for vehicle in traffic.vehicles.values()
        for movement in vehicle.movements
    )
    rows = []
    for (interval, gates, kind), count in counts.items():
        status = "unmatched exit" if gates[0] is None else "unmatched entry" if gates[1] is None else "matched"
        times = _interval_cells(traffic, interval, [number for number in gates if number is not None])
        rows.append((interval, *map(traffic.rules.gate_name, gates), status, *kind, count, *times))
    return Table(["from_gate", "to_gate", "status", *_TOTAL_COLUMNS], (row[1:] for row in sorted(rows)))


def _interval_cells(traffic: Traffic, interval: int, gates: list[int]) -> tuple[str, str, float, bool]:
    """Return the interval's start and end, how long the least observed of `gates` was in view, and if that is short."""
    rules, observed = traffic.rules, min(traffic.observed_seconds[number][interval] for number in gates)
    start = interval * rules.interval - rules.start_seconds % rules.interval
    observed_s = float(round(min(observed, rules.interval), 2))
    is_partial = bool(observed < rules.interval - _PARTIAL_FRAMES * traffic.durations[-1])
    return rules.clock(start), rules.clock(start + rules.interval), observed_s, is_partial
