"""Decides which detection continues which track (`match`), and which young track continues a lost one (`reidentify`).

Both work in three steps:

1. Gating: list the pairs that are near enough to be possible.
2. Costs: give each pair a cost, which is about twice its negative log-likelihood.
3. Assignment: choose the cheapest set of one-to-one pairs. Leaving a track unmatched has a cost too.

`Tracker._associate` decides which tracks and detections are offered to `match`, and in what order.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from yolo_obb.geometry.overlap import overlaps
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.tracking import kalman
from yolo_obb.tracking.detections import Detections
from yolo_obb.tracking.kalman import Tracks, sides_of
from yolo_obb.utils.columns import Floats, Ints, Mask, Pairs

_NEIGHBOURS = 12  # only so many are tried for each track, so that a crowd costs time in step with its size
_MAX_DISTANCE = 16.0  # a squared Mahalanobis distance

# Standard deviations of a box's log size and `_orientations`: for the next frame, and added over a second unseen.
_SIZE_NOISE, _ANGLE_NOISE = (0.12, 0.3), (0.3, 0.5)
_TRUNCATED_FACTOR = 2  # times those, for a truncated box

_SCORE_NOISE, _MAX_SCORE_COST = 0.4, 9.0  # the first is a standard deviation of the logarithm of a score
_LOW_SCORE_COST, _MIN_LOG_SCORE = 4.0, -3  # for each factor of e by which a score is under 1
_MISS_COST = 1.5  # for each factor of e in the frames that a track was missed
_UNCONFIRMED_COST, _UNMATCHED_COST = 4.0, 50.0

# The furthest that braking or steering can take a vehicle from its prediction, however uncertain the filter is.
_SWERVE, _SWERVE_IF_TRUNCATED = 0.35, 0.5  # lengths; the second is added
_SWERVE_ACCELERATION = 1.6  # lengths a second, each second
_SWERVE_FRACTION, _SWERVE_SECONDS = 0.35, 0.6  # of the way that it was to go; a longer gap adds no more

_MAX_REID_COST, _MAX_REID_COST_AT_EDGE = 6.0, -2.0  # vehicles come and go at the edge, so it needs more proof
_MIN_FRACTION_IN_VIEW = 0.6  # of a track's gap; with less, it drove out of the frame
_MAX_GAP_TO_AGE = 8.0  # times the shorter track's age; longer gaps would string false alarms together
_DUPLICATE_FRACTION = 0.6  # of a box's area that lies in another box


def match(tracks: Tracks, detections: Detections, max_lengths: float = np.inf) -> tuple[Ints, Ints]:
    """Return the likeliest one-to-one pairs, as rows of `tracks` and of `detections`.

    A pair is possible only if the vehicle could have swerved that far, and never beyond `max_lengths`. A track with
    one detection has no velocity yet, so only `max_lengths` limits it.
    """
    rows, columns = _nearest_pairs(tracks.centre, detections.centre)
    gaps = np.minimum(detections.seconds.max(initial=0) - tracks.last_seen, _SWERVE_SECONDS)
    swerves = _SWERVE + gaps * (_SWERVE_ACCELERATION * gaps / 2 + _SWERVE_FRACTION * tracks.speed)
    swerves = np.minimum(np.where(tracks.hits > 1, swerves, np.inf), max_lengths)
    reach = (swerves[rows] + _SWERVE_IF_TRUNCATED * detections.is_truncated[columns]) * tracks.length[rows]
    is_near = np.linalg.norm(detections.centre[columns] - tracks.centre[rows], axis=1) < reach
    rows, columns = rows[is_near], columns[is_near]
    return _assign(rows, columns, _match_costs(tracks[rows], detections[columns])) if len(rows) else (rows, columns)


def _match_costs(tracks: Tracks, detections: Detections) -> Floats:
    """Return each pair's cost, which is infinite if its position or its shape is too far off. It is the sum of:

    - position: the squared Mahalanobis distance from the prediction;
    - shape: the same for the box's size and angle;
    - uncertainty: the log volume of the covariance, since an uncertain track is near to everything;
    - the track's record: its recent misses, and whether it is unconfirmed;
    - a low score;
    - a change of score. Scores change slowly, so a weak track on a road marking does not take a passing car.
    """
    envelopes, gaps = kalman.full_envelopes(tracks, detections), detections.seconds - tracks.last_seen
    innovations, covariances = kalman.innovation(tracks, detections, envelopes)
    position, shape = _squared_mahalanobis(innovations, covariances), _shape_costs(tracks, detections, envelopes, gaps)
    volumes = np.linalg.det(covariances) / (kalman.POSITION_NOISE.prod() * tracks.length**2) ** 2
    costs = position + shape - _LOW_SCORE_COST * np.log(detections.score).clip(_MIN_LOG_SCORE)
    costs += np.log(volumes).clip(0, _MAX_DISTANCE)
    costs += _MISS_COST * np.log(np.maximum(tracks.misses, 1)) + _UNCONFIRMED_COST * ~tracks.is_confirmed
    costs += np.minimum((np.log(detections.score / tracks.recent_score) / _SCORE_NOISE) ** 2, _MAX_SCORE_COST)
    return np.where(np.maximum(position, shape) < _MAX_DISTANCE * kalman.reliability(tracks, detections), costs, np.inf)


def reidentify(lost: Tracks, young: Tracks) -> tuple[Ints, Ints]:
    """Return the pairs in which a young track continues a lost one, judged by position, velocity and shape.

    A parked track's covariance is frozen while it is unseen. It may have pulled away, so that noise is added here.
    The log volume of the covariance is part of the cost, since agreement after a long gap proves less.
    """
    columns, rows = _nearest_pairs(young.centre, lost.centre)
    unseen = young.first_seen[columns] - lost.last_seen[rows]
    ages = np.minimum((lost.last_seen - lost.first_seen)[rows], (young.last_seen - young.first_seen)[columns])
    is_timely = (unseen > 0) & (unseen < np.minimum(_MAX_GAP_TO_AGE * ages, kalman.MAX_GAP))
    rows, columns = rows[is_timely], columns[is_timely]
    if not len(rows):
        return rows, columns
    lost, young = lost[rows], young[columns]
    gaps, was_parked = young.last_seen - lost.last_seen, lost.is_parked
    covariances = lost.covariance + young.covariance + lost.process_noise(gaps * was_parked)
    distances = _squared_mahalanobis(young.state - lost.state, covariances)
    distances += _shape_costs(lost, young, young.envelope, gaps)
    costs = distances + np.log(np.linalg.det(covariances) / lost.length**8).clip(-_MAX_DISTANCE)
    is_at_edge = lost.is_truncated | young.is_truncated | (lost.missed_seconds < _MIN_FRACTION_IN_VIEW * gaps)
    is_possible = (distances < _MAX_DISTANCE) & (costs < np.where(is_at_edge, _MAX_REID_COST_AT_EDGE, _MAX_REID_COST))
    is_possible &= ~was_parked | (young.speed > kalman.PARKED_RADIUS)  # or else it is the car parked alongside
    return _assign(rows, columns, np.where(is_possible, costs + _UNCONFIRMED_COST * ~lost.is_confirmed, np.inf))


def find_duplicates(detections: Detections, is_matched: Mask) -> Mask:
    """Mark the unmatched boxes that lie mostly inside a matched or higher-scoring box, such as one of another class."""
    is_duplicate, unmatched = np.zeros(len(detections), bool), np.flatnonzero(~is_matched)
    if len(unmatched):
        corners, ranks = to_corners(detections.rectangles), np.argsort(np.argsort(-detections.score - is_matched))
        pairs = overlaps(corners[unmatched], corners)
        rows = unmatched[pairs.first]
        is_inside = pairs.shared > _DUPLICATE_FRACTION * detections.sides.prod(1)[rows]
        is_duplicate[rows[is_inside & (ranks[pairs.second] < ranks[rows])]] = True
    return is_duplicate


def _nearest_pairs(points: Pairs, others: Pairs) -> tuple[Ints, Ints]:
    """Pair each point with its nearest `others`, and return the rows of both."""
    if not (count := min(_NEIGHBOURS, len(others))) or not len(points):
        return np.zeros(0, int), np.zeros(0, int)
    return np.arange(len(points)).repeat(count), KDTree(others).query(points, count)[1].ravel()


def _assign(rows: Ints, columns: Ints, costs: Floats) -> tuple[Ints, Ints]:
    """Return the cheapest set of pairs in which no row or column comes twice.

    Each row also gets a dummy column, which stands for no match. The costs are shifted to start at 1, since a sparse
    matrix cannot hold a zero.
    """
    is_allowed = costs < _UNMATCHED_COST
    rows, columns, costs = rows[is_allowed], columns[is_allowed], costs[is_allowed]
    order = np.lexsort((costs, rows))
    best = order[rows[order] > np.append(-1, rows[order][:-1])]  # each row's cheapest pair
    if len(set(columns[best].tolist())) == len(best):  # as in most frames, each row can have its first choice
        return rows[best], columns[best]
    dummies, count = np.arange(rows.max() + 1), columns.max() + 1
    costs = np.append(costs, np.full(len(dummies), _UNMATCHED_COST)) - costs.min() + 1
    rows, columns = np.append(rows, dummies), np.append(columns, count + dummies)
    order, starts = np.lexsort((columns, rows)), np.append(0, np.bincount(rows).cumsum())
    graph = csr_array((costs[order], columns[order], starts), (len(dummies), count + len(dummies)))
    rows, columns = min_weight_full_bipartite_matching(graph)
    return rows[columns < count], columns[columns < count]


def _shape_costs(tracks: Tracks, boxes: Detections | Tracks, envelopes: Pairs, gaps: Floats) -> Floats:
    """Return how far each box's shape is from its track's, after `gaps` seconds. `envelopes` are the boxes' full ones.

    It is the lesser of two costs. A box that turns keeps its sides, and one whose angle is unsure keeps its envelope.
    """
    shapes, gaps = boxes.shape, np.minimum(gaps, 1)
    size_variance, angle_variance = ((first + more * gaps) ** 2 for first, more in (_SIZE_NOISE, _ANGLE_NOISE))
    turns = (_orientations(shapes) - _orientations(tracks.shape)) ** 2 / angle_variance
    by_sides = (np.log(sides_of(shapes) / sides_of(tracks.shape)) ** 2).sum(1) / size_variance + turns.sum(0)
    by_envelope = (np.log(envelopes / tracks.envelope) ** 2).sum(1) / size_variance + turns[1]
    is_truncated = boxes.is_truncated | tracks.is_truncated
    return np.minimum(by_sides, by_envelope) / np.where(is_truncated, _TRUNCATED_FACTOR**2, 1)


def _orientations(shapes: Floats) -> Floats:
    """Return the (2, N) cosines and sines of twice the angle, which shrink to zero for a square.

    An envelope already shows the cosine, so a comparison of envelopes adds only the sine.
    """
    return np.array([shapes[:, 0, 0] - shapes[:, 1, 1], 2 * shapes[:, 0, 1]]) / (shapes[:, 0, 0] + shapes[:, 1, 1])


def _squared_mahalanobis(differences: Floats, covariances: Floats) -> Floats:
    return (differences * np.linalg.solve(covariances, differences[..., None])[..., 0]).sum(1)
