"""tracks.csv, vehicles.csv, counts.csv and movements.csv."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.inference.table import COLUMNS, box_columns, csv_cell, csv_lines, header_line
from yolo_obb.tracking.traffic import COUNT_COLUMNS, INTERVAL_COLUMNS, MOVEMENT_COLUMNS, Row, Traffic
from yolo_obb.tracking.vehicles import KMH, UNDER_WAY, Vehicle
from yolo_obb.utils import files

_VEHICLE_COLUMNS = [
    *("track_id", "class", "length_class_estimate", "score", "state", "first_time_s", "last_time_s", "first_seen"),
    *("from_gate", "to_gate", "length_px", "width_px", "distance_px", "mean_speed_px_s", "top_speed_px_s"),
]
_VEHICLE_METRES = ["length_m", "width_m", "distance_m", "mean_speed_kmh", "top_speed_kmh"]


def write_tracks(
    path: Path, stretches: Iterable[list[tuple[Vehicle, Array]]], traffic: Traffic, sources: list[str]
) -> None:
    scale = traffic.metres_a_pixel
    header = [*COLUMNS, "track_id", "heading_deg", "speed_px_s", *(["x_m", "y_m", "speed_kmh"] if scale else [])]
    source_cells, class_cells = (np.array(list(map(csv_cell, texts)), object) for texts in (sources, traffic.names))
    with files.replacing(path) as file:
        file.write(header_line(header))
        for stretch in filter(None, stretches):
            rows = np.concatenate([path for _, path in stretch])
            facts = [(one.id, one.class_index, one.has_moved, one.sides[0]) for one, _ in stretch]
            order = np.argsort(rows["step"], kind="stable")
            rows, owners = rows[order], np.repeat(facts, [len(path) for _, path in stretch], 0)[order]
            (ids, classes, has_moved), lengths = owners[:, :3].astype(int).T, owners[:, 3]
            at = traffic.steps[rows["step"]]
            known = np.where(at["shot"] == 0, 1, np.nan)
            speeds = np.linalg.norm(rows["velocity"], axis=1) * known
            headings = np.degrees(np.arctan2(*rows["velocity"].T[::-1])).round(1) % 360
            headings[~((speeds > UNDER_WAY * lengths) & (has_moved > 0))] = np.nan
            columns = [source_cells[at["source"]], at["frame"], at["seconds"].round(6), class_cells[classes]]
            columns += [rows["score"].round(5), *box_columns(to_corners(rows["box"]))]
            columns += [ids, headings, speeds.round(2)]
            if scale:
                columns += [*(rows["centre"].T * scale * known).round(3), (speeds * scale * KMH).round(2)]
            file.write(csv_lines(columns))


def write_totals(folder: Path, traffic: Traffic) -> None:
    columns = _VEHICLE_COLUMNS + _VEHICLE_METRES * bool(traffic.metres_a_pixel)
    _write(folder / "vehicles.csv", columns, (_vehicle_row(vehicle, traffic) for vehicle in traffic.vehicles))
    _write(folder / "counts.csv", COUNT_COLUMNS + INTERVAL_COLUMNS, traffic.count_rows())
    _write(folder / "movements.csv", MOVEMENT_COLUMNS + INTERVAL_COLUMNS, traffic.movement_rows())


def _vehicle_row(vehicle: Vehicle, traffic: Traffic) -> Row:
    first, last, moves = vehicle.first_seconds, vehicle.last_seconds, traffic.movements_of(vehicle)
    gates = (moves[0].entry, moves[-1].exit) if moves else (None, None)
    cells = [vehicle.id, *traffic.kind(vehicle), round(vehicle.score, 3), "moving" if vehicle.has_moved else "parked"]
    cells += [round(first, 3), round(last, 3), traffic.survey.clock(first), *map(traffic.gate_name, gates)]
    if not vehicle.shot:  # another shot has a scale of its own
        travel = np.array([vehicle.distance, vehicle.mean_speed, vehicle.top_speed]) * vehicle.has_moved
        pixels = np.append(vehicle.sides, travel)
        cells += pixels.round(2).tolist()
        if scale := traffic.metres_a_pixel:
            cells += (pixels * scale * (1, 1, 1, KMH, KMH)).round(2).tolist()
    return dict(zip(_VEHICLE_COLUMNS + _VEHICLE_METRES, cells, strict=False))


def _write(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    text = io.StringIO()
    table = csv.DictWriter(text, columns)
    table.writeheader()
    for row in rows:
        table.writerow({name: files.table_text(cell) if isinstance(cell, str) else cell for name, cell in row.items()})
    files.write(path, text.getvalue())
