"""A track's sightings to its path: a smoothed place, angle and velocity for each frame, with short gaps filled."""

import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.motion import LONGEST_GAP
from yolo_obb.tracking.sightings import aligned, completed, is_cut

PATH = np.dtype([
    ("step", np.int64),
    ("seconds", np.float64),
    ("score", np.float64),  # NaN in a gap
    ("centre", np.float64, 2),
    ("radians", np.float64),
    ("velocity", np.float64, 2),  # NaN where a lone sighting gives none
])  # fmt: skip
# Seconds either side. A longer span would cut the corners of a turn.
_PLACE_SPAN, _SPEED_SPAN = 0.12, 0.4
_LONGEST_RUN_GAP = LONGEST_GAP + 0.6
REACH = _LONGEST_RUN_GAP + 2  # seconds either side of a frame that can affect it


def smoothed(sightings: Array, sides: Array, times: Array) -> Array:
    """`sides` are the vehicle's steady length and width; `times` has each step's time, and NaN in other shots."""
    gaps = np.flatnonzero(np.diff(sightings["seconds"]) > _LONGEST_RUN_GAP) + 1
    return np.concatenate([_smoothed_run(run, sides, times) for run in np.split(sightings, gaps)])


def _smoothed_run(sightings: Array, sides: Array, times: Array) -> Array:
    seconds, radians = sightings["seconds"], _steady_angles(sightings, sides)
    centres = completed(sightings, radians, sides)
    weights = np.maximum(sightings["score"], 0.05) ** 2 * np.where(is_cut(sightings), 0.3, 1)
    places = _local_lines(seconds, np.column_stack([centres, radians]), weights, _PLACE_SPAN, 0)[0]
    velocities = _local_lines(seconds, centres, weights, _SPEED_SPAN, 1)[1]

    steps = np.arange(sightings["step"][0], sightings["step"][-1] + 1)
    path = np.zeros(len(steps), PATH)
    path["step"], path["seconds"], path["score"] = steps, times[steps], np.nan
    path["score"][sightings["step"] - steps[0]] = sightings["score"]
    path = path[np.isfinite(path["seconds"])]
    filled = np.column_stack([np.interp(path["seconds"], seconds, one) for one in np.hstack([places, velocities]).T])
    path["centre"], path["radians"], path["velocity"] = filled[:, :2], filled[:, 2], filled[:, 3:]
    return path


def _steady_angles(sightings: Array, sides: Array) -> Array:
    """With no jumps. A box that is cut, or nearly square, does not show which of its sides is the vehicle's length."""
    is_telling = (sightings["sides"][:, 0] > np.sqrt(sides[0] / sides[1]) * sightings["sides"][:, 1]) & (
        sightings["sides"][:, 0] > 1.2 * sides[1]
    )
    if not is_telling.any():
        return np.unwrap(sightings["radians"], period=np.pi / 2)
    telling = sightings[is_telling]
    trend = np.interp(sightings["seconds"], telling["seconds"], np.unwrap(telling["radians"], period=np.pi))
    return aligned(sightings, trend)[0]


def _local_lines(seconds: Array, values: Array, weights: Array, span: float, fewest: int) -> tuple[Array, Array]:
    """The level and slope of a line fitted round each time, to at least `fewest` samples on either side."""
    index, count = np.arange(len(seconds)), len(seconds)
    # At a run's ends the window slides inwards, so that it keeps its length.
    middles = seconds.clip(seconds[0] + span, max(seconds[-1] - span, seconds[0] + span))
    low = np.minimum(np.searchsorted(seconds, middles - span - 1e-9), index - fewest).clip(0)
    high = np.maximum(np.searchsorted(seconds, middles + span + 1e-9), index + fewest + 1).clip(0, count)
    time, weights, origin = (seconds - seconds[0])[:, None], weights[:, None], values[0]

    def mean(terms: Array) -> Array:
        sums = np.vstack([np.zeros(terms.shape[1] + 1), np.hstack([terms * weights, weights]).cumsum(0)])
        window = sums[high] - sums[low]
        return window[:, :-1] / window[:, -1:]

    mean_time, mean_value, has_slope = mean(time), mean(values - origin), (high - low > 1)[:, None]
    variance = np.where(has_slope, mean(time**2) - mean_time**2, np.inf)
    slope = (mean(time * (values - origin)) - mean_time * mean_value) / variance
    return origin + mean_value + slope * (time - mean_time), np.where(has_slope, slope, np.nan)
