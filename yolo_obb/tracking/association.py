"""Which detection, or which young track, continues which track. Costs are about twice a negative log-likelihood."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.overlap import overlaps
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.tracking.detections import is_cut, rectangles_of, shapes
from yolo_obb.tracking.motion import (
    JITTER,
    LONGEST_GAP,
    PARKED_RADIUS,
    completed_extents,
    innovation,
    is_parked,
    process_noise,
    sides_of,
    speeds,
    trust,
)

_NEIGHBOURS = 12  # only so many are tried for each track, so that a crowd costs time in step with its size
_GATE = 16.0  # a squared Mahalanobis distance

# Standard deviations of a box's shape. Each is for the next frame, and then for each second unseen, up to one.
_SIZE_ERROR = 0.12, 0.3  # of the logarithm of its width or height
_TURN_ERROR = 0.3, 0.5  # see `_orientations`
_ERROR_WHEN_CUT = 2  # times those

_SCORE_ERROR, _MOST_SCORE_COST = 0.4, 9.0  # the first is a standard deviation of the logarithm of a score
_WEAK_COST = 4.0  # for each factor of e by which a score is under 1
_MISS_COST = 1.5  # for each factor of e in the frames that a track was missed
_UNCONFIRMED_COST = 4.0
_UNMATCHED_COST = 50.0

# The furthest that braking or steering can take a vehicle from its prediction, however vague the filter is.
_SWERVE, _SWERVE_WHEN_CUT = 0.35, 0.5  # lengths; the second is added
_SWERVE_ACCELERATION = 1.6  # lengths a second, each second
_SWERVE_SHARE = 0.35  # of the way that it was to go
_SWERVE_SECONDS = 0.6  # a longer gap adds no more

# The highest cost at which a young track continues a lost one. At the frame's edge vehicles come and go all the time,
# so there the two must agree far better.
_REIDENTIFY_COST, _REIDENTIFY_COST_AT_EDGE = 6.0, -2.0
_LEAST_SHARE_IN_VIEW = 0.6  # of its gap; with less, it drove out
_GAP_TO_AGE = 8.0  # a gap may be so many times as long as the shorter track, or false alarms would be strung together

_DUPLICATE_SHARE = 0.6  # of a box that lies in another


def match(tracks: Array, detections: Array, furthest: float = np.inf) -> tuple[Array, Array]:
    """The likeliest one-to-one pairs, as positions in each. None is more than `furthest` lengths apart."""
    rows, columns = _neighbours(tracks["state"][:, :2], detections["centre"])
    if not len(rows):
        return rows, columns
    gaps = np.minimum(detections["seconds"][0] - tracks["seen"], _SWERVE_SECONDS)
    swerves = _SWERVE + gaps * (_SWERVE_ACCELERATION * gaps / 2 + _SWERVE_SHARE * speeds(tracks))
    swerves = np.minimum(np.where(tracks["hits"] > 1, swerves, np.inf), furthest)
    reach = (swerves[rows] + _SWERVE_WHEN_CUT * is_cut(detections)[columns]) * tracks["length"][rows]
    is_near = np.linalg.norm(detections["centre"][columns] - tracks["state"][rows, :2], axis=1) < reach
    rows, columns = rows[is_near], columns[is_near]
    if not len(rows):
        return rows, columns
    return _assign(rows, columns, _match_costs(tracks.take(rows), detections.take(columns)))


def reidentify(lost: Array, young: Array) -> tuple[Array, Array]:
    """The pairs in which a young track continues a lost one, judged by place, velocity and shape."""
    columns, rows = _neighbours(young["state"][:, :2], lost["state"][:, :2])
    unseen = young["born"][columns] - lost["seen"][rows]
    ages = np.minimum((lost["seen"] - lost["born"])[rows], (young["seen"] - young["born"])[columns])
    is_timely = (unseen > 0) & (unseen < np.minimum(_GAP_TO_AGE * ages, LONGEST_GAP))
    rows, columns = rows[is_timely], columns[is_timely]
    if not len(rows):
        return rows, columns
    lost, young = lost.take(rows), young.take(columns)
    gaps, was_parked = young["seen"] - lost["seen"], is_parked(lost)
    # The covariance of one that stood still has been held, but it may have pulled away unseen.
    covariances = lost["covariance"] + young["covariance"] + process_noise(lost, gaps * was_parked)
    costs = _mahalanobis(young["state"] - lost["state"], covariances)
    costs += _shape_costs(lost, young["extent"], young["shape"], young["is_cut"], gaps)
    is_possible = costs < _GATE
    costs += np.log(np.linalg.det(covariances) / lost["length"] ** 8).clip(-_GATE)  # the longer the gap, the less proof
    is_at_edge = lost["is_cut"] | young["is_cut"] | (lost["missed"] < _LEAST_SHARE_IN_VIEW * gaps)
    is_possible &= costs < np.where(is_at_edge, _REIDENTIFY_COST_AT_EDGE, _REIDENTIFY_COST)
    is_possible &= ~was_parked | (speeds(young) > PARKED_RADIUS)  # or it is the one that is parked alongside
    return _assign(rows, columns, np.where(is_possible, costs + _UNCONFIRMED_COST * ~lost["is_confirmed"], np.inf))


def duplicates(detections: Array, is_taken: Array) -> Array:
    """Which free ones are a second box on a vehicle, as one of another class, or on a part of it, may be."""
    is_duplicate, free = np.zeros(len(detections), bool), np.flatnonzero(~is_taken)
    if len(free):
        corners, ranks = to_corners(rectangles_of(detections)), np.argsort(np.argsort(-detections["score"] - is_taken))
        pairs = overlaps(corners[free], corners)
        own = free[pairs.first]
        is_inside = pairs.shared > _DUPLICATE_SHARE * detections["sides"].prod(1)[own]
        is_duplicate[own[is_inside & (ranks[pairs.second] < ranks[own])]] = True
    return is_duplicate


def _neighbours(points: Array, others: Array) -> tuple[Array, Array]:
    """Pairs of positions: each point with the others that are nearest to it."""
    count = min(_NEIGHBOURS, len(others))
    if not count or not len(points):
        return np.zeros(0, int), np.zeros(0, int)
    return np.arange(len(points)).repeat(count), KDTree(others).query(points, count)[1].ravel()


def _assign(rows: Array, columns: Array, costs: Array) -> tuple[Array, Array]:
    """Of the pairs that cost less than no match, the cheapest set in which no row or column comes twice."""
    rows, columns, costs = (values[costs < _UNMATCHED_COST] for values in (rows, columns, costs))
    order = np.lexsort((costs, rows))
    best = order[np.diff(rows[order], prepend=-1) > 0]
    if len(set(columns[best].tolist())) == len(best):  # as in most frames, each row can have its first choice
        return rows[best], columns[best]
    # Each row also has a column of its own, which stands for no match. A sparse matrix cannot hold a cost of zero.
    own, count = np.arange(rows.max() + 1), columns.max() + 1
    costs = np.append(costs, np.full(len(own), _UNMATCHED_COST)) - costs.min() + 1
    rows, columns = np.append(rows, own), np.append(columns, count + own)
    order, starts = np.lexsort((columns, rows)), np.append(0, np.bincount(rows).cumsum())
    graph = csr_array((costs[order], columns[order], starts), (len(own), count + len(own)))
    rows, columns = min_weight_full_bipartite_matching(graph)
    return rows[columns < count], columns[columns < count]


def _match_costs(tracks: Array, detections: Array) -> Array:
    """For pairs; infinite where it cannot be."""
    innovations, covariances = innovation(tracks, detections)
    gaps, extents = detections["seconds"] - tracks["seen"], completed_extents(tracks, detections)
    distances = _mahalanobis(innovations, covariances)
    unlike = _shape_costs(tracks, extents, shapes(detections), is_cut(detections), gaps)
    costs = distances + unlike - _WEAK_COST * np.log(detections["score"]).clip(-3)
    # A vague track is near to everything, so it pays for the volume of its covariance.
    costs += np.log(np.linalg.det(covariances) / (JITTER.prod() * tracks["length"] ** 2) ** 2).clip(0, _GATE)
    costs += _MISS_COST * np.log(np.maximum(tracks["misses"], 1)) + _UNCONFIRMED_COST * ~tracks["is_confirmed"]
    # A vehicle's score changes slowly. So a weak track on a road marking does not take over a car that drives across.
    costs += np.minimum((np.log(detections["score"] / tracks["recent_score"]) / _SCORE_ERROR) ** 2, _MOST_SCORE_COST)
    return np.where(np.maximum(distances, unlike) < _GATE * trust(tracks, detections), costs, np.inf)


def _shape_costs(tracks: Array, extents: Array, shapes: Array, is_cut: Array, gaps: Array) -> Array:
    """The lesser of two. A box that turns keeps its sides; one whose angle is merely unsure keeps its envelope."""
    size_variance, turn_variance = (
        (first + more * np.minimum(gaps, 1)) ** 2 for first, more in (_SIZE_ERROR, _TURN_ERROR)
    )
    turns = (_orientations(shapes) - _orientations(tracks["shape"])) ** 2 / turn_variance
    by_sides = (np.log(sides_of(shapes) / sides_of(tracks["shape"])) ** 2).sum(1) / size_variance + turns.sum(0)
    by_envelope = (np.log(extents / tracks["extent"]) ** 2).sum(1) / size_variance + turns[1]
    return np.minimum(by_sides, by_envelope) / np.where(is_cut | tracks["is_cut"], _ERROR_WHEN_CUT**2, 1)


def _orientations(shapes: Array) -> Array:
    """(2, N): the cosine and sine of twice the angle, shrinking to zero for a square. An envelope shows the first."""
    return np.array([shapes[:, 0, 0] - shapes[:, 1, 1], 2 * shapes[:, 0, 1]]) / (shapes[:, 0, 0] + shapes[:, 1, 1])


def _mahalanobis(differences: Array, covariances: Array) -> Array:
    """Squared."""
    return (differences * np.linalg.solve(covariances, differences[..., None])[..., 0]).sum(1)
