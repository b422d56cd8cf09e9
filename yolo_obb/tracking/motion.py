"""A track: a Kalman filter of position and velocity on the ground, with a steady size and an angle.

Noise is measured in vehicle lengths and seconds, and is larger along the vehicle than across it, so one set of figures
serves any altitude and frame rate.
"""

import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.sightings import completed, is_cut, unit

# Standard deviations along and across a vehicle, in its lengths.
JITTER, _JITTER_WHEN_CUT = np.array([0.06, 0.045]), np.array([0.14, 0.1])
_ACCELERATION = np.array([0.9, 0.35])  # a second, after one second
_STEERING = 0.35  # more of both, for each length a second of speed
PARKED_RADIUS, _PARKED_SECONDS = 0.25, 0.7  # it has stayed within this share of its length for so long
LONGEST_GAP = 3.0  # seconds for which a moving vehicle may be hidden

TRACK = np.dtype([
    ("key", np.int64),  # from birth, for its sightings
    ("id", np.int64),  # from 1, once it is confirmed
    ("is_confirmed", bool),
    ("class", np.int64),
    ("lead", np.float64),  # of that class's scores over all others': Boyer and Moore's majority vote
    ("shot", np.int64),
    ("state", np.float64, 4),  # x, y and their speeds
    ("spread", np.float64, (4, 4)),
    ("sides", np.float64, 2),
    ("sides_weight", np.float64),
    ("radians", np.float64),
    ("sightings", np.int64),
    ("scores", np.float64),  # their sum
    ("recent_score", np.float64),
    ("born", np.float64),
    ("seen", np.float64),
    ("missed", np.float64),  # seconds in view since then
    ("doubts", np.int64),  # frames since then
    ("rest", np.float64, 2),  # where it has stayed since `rested`
    ("rested", np.float64),
])  # fmt: skip


def is_parked(tracks: Array) -> Array:
    is_slow = speeds(tracks) < 2 * PARKED_RADIUS
    has_never_moved = tracks["is_confirmed"] & (tracks["rested"] == tracks["born"]) & is_slow
    return has_never_moved | (tracks["seen"] - tracks["rested"] >= _PARKED_SECONDS)


def speeds(tracks: Array) -> Array:
    """In lengths a second."""
    return np.linalg.norm(tracks["state"][:, 2:], axis=1) / tracks["sides"][:, 0]


def process_noise(tracks: Array, seconds: Array) -> Array:
    shake = oriented(tracks, _ACCELERATION + _STEERING * np.minimum(speeds(tracks), 5)[:, None])
    over_time = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
    return np.einsum("abn,nij->naibj", over_time, shake).reshape(-1, 4, 4)


def oriented(tracks: Array, deviations: Array) -> Array:
    """(N, 2, 2) covariances from standard deviations along and across each track, in its lengths."""
    axes = np.stack([unit(tracks["radians"]), unit(tracks["radians"] + np.pi / 2)], -1)
    axes = axes * (deviations * tracks["sides"][:, :1])[:, None]
    return axes @ axes.transpose(0, 2, 1)


def innovation(tracks: Array, sightings: Array) -> tuple[Array, Array]:
    """For pairs: how far the sighting is from the prediction, and the covariance that was expected of that."""
    surprise = completed(sightings, tracks["radians"], tracks["sides"]) - tracks["state"][:, :2]
    jitter = oriented(tracks, np.where(is_cut(sightings)[:, None], _JITTER_WHEN_CUT, JITTER))
    return surprise, tracks["spread"][:, :2, :2] + jitter
