"""Turns a track's detections into its path: a smoothed box, position and velocity a frame, with short gaps filled."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from yolo_obb.camera.ground import Frames, project_rows
from yolo_obb.tracking.detections import Detections, envelopes, unit_axes
from yolo_obb.tracking.kalman import MAX_GAP
from yolo_obb.utils.columns import Columns, Floats, Ints, Pairs

_POSITION_WINDOW, _SIZE_WINDOW, _SPEED_WINDOW = 0.12, 0.4, 0.4  # seconds either side; more would cut a turn's corner
_MAX_FILLED_GAP = MAX_GAP + 0.6  # seconds
CONTEXT_SECONDS = _MAX_FILLED_GAP + 2  # either side of a frame, that can affect it
_MIN_SCORE, _TRUNCATED_WEIGHT = 0.05, 0.3  # for the weight of a detection
_MIN_COSINE = 0.3  # between a box's side and the way out of the frame, for the edge to have shortened that side


@dataclass
class Trajectory(Columns):
    """A vehicle's smoothed path, or a part of it, with a row for each frame."""

    frame: Ints  # a row of the flight's `Frames`
    seconds: Floats
    score: Floats  # NaN in a gap
    box: Annotated[Floats, (float, 5)]  # centre x and y, the two sides and degrees, in its frame's pixels
    displacement: Pairs  # over the ground since the row before, in lengths of the box
    centre: Pairs  # in the reference frame of its frame's shot
    velocity: Pairs  # pixels a second in the reference frame of the vehicle's shot; NaN for a lone detection


def smooth(detections: Detections, best_view: Detections, shot: int, frames: Frames) -> Trajectory:
    """Return one track's path. `best_view` is the one detection that shows most of it, and `shot` is its shot."""
    gaps = np.flatnonzero(np.diff(detections.seconds) > _MAX_FILLED_GAP) + 1
    runs = [detections[rows] for rows in np.split(np.arange(len(detections)), gaps)] if len(gaps) else [detections]
    return Trajectory.concatenate([_smooth_run(run, best_view, shot, frames) for run in runs])


def _smooth_run(detections: Detections, best_view: Detections, shot: int, frames: Frames) -> Trajectory:
    """Smooth detections that have no long gap.

    The camera's shake is real motion in the picture, so it is taken out for the smoothing and then put back. Boxes
    whose angles disagree can still agree on their envelope, so the smoothed box is scaled to match the envelope.
    """
    seconds, rows = detections.seconds, detections.frame
    weights = np.maximum(detections.score, _MIN_SCORE) ** 2 * np.where(detections.is_truncated, _TRUNCATED_WEIGHT, 1)
    # Four times the angle is the same whichever side a box calls its length, so it can be averaged.
    turns = np.column_stack([np.cos(4 * detections.radians), np.sin(4 * detections.radians)])
    cos, sin = _fit_lines(seconds, turns, weights)[0].T
    radians = np.unwrap(np.arctan2(sin, cos)) / 4
    centres, sides = _complete_boxes(detections, radians, weights, best_view)

    shake = np.vstack([(0, 0), (_transfer(centres[:-1], rows[:-1], rows[1:], frames) - centres[:-1]).cumsum(0)])
    measured = np.hstack([centres - shake, envelopes(sides, _align(detections, radians)[0])])
    steady, envelope = np.hsplit(_fit_lines(seconds, measured, weights)[0], 2)
    sides = np.exp(_fit_lines(seconds, np.log(sides), weights, _SIZE_WINDOW)[0])
    sides *= np.sqrt((envelope.clip(1) / envelopes(sides, radians)).prod(1, keepdims=True))

    path = _fill_gaps(detections, np.column_stack([steady + shake, sides, np.degrees(radians)]), frames)
    path.displacement[rows[1:] - rows[0]] = np.diff(steady, axis=0) / sides[1:].max(1)[:, None]
    path.centre, path.velocity[:] = project_rows(frames.to_reference[path.frame], path.box[:, :2]), np.nan
    if (in_shot := frames.shot[rows] == shot).any():
        positions = project_rows(frames.to_reference[rows[in_shot]], centres[in_shot])
        velocities = _fit_lines(seconds[in_shot], positions, weights[in_shot], _SPEED_WINDOW, min_samples=1)[1]
        path.velocity = _interpolate(path.seconds, seconds[in_shot], velocities)
    return path


def _align(detections: Detections, radians: Floats) -> tuple[Floats, Pairs]:
    """Return each box's angle and sides, turned by quarter turns to within 45 degrees of `radians`."""
    quarters = np.round((detections.radians - radians) / (np.pi / 2))
    sides = np.where(quarters[:, None] % 2 == 0, detections.sides, detections.sides[:, ::-1])
    return detections.radians - quarters * np.pi / 2, sides


def _complete_boxes(boxes: Detections, radians: Floats, weights: Floats, best_view: Detections) -> tuple[Pairs, Pairs]:
    """Return the centres and sides with what the frame's edge hides, judged from the nearest whole boxes in time."""
    (aligned_radians, sides), seconds, is_whole = _align(boxes, radians), boxes.seconds, ~boxes.is_truncated
    if is_whole.all():
        return boxes.centre, sides
    if is_whole.any():
        whole_sides = _fit_lines(seconds[is_whole], sides[is_whole], weights[is_whole], _SIZE_WINDOW)[0]
        full_sides = _interpolate(seconds, seconds[is_whole], whole_sides)
    else:
        full_sides = _align(best_view, radians[np.abs(seconds - best_view.seconds).argmin()])[1]
    directions = unit_axes(aligned_radians)
    cosines = (directions @ boxes.edge[..., None])[..., 0]
    hidden = np.maximum(full_sides - sides, 0) * (np.abs(cosines) > _MIN_COSINE)
    return boxes.centre + ((np.sign(cosines) * hidden / 2)[:, None] @ directions)[:, 0], sides + hidden


def _fill_gaps(detections: Detections, boxes: Floats, frames: Frames) -> Trajectory:
    """Make a row for every frame. In a gap, the box goes evenly over the ground from the one before to the next."""
    seen = detections.frame
    path = Trajectory.zeros(seen[-1] - seen[0] + 1)
    path.frame = np.arange(seen[0], seen[-1] + 1)
    path.seconds, path.score[:] = frames.seconds[path.frame], np.nan
    path.score[seen - seen[0]] = detections.score
    path.box = _interpolate(path.seconds, detections.seconds, boxes)
    if (is_gap := np.isnan(path.score)).any():
        after = np.searchsorted(seen, path.frame[is_gap])
        start, end = (_transfer(boxes[row, :2], seen[row], path.frame[is_gap], frames) for row in (after - 1, after))
        fractions = np.interp(path.seconds[is_gap], detections.seconds, np.arange(len(seen))) - (after - 1)
        path.box[is_gap, :2] = start + (end - start) * fractions[:, None]
    return path


def _transfer(points: Pairs, sources: Ints, targets: Ints, frames: Frames) -> Pairs:
    """Return where the ground at each point of a source frame is in its target frame. Between shots it stays put."""
    moved = project_rows(frames.to_frame[targets] @ frames.to_reference[sources], points)
    return np.where((frames.shot[sources] == frames.shot[targets])[:, None], moved, points)


def _interpolate(new_seconds: Floats, seconds: Floats, values: Floats) -> Floats:
    return np.column_stack([np.interp(new_seconds, seconds, column) for column in values.T])


def _fit_lines(
    seconds: Floats, values: Floats, weights: Floats, span: float = _POSITION_WINDOW, min_samples: int = 0
) -> tuple[Floats, Floats]:
    """Local linear regression: return the level and slope of a weighted line fitted round each of (N, K) values.

    The window reaches `span` seconds, and at least `min_samples`, to either side. At the ends it slides inwards, so
    that it keeps its length. The slope is NaN where the window holds one sample.
    """
    index, count = np.arange(len(seconds)), len(seconds)
    middles = seconds.clip(seconds[0] + span, max(seconds[-1] - span, seconds[0] + span))
    low = np.maximum(np.minimum(np.searchsorted(seconds, middles - span - 1e-9), index - min_samples), 0)
    high = np.minimum(np.maximum(np.searchsorted(seconds, middles + span + 1e-9), index + min_samples + 1), count)
    time, offsets, width = (seconds - seconds[0])[:, None], values - values[0], values.shape[1]
    sums = np.zeros((count + 1, 3 + 2 * width))
    sums[1:] = (np.hstack([np.ones_like(time), time, time**2, offsets, time * offsets]) * weights[:, None]).cumsum(0)
    window = sums[high] - sums[low]
    means, has_slope = window / window[:, :1], (high - low > 1)[:, None]
    mean_time, mean_offset = means[:, 1:2], means[:, 3 : 3 + width]
    variance = np.where(has_slope, means[:, 2:3] - mean_time**2, np.inf)
    slope = (means[:, 3 + width :] - mean_time * mean_offset) / variance
    return values[0] + mean_offset + slope * (time - mean_time), np.where(has_slope, slope, np.nan)
