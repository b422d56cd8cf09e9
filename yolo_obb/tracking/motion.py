"""A track: a Kalman filter of position and velocity, with a running estimate of its box.

A track lives in the pixels of the current frame, and is moved along with the ground when the camera moves. So its
velocity is over the ground, but a box never has to be drawn on a first frame that the camera has left far behind.
Noise is measured in vehicle lengths and seconds, so one set of figures serves any altitude and frame rate.
"""

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.detections import is_cut

# Standard deviations along and across a vehicle.
JITTER = np.array([0.06, 0.045])  # lengths, of a box's centre
_JITTER_WHEN_CUT = np.array([0.14, 0.1])
_ACCELERATION = np.array([0.6, 0.25])  # lengths a second, after one second
_STEERING = 0.15  # more of both, for each length a second of speed
_FASTEST_STEERING = 5  # lengths a second
_LEAST_JITTER = 0.7  # pixels
_LEAST_TRUST = 0.1

PARKED_RADIUS, _PARKED_SECONDS = 0.25, 0.7  # it has stayed within this share of its length for so long
PARKED_SPEED = 0.5  # lengths a second
LONGEST_GAP = 3.0  # seconds for which a moving vehicle may be hidden

TRACK = np.dtype([
    ("key", np.int64),  # from birth, for its detections
    ("id", np.int64),  # from 1, once it is confirmed
    ("is_confirmed", bool),
    ("class", np.int64),  # so far; the tables take a full vote
    ("lead", np.float64),  # of that class's scores over all others': Boyer and Moore's majority vote
    ("shot", np.int64),  # while it is set aside
    ("state", np.float64, 4),  # x, y and their speeds
    ("covariance", np.float64, (4, 4)),
    ("shape", np.float64, (2, 2)),  # see `detections.shapes`
    ("length", np.float64),  # the longer side of that shape
    ("extent", np.float64, 2),  # of its upright envelope, with the part beyond the frame's edge
    ("is_cut", bool),  # in its last detection
    ("hits", np.int64),  # its detections
    ("score_sum", np.float64),
    ("recent_score", np.float64),
    ("support", np.float64),  # see `Tracker._weigh`, as for the next two
    ("debt", np.float64),
    ("span", np.float64, 2),
    ("born", np.float64),  # seconds, as are the next two
    ("seen", np.float64),
    ("predicted", np.float64),  # the time that `state` is for
    ("missed", np.float64),  # seconds in view since it was seen
    ("misses", np.int64),  # frames since it was seen
    ("rest", np.float64, 2),  # where it has stayed since `rested`
    ("rested", np.float64),
])  # fmt: skip


def is_parked(tracks: Array) -> Array:
    has_never_moved = tracks["is_confirmed"] & (tracks["rested"] == tracks["born"]) & (speeds(tracks) < PARKED_SPEED)
    return has_never_moved | (tracks["seen"] - tracks["rested"] >= _PARKED_SECONDS)


def speeds(tracks: Array) -> Array:
    """In lengths a second."""
    return np.hypot(tracks["state"][:, 2], tracks["state"][:, 3]) / tracks["length"]


def sides_of(shapes: Array) -> Array:
    """(N, 2) lengths and widths."""
    xx, xy, yy = shapes[:, 0, 0], shapes[:, 0, 1], shapes[:, 1, 1]
    squares = (xx + yy)[:, None] / 2 + np.hypot((xx - yy) / 2, xy)[:, None] * (1, -1)
    return np.sqrt(np.maximum(squares, 1e-12))


def warped(tracks: Array, homography: Array) -> Array:
    """The tracks in another picture of the same ground. Near each one, the homography is taken to be affine."""
    tracks, centres = tracks.copy(), affine.project(homography, tracks["state"][:, :2])
    depths = tracks["state"][:, :2] @ homography[2, :2] + homography[2, 2]
    jacobians = (homography[:2, :2] - centres[..., None] * homography[2, :2]) / depths[:, None, None]
    both = np.zeros((len(tracks), 4, 4))
    both[:, :2, :2] = both[:, 2:, 2:] = jacobians
    moves = jacobians @ np.stack([tracks["state"][:, 2:], tracks["rest"] - tracks["state"][:, :2]], -1)
    tracks["state"], tracks["rest"] = np.hstack([centres, moves[..., 0]]), centres + moves[..., 1]
    tracks["covariance"] = both @ tracks["covariance"] @ both.transpose(0, 2, 1)
    shapes = jacobians @ tracks["shape"] @ jacobians.transpose(0, 2, 1)
    tracks["extent"] *= np.sqrt(shapes.diagonal(0, 1, 2) / tracks["shape"].diagonal(0, 1, 2))
    tracks["shape"], tracks["length"] = shapes, sides_of(shapes)[:, 0]
    return tracks


def process_noise(tracks: Array, seconds: Array) -> Array:
    shake = oriented(tracks, _ACCELERATION + _STEERING * np.minimum(speeds(tracks), _FASTEST_STEERING)[:, None])
    over_time = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
    return np.einsum("abn,nij->naibj", over_time, shake).reshape(-1, 4, 4)


def oriented(tracks: Array, deviations: Array) -> Array:
    """(N, 2, 2) covariances from standard deviations along and across each track, in its lengths.

    A box that is nearly square, or cut, does not show which way its vehicle points. It gets the first all round.
    """
    squares = tracks["length"][:, None, None] ** 2
    lengthwise = np.where(tracks["is_cut"][:, None, None], np.eye(2), tracks["shape"] @ tracks["shape"] / squares**2)
    along, across = deviations[..., 0, None, None] ** 2, deviations[..., 1, None, None] ** 2
    return squares * (across * np.eye(2) + (along - across) * lengthwise)


def completed_extents(tracks: Array, detections: Array) -> Array:
    """For pairs: the detection's width and height, with what the frame's edge hides of the track's."""
    hidden = (tracks["extent"] - detections["extent"]) * np.abs(detections["outward"])
    # An envelope also shrinks when a vehicle turns. So no more is added than the box's own two sides have lost.
    lost = (sides_of(tracks["shape"]) - detections["sides"]).sum(1)
    return detections["extent"] + np.maximum(np.minimum(hidden, lost[:, None]), 0)


def trust(tracks: Array, detections: Array) -> Array:
    """For pairs, from 0 to 1. A box that scores far under its track's usual is often a part, or something else."""
    return np.clip(detections["score"] / tracks["recent_score"], _LEAST_TRUST, 1)


def innovation(tracks: Array, detections: Array) -> tuple[Array, Array]:
    """For pairs: how far the detection is from the prediction, and the covariance that was expected of that."""
    extents = completed_extents(tracks, detections)
    centres = detections["centre"] + detections["outward"] * (extents - detections["extent"]) / 2
    jitter = oriented(tracks, np.where(is_cut(detections)[:, None], _JITTER_WHEN_CUT, JITTER))
    jitter += _LEAST_JITTER**2 * np.eye(2)
    return centres - tracks["state"][:, :2], tracks["covariance"][:, :2, :2] + jitter
