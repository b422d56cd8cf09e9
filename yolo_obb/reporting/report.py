"""report.html: one page that needs no other file, no script and no network.

This module works out the figures, and the template beside it lays them out. To add a column to the table of vehicle
kinds, add a line to `_KIND_COLUMNS`. For a new section, pass its figures from `write_report` to the template.
"""

import base64
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from yolo_obb.analytics.tables import count_table
from yolo_obb.analytics.traffic import Traffic
from yolo_obb.analytics.vehicles import Vehicle
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import resized
from yolo_obb.utils import files

_MAX_PATHS, _MAX_TIME_BARS, _MAX_SPEED_BARS = 4000, 24, 20
_PICTURE_SIDE, _JPEG_OPTIONS = 1600, [cv2.IMWRITE_JPEG_QUALITY, 80]  # the side is in pixels
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 86_400)
_ROUND_SPEEDS = [digit * 10**power for power in range(12) for digit in (1, 2, 5)]
_KIND_COLUMNS = {  # each heading, and its cell for the vehicles of one kind
    "moving": lambda vehicles, traffic: sum(one.has_moved for one in vehicles),
    "parked": lambda vehicles, traffic: sum(not one.has_moved for one in vehicles),
}


def write_report(path: Path, traffic: Traffic, first_frame: Array | None, file_names: list[str], detector: str) -> None:
    """Write the page. `file_names` are the flight's videos, and `detector` says where the boxes came from."""
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    located = [one for one in traffic.vehicles.values() if not one.track.shot]
    moving, kinds = [one for one in located if one.has_moved], defaultdict(list)
    for vehicle in traffic.vehicles.values():
        kinds[traffic.classes_of(vehicle)].append(vehicle)
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        traffic=traffic,
        sources=file_names,
        detector=detector,
        map=None if first_frame is None else _map(first_frame, located),
        timeline=_timeline(traffic, moving),
        speeds=_speeds(traffic, moving) if moving else None,
        counts=_counts(traffic),
        turns=Counter((move.entry, move.exit) for one in moving for move in one.movements),
        kinds=kinds,
        kind_columns=_KIND_COLUMNS,
    )
    files.write(path, page)


def _map(image: Array, vehicles: list[Vehicle]) -> dict[str, Any]:
    """The first frame, and an even sample of the paths. A path's hue is its overall direction."""
    height, width = image.shape[:2]
    factor = min(_PICTURE_SIDE / max(height, width), 1)
    jpeg = cv2.imencode(".jpg", resized(image, round(height * factor), round(width * factor)), _JPEG_OPTIONS)[1]
    drawn = vehicles[:: math.ceil(len(vehicles) / _MAX_PATHS) or 1]
    points = np.vstack([(0, 0), (width, height), *(one.waypoints for one in drawn)])
    paths, margin = [], np.ptp(points, axis=0).max() / 80
    for one in drawn:
        x, y = one.waypoints[-1] - one.waypoints[0]
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in one.waypoints)
        paths.append({"vehicle": one, "points": line, "hue": round(math.degrees(math.atan2(y, x))) % 360})
    return {
        "picture": base64.b64encode(jpeg).decode(),
        "size": (width, height),
        "view": [*(points.min(0) - margin).round(), *(np.ptp(points, axis=0) + 2 * margin).round()],
        "paths": paths,
    }


def _timeline(traffic: Traffic, moving: list[Vehicle]) -> dict[str, Any]:
    """A histogram in time of the crossings, or without gates of the arrivals of moving vehicles."""
    times = [crossing.seconds for one in moving for crossing in one.crossings]
    times = times if traffic.rules.gates else [one.first_seconds for one in moving]
    end = traffic.frames.seconds[-1]
    step = next(step for step in _ROUND_SECONDS if end / step < _MAX_TIME_BARS)
    counts = np.bincount((np.array(times) // step).astype(int), minlength=int(end // step) + 1).tolist()
    return {"step": step, "bars": [(traffic.rules.clock(bar * step), count) for bar, count in enumerate(counts)]}


def _speeds(traffic: Traffic, moving: list[Vehicle]) -> dict[str, Any]:
    """A histogram of the vehicles' mean speeds."""
    speeds = np.array([traffic.ground.speeds(one.mean_speed, one.waypoints[0]) for one in moving])
    step = next(step for step in _ROUND_SPEEDS if speeds.max() / step < _MAX_SPEED_BARS)
    bars = [(bar * step, count) for bar, count in enumerate(np.bincount((speeds // step).astype(int)).tolist())]
    return {"unit": traffic.ground.speed_unit, "percentiles": np.percentile(speeds, (15, 50, 85)), "bars": bars}


def _counts(traffic: Traffic) -> dict[str, Any]:
    """The crossings, with a row for each interval and a column for each gate and direction."""
    totals, partial = Counter[tuple[str, tuple[str, str]]](), set()
    for row in count_table(traffic):
        key = f"{row['interval_start']} to {row['interval_end']}", (row["gate"], row["direction"])
        totals[key] += row["count"]
        partial |= {key} if row["partial"] else set()
    intervals, columns = (list(dict.fromkeys(key[part] for key in totals)) for part in (0, 1))
    return {"intervals": intervals, "columns": columns, "totals": totals, "partial": partial}
