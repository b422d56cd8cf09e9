"""report.html: one page that needs no other file, no script and no network."""

import base64
import math
from collections import Counter
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import resized
from yolo_obb.tracking.saved import base_name
from yolo_obb.tracking.traffic import Traffic
from yolo_obb.tracking.vehicles import KMH, Vehicle
from yolo_obb.utils import files

_MOST_DRAWN, _PICTURE_SIDE, _MOST_BARS = 4000, 1600, 24
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 86_400)


def write_report(path: Path, traffic: Traffic, first_frame: Array | None, sources: list[str], detector: str) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    located = [one for one in traffic.vehicles if not one.shot]
    moving = [one for one in located if one.has_moved]
    page = pages.get_template("report.html").render(
        traffic=traffic,
        survey=traffic.survey,
        sources=list(map(base_name, sources)),
        detector=detector,
        seconds=traffic.steps["seconds"][-1] + traffic.durations[-1],
        moving=sum(one.has_moved for one in traffic.vehicles),
        map=None if first_frame is None else _map(first_frame, located),
        timeline=_timeline(traffic, moving),
        speeds=_speeds(traffic, moving),
        counts=_counts(traffic),
        turns=Counter((move.entry, move.exit) for one in moving for move in traffic.movements_of(one)),
        kinds=Counter((traffic.kind(one), one.has_moved) for one in traffic.vehicles),
    )
    files.write(path, page)


def _map(image: Array, vehicles: list[Vehicle]) -> dict[str, Any]:
    height, width = image.shape[:2]
    factor = min(_PICTURE_SIDE / max(height, width), 1)
    jpeg = cv2.imencode(
        ".jpg", resized(image, round(height * factor), round(width * factor)), [cv2.IMWRITE_JPEG_QUALITY, 80]
    )
    drawn = vehicles[:: math.ceil(len(vehicles) / _MOST_DRAWN) or 1]
    points = np.vstack([(0, 0), (width, height), *(one.waypoints for one in drawn)])
    paths, margin = [], np.ptp(points, axis=0).max() / 80
    for one in drawn:
        x, y = one.waypoints[-1] - one.waypoints[0]
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in one.waypoints)
        paths.append({"vehicle": one, "points": line, "hue": round(math.degrees(math.atan2(y, x))) % 360})
    return {
        "picture": base64.b64encode(jpeg[1]).decode(),
        "size": (width, height),
        "view": [*(points.min(0) - margin).round(), *(np.ptp(points, axis=0) + 2 * margin).round()],
        "paths": paths,
    }


def _timeline(traffic: Traffic, moving: list[Vehicle]) -> dict[str, Any]:
    """Crossings, or without gates the arrivals of moving vehicles."""
    times = [crossing.seconds for one in moving for crossing in one.crossings]
    times = times if traffic.survey.gates else [one.first_seconds for one in moving]
    end = traffic.steps["seconds"][-1]
    step = next(step for step in _ROUND_SECONDS if end / step < _MOST_BARS)
    counts = np.bincount((np.array(times) // step).astype(int), minlength=int(end // step) + 1)
    return {
        "step": step,
        "bars": [(traffic.survey.clock(at * step), count) for at, count in enumerate(counts.tolist())],
    }


def _speeds(traffic: Traffic, moving: list[Vehicle]) -> dict[str, Any] | None:
    if not moving:
        return None
    scale = traffic.metres_a_pixel
    speeds = np.array([one.mean_speed for one in moving]) * (KMH * scale if scale else 1)
    step = next(
        digit * 10**power for power in range(12) for digit in (1, 2, 5) if speeds.max() / digit / 10**power < 20
    )
    return {
        "unit": "km/h" if scale else "px/s",
        "percentiles": np.percentile(speeds, (15, 50, 85)).tolist(),
        "bars": [(at * step, count) for at, count in enumerate(np.bincount((speeds // step).astype(int)).tolist())],
    }


def _counts(traffic: Traffic) -> dict[str, Any]:
    """A row an interval, and a column for each gate and direction."""
    totals, partial = Counter[tuple[str, tuple[str, str]]](), set()
    for row in traffic.count_rows():
        key = f"{row['interval_start']} to {row['interval_end']}", (row["gate"], row["direction"])
        totals[key] += row["count"]
        partial |= {key} if row["partial"] else set()
    intervals, columns = (list(dict.fromkeys(key[part] for key in totals)) for part in (0, 1))
    return {"intervals": intervals, "columns": columns, "totals": totals, "partial": partial}
