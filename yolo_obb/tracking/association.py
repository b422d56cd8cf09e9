"""Which sighting, or which new track, continues which track."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.overlap import overlaps
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.tracking.motion import JITTER, LONGEST_GAP, PARKED_RADIUS, innovation, is_parked, process_noise, speeds
from yolo_obb.tracking.sightings import aligned, is_cut

_GATE = 16.0  # squared standard deviations
_REUNION_GATE, _REUNION_GATE_OUT_OF_VIEW = 10.0, 2.5
_NEIGHBOURS = 12
_LONGEST_STEP = 0.6  # seconds


def pair(tracks: Array, sightings: Array, furthest: float) -> tuple[Array, Array]:
    """The likeliest one-to-one pairs, among near neighbours, so that a crowd costs time in step with its size."""
    count = min(_NEIGHBOURS, len(sightings))
    column = KDTree(sightings["centre"]).query(tracks["state"][:, :2], count)[1].ravel()
    row = np.arange(len(tracks)).repeat(count)
    # Once a track has a velocity, only so much braking or steering fits into a frame, however vague the filter is.
    gap = np.minimum(sightings["seconds"][0] - tracks["seen"], _LONGEST_STEP)
    swerve = np.where(tracks["sightings"] > 1, 0.35 + gap * (0.8 * gap + 0.35 * speeds(tracks)), np.inf)
    reach = (np.minimum(swerve, furthest)[row] + 0.5 * is_cut(sightings)[column]) * tracks["sides"][row, 0]
    is_near = np.linalg.norm(sightings["centre"][column] - tracks["state"][row, :2], axis=1) < reach
    row, column = row[is_near], column[is_near]
    if not len(row):
        return row, column
    costs = _costs(tracks[row], sightings[column])
    row, column, costs = (values[np.isfinite(costs)] for values in (row, column, costs))
    if len(set(row.tolist())) == len(set(column.tolist())) == len(row):  # as in most frames, nothing is contested
        return row, column
    # Each track also has a column of its own, which stands for no sighting.
    own, alone = np.arange(len(tracks)), np.full(len(tracks), 2 * _GATE + 20)
    graph = coo_array((np.append(costs, alone), (np.append(row, own), np.append(column, len(sightings) + own))))
    row, column = min_weight_full_bipartite_matching(graph.tocsr())
    return row[column < len(sightings)], column[column < len(sightings)]


def _costs(tracks: Array, sightings: Array) -> Array:
    """Twice the negative log-likelihood of each pair, above zero; infinite where it cannot be."""
    surprise, spread = innovation(tracks, sightings)
    distance = (surprise * np.linalg.solve(spread, surprise[..., None])[..., 0]).sum(1)
    vagueness = np.log(np.linalg.det(spread) / (JITTER.prod() * tracks["sides"][:, 0] ** 2) ** 2).clip(0, 20)
    radians, sides = aligned(sightings, tracks["radians"])
    growth = np.log(np.maximum(sides, 1) / tracks["sides"])
    growth[is_cut(sightings)] = growth[is_cut(sightings)].clip(0)
    growth[tracks["sides_weight"] < 0.1 * tracks["scores"]] *= 0.3  # only ever seen cut
    turn = (radians - tracks["radians"]) / (0.25 + 0.6 * (sightings["seconds"] - tracks["seen"]).clip(max=1))
    unlike = ((growth / 0.2) ** 2).sum(1) + turn**2
    return np.where((distance < _GATE) & (unlike < _GATE), 1 + distance + unlike + vagueness, np.inf)


def reunion_costs(lost: Array, new: Array) -> Array:
    """How ill a new track continues each lost one, in place, velocity and size; infinite where it cannot."""
    surprise, gaps, was_parked = new["state"] - lost["state"], new["seen"] - lost["seen"], is_parked(lost)
    # One that stood still has had its spread held, but may have pulled away unseen.
    spread = lost["spread"] + new["spread"] + process_noise(lost, gaps * was_parked)
    distance = (surprise * np.linalg.solve(spread, surprise[..., None])[..., 0]).sum(1)
    is_whole = (lost["sides_weight"] > 0.1 * lost["scores"]) & (new["sides_weight"] > 0.1 * new["scores"])
    costs = distance + is_whole * ((np.log(new["sides"] / lost["sides"]) / 0.15) ** 2).sum(1)
    # One that drove out of the picture is far less likely to be back than another is to arrive.
    has_left = lost["missed"] < 0.6 * gaps
    is_possible = (lost["seen"] < new["born"]) & ~(
        was_parked & ((gaps > LONGEST_GAP) | (speeds(new[None]) < PARKED_RADIUS))
    )
    return np.where(is_possible & (costs < np.where(has_left, _REUNION_GATE_OUT_OF_VIEW, _REUNION_GATE)), costs, np.inf)


def repeats(sightings: Array, taken: Array) -> Array:
    """Which are a second box on a vehicle, as one of another class, or on a part of it, may be."""
    is_repeat = np.zeros(len(sightings), bool)
    if len(sightings):
        both = np.concatenate([sightings, taken])
        corners = to_corners(np.column_stack([both["centre"], both["sides"], np.degrees(both["radians"])]))
        pairs, ranks = overlaps(corners[: len(sightings)], corners), np.argsort(np.argsort(-sightings["score"]))
        is_earlier = np.append(ranks, np.full(len(taken), -1))[pairs.second] < ranks[pairs.first]
        is_repeat[pairs.first[is_earlier & (pairs.shared > 0.5 * sightings["sides"].prod(1)[pairs.first])]] = True
    return is_repeat
