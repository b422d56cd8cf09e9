"""A track's detections to its path: a smoothed box, place and velocity for each frame, with short gaps filled."""

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.detections import axes, extents, is_cut
from yolo_obb.tracking.motion import LONGEST_GAP

PATH = np.dtype([
    ("step", np.int64),
    ("seconds", np.float64),
    ("score", np.float64),  # NaN in a gap
    ("box", np.float64, 5),  # cx, cy, the two sides and degrees, in its frame's pixels
    ("advance", np.float64, 2),  # over the ground since the row before, in lengths of the box
    ("centre", np.float64, 2),  # on the ground of its frame's shot
    ("velocity", np.float64, 2),  # on the ground of the vehicle's shot; NaN where a lone detection gives none
])  # fmt: skip
# Seconds either side. A longer span would cut the corners of a turn.
_PLACE_SPAN, _SIZE_SPAN, _SPEED_SPAN = 0.12, 0.4, 0.4
_LONGEST_RUN_GAP = LONGEST_GAP + 0.6
REACH = _LONGEST_RUN_GAP + 2  # seconds either side of a frame that can affect it
_LEAST_SCORE, _CUT_WEIGHT = 0.05, 0.3  # for the weight of a detection
_LEAST_LEAN = 0.3  # the cosine between a box's side and the way out of the frame, for the edge to have cut that side


def smoothed(detections: Array, best_view: Array, shot: int, steps: Array) -> Array:
    """`best_view` is the detection that shows most of the vehicle, and `steps` are the ledger's."""
    gaps = np.flatnonzero(np.diff(detections["seconds"]) > _LONGEST_RUN_GAP) + 1
    return np.concatenate([_smoothed_run(run, best_view, shot, steps) for run in np.split(detections, gaps)])


def _smoothed_run(detections: Array, best_view: Array, shot: int, steps: Array) -> Array:
    seconds, at = detections["seconds"], steps.take(detections["step"])
    weights = np.maximum(detections["score"], _LEAST_SCORE) ** 2 * np.where(is_cut(detections), _CUT_WEIGHT, 1)
    radians = _steady_angles(detections, weights)
    centres, sides = _completed(detections, radians, weights, best_view)

    # The camera's shake is real motion in the picture, so it is taken out for the smoothing and then put back.
    drift = np.vstack([(0, 0), (_carried(centres[:-1], at[:-1], at[1:]) - centres[:-1]).cumsum(0)])
    # Boxes whose angles disagree can still agree on their envelope, so the smoothed box is scaled to match that.
    envelopes = extents(sides, _aligned(detections, radians)[0])
    steady, envelopes = np.hsplit(_local_lines(seconds, np.hstack([centres - drift, envelopes]), weights)[0], 2)
    sides = np.exp(_local_lines(seconds, np.log(sides), weights, _SIZE_SPAN)[0])
    sides *= np.sqrt((envelopes.clip(1) / extents(sides, radians)).prod(1, keepdims=True))
    boxes = np.column_stack([steady + drift, sides, np.degrees(radians)])

    path = _filled(detections, boxes, steps)
    path["advance"][detections["step"][1:] - path["step"][0]] = np.diff(steady, axis=0) / sides[1:].max(1)[:, None]
    path["centre"] = _project(steps["to_ground"][path["step"]], path["box"][:, :2])
    path["velocity"] = np.nan
    if (known := at["shot"] == shot).any():
        places = _project(at["to_ground"][known], centres[known])
        velocities = _local_lines(seconds[known], places, weights[known], _SPEED_SPAN, fewest=1)[1]
        path["velocity"] = _interpolated(path["seconds"], seconds[known], velocities)
    return path


def _steady_angles(detections: Array, weights: Array) -> Array:
    """With no jumps. Four times the angle is averaged, which is the same whichever side a box calls its length."""
    turns = np.column_stack([np.cos(4 * detections["radians"]), np.sin(4 * detections["radians"])])
    cos, sin = _local_lines(detections["seconds"], turns, weights)[0].T
    return np.unwrap(np.arctan2(sin, cos)) / 4


def _aligned(detections: Array, radians: Array) -> tuple[Array, Array]:
    """Each one's angle and sides, described from within 45 degrees of `radians`."""
    quarters = np.round((detections["radians"] - radians) / (np.pi / 2))
    sides = np.where(quarters[:, None] % 2 == 0, detections["sides"], detections["sides"][:, ::-1])
    return detections["radians"] - quarters * np.pi / 2, sides


def _completed(detections: Array, radians: Array, weights: Array, best_view: Array) -> tuple[Array, Array]:
    """The centres and sides, with what the frame's edge hides. That is judged from the nearest whole boxes in time."""
    (own_radians, sides), seconds, is_whole = _aligned(detections, radians), detections["seconds"], ~is_cut(detections)
    if is_whole.all():
        return detections["centre"], sides
    if is_whole.any():
        whole_sides = _local_lines(seconds[is_whole], sides[is_whole], weights[is_whole], _SIZE_SPAN)[0]
        full_sides = _interpolated(seconds, seconds[is_whole], whole_sides)
    else:
        full_sides = _aligned(best_view[None], radians[np.abs(seconds - best_view["seconds"]).argmin()])[1]
    directions = axes(own_radians)
    leans = (directions @ detections["outward"][..., None])[..., 0]
    hidden = np.maximum(full_sides - sides, 0) * (np.abs(leans) > _LEAST_LEAN)
    return detections["centre"] + ((np.sign(leans) * hidden / 2)[:, None] @ directions)[:, 0], sides + hidden


def _filled(detections: Array, boxes: Array, steps: Array) -> Array:
    """A row for every step. In a gap, the box goes evenly over the ground from the one before to the one after."""
    seen = detections["step"]
    path = np.zeros(seen[-1] - seen[0] + 1, PATH)
    path["step"] = np.arange(seen[0], seen[-1] + 1)
    path["seconds"], path["score"] = steps["seconds"][path["step"]], np.nan
    path["score"][seen - seen[0]] = detections["score"]
    path["box"] = _interpolated(path["seconds"], detections["seconds"], boxes)
    if (is_gap := np.isnan(path["score"])).any():
        at, after = steps[path["step"][is_gap]], np.searchsorted(seen, path["step"][is_gap])
        start, end = (_carried(boxes[one, :2], steps[seen[one]], at) for one in (after - 1, after))
        shares = np.interp(at["seconds"], detections["seconds"], np.arange(len(seen))) - (after - 1)
        path["box"][is_gap, :2] = start + (end - start) * shares[:, None]
    return path


def _carried(points: Array, sources: Array, targets: Array) -> Array:
    """Where the ground at each point of a source step is in its target step. Between shots that is not known."""
    moved = _project(targets["to_frame"] @ sources["to_ground"], points)
    return np.where((sources["shot"] == targets["shot"])[:, None], moved, points)


def _project(matrices: Array, points: Array) -> Array:
    return affine.project_each(matrices, points[:, None])[:, 0]


def _interpolated(wanted: Array, seconds: Array, values: Array) -> Array:
    return np.column_stack([np.interp(wanted, seconds, column) for column in values.T])


def _local_lines(
    seconds: Array, values: Array, weights: Array, span: float = _PLACE_SPAN, fewest: int = 0
) -> tuple[Array, Array]:
    """The level and slope of a line fitted round each time, to at least `fewest` samples on either side."""
    index, count = np.arange(len(seconds)), len(seconds)
    # At a run's ends the window slides inwards, so that it keeps its length.
    middles = seconds.clip(seconds[0] + span, max(seconds[-1] - span, seconds[0] + span))
    low = np.maximum(np.minimum(np.searchsorted(seconds, middles - span - 1e-9), index - fewest), 0)
    high = np.minimum(np.maximum(np.searchsorted(seconds, middles + span + 1e-9), index + fewest + 1), count)
    time, offsets, width = (seconds - seconds[0])[:, None], values - values[0], values.shape[1]
    sums = np.zeros((count + 1, 3 + 2 * width))
    sums[1:] = (np.hstack([np.ones_like(time), time, time**2, offsets, time * offsets]) * weights[:, None]).cumsum(0)
    window = sums[high] - sums[low]
    means, has_slope = window / window[:, :1], (high - low > 1)[:, None]
    mean_time, mean_offset = means[:, 1:2], means[:, 3 : 3 + width]
    variance = np.where(has_slope, means[:, 2:3] - mean_time**2, np.inf)
    slope = (means[:, 3 + width :] - mean_time * mean_offset) / variance
    return values[0] + mean_offset + slope * (time - mean_time), np.where(has_slope, slope, np.nan)
