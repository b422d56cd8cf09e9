"""Tracks: each is a Kalman filter of position and velocity, with a running estimate of its box.

A track lives in the pixels of the current frame, and is moved along with the ground when the camera moves. So its
velocity is over the ground, but a box never has to be drawn on a first frame that the camera has left far behind.
Noise is measured in vehicle lengths and seconds, so one set of figures serves any altitude and frame rate.

A function that takes both tracks and detections takes them as pairs: row i of one goes with row i of the other.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.tracking.detections import Detections
from yolo_obb.utils.columns import Columns, Floats, Ints, Mask, Pairs

# Standard deviations along and across a vehicle.
POSITION_NOISE, _TRUNCATED_NOISE = np.array([0.06, 0.045]), np.array([0.14, 0.1])  # lengths, of a box's centre
_ACCELERATION_NOISE = np.array([0.6, 0.25])  # lengths a second, after one second
_STEERING_NOISE, _MAX_STEERING_SPEED = 0.15, 5  # added to both for each length a second of speed, up to this speed
_MIN_POSITION_NOISE = 0.7  # pixels
_MIN_RELIABILITY = 0.1

PARKED_RADIUS, _PARKED_SECONDS = 0.25, 0.7  # a parked vehicle has stayed within so many lengths for so long
PARKED_SPEED = 0.5  # lengths a second
MAX_GAP = 3.0  # seconds for which a moving vehicle may be hidden


@dataclass
class Tracks(Columns):
    """The state of each track. Times are in seconds.

    `state` is x, y and their speeds, at `state_time`. `shape` is as in `Detections.shape`, and `length` is its longer
    side. `envelope` includes the part beyond the frame's edge. `Tracker._update_span` explains `support`, `deficit`
    and `span`. `class_index` is a running majority vote (Boyer and Moore's), which it leads by `class_lead`.
    """

    key: Ints  # given at birth, and carried by its detections
    id: Ints  # what the user sees; 0 until it is confirmed
    is_confirmed: Mask
    class_index: Ints
    class_lead: Floats
    shot: Ints  # set only while the track is dormant
    state: Annotated[Floats, (float, 4)]
    covariance: Annotated[Floats, (float, (4, 4))]
    shape: Annotated[Floats, (float, (2, 2))]
    length: Floats
    envelope: Pairs
    is_truncated: Mask  # in its last detection
    hits: Ints  # its number of detections
    score_sum: Floats
    recent_score: Floats
    support: Floats
    deficit: Floats
    span: Pairs
    first_seen: Floats
    last_seen: Floats
    state_time: Floats
    missed_seconds: Floats  # in view, since it was last seen
    misses: Ints  # frames since it was last seen
    rest_centre: Pairs  # it has stayed near here since `rest_since`
    rest_since: Floats

    @property
    def centre(self) -> Pairs:
        return self.state[:, :2]

    @property
    def speed(self) -> Floats:
        """In lengths a second."""
        return np.hypot(self.state[:, 2], self.state[:, 3]) / self.length

    @property
    def is_parked(self) -> Mask:
        has_never_moved = self.is_confirmed & (self.rest_since == self.first_seen) & (self.speed < PARKED_SPEED)
        return has_never_moved | (self.last_seen - self.rest_since >= _PARKED_SECONDS)

    def warp(self, homography: Floats) -> Self:
        """Return the tracks in another picture of the same ground. Near each, the homography is taken as affine."""
        centres = affine.project(homography, self.centre)
        depths = self.centre @ homography[2, :2] + homography[2, 2]
        jacobians = (homography[:2, :2] - centres[..., None] * homography[2, :2]) / depths[:, None, None]
        transition, moved = np.zeros((len(self), 4, 4)), type(self)(**vars(self))
        transition[:, :2, :2] = transition[:, 2:, 2:] = jacobians
        vectors = jacobians @ np.stack([self.state[:, 2:], self.rest_centre - self.centre], -1)
        moved.state, moved.rest_centre = np.hstack([centres, vectors[..., 0]]), centres + vectors[..., 1]
        moved.covariance = transition @ self.covariance @ transition.transpose(0, 2, 1)
        moved.shape = jacobians @ self.shape @ jacobians.transpose(0, 2, 1)
        moved.envelope = self.envelope * np.sqrt(moved.shape.diagonal(0, 1, 2) / self.shape.diagonal(0, 1, 2))
        moved.length = sides_of(moved.shape)[:, 0]
        return moved

    def process_noise(self, seconds: Floats) -> Floats:
        """Return the (N, 4, 4) covariances that random acceleration adds in so many seconds."""
        steering = _STEERING_NOISE * np.minimum(self.speed, _MAX_STEERING_SPEED)[:, None]
        over_time = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
        acceleration = self.oriented_covariance(_ACCELERATION_NOISE + steering)
        return np.einsum("abn,nij->naibj", over_time, acceleration).reshape(-1, 4, 4)

    def oriented_covariance(self, deviations: Floats) -> Floats:
        """Return (N, 2, 2) covariances from standard deviations along and across each track, in its lengths.

        A box that is nearly square, or truncated, does not show which way its vehicle points. It gets the first
        deviation in every direction.
        """
        squares = self.length[:, None, None] ** 2
        lengthwise = np.where(self.is_truncated[:, None, None], np.eye(2), self.shape @ self.shape / squares**2)
        along, across = deviations[..., 0, None, None] ** 2, deviations[..., 1, None, None] ** 2
        return squares * (across * np.eye(2) + (along - across) * lengthwise)


def sides_of(shapes: Floats) -> Pairs:
    """Return the (N, 2) lengths and widths of shape matrices."""
    xx, xy, yy = shapes[:, 0, 0], shapes[:, 0, 1], shapes[:, 1, 1]
    squares = (xx + yy)[:, None] / 2 + np.hypot((xx - yy) / 2, xy)[:, None] * (1, -1)
    return np.sqrt(np.maximum(squares, 1e-12))


def full_envelopes(tracks: Tracks, detections: Detections) -> Pairs:
    """Return each detection's envelope, with the part of its track's that the frame's edge hides.

    An envelope also shrinks when a vehicle turns. So no more is added than the box's own two sides have lost.
    """
    hidden = (tracks.envelope - detections.envelope) * np.abs(detections.edge)
    lost = (sides_of(tracks.shape) - detections.sides).sum(1)
    return detections.envelope + np.maximum(np.minimum(hidden, lost[:, None]), 0)


def reliability(tracks: Tracks, detections: Detections) -> Floats:
    """Return weights up to 1. A box that scores far under its track's usual is often a part, or something else."""
    return np.clip(detections.score / tracks.recent_score, _MIN_RELIABILITY, 1)


def innovation(tracks: Tracks, detections: Detections, envelopes: Pairs) -> tuple[Pairs, Floats]:
    """Return each detection's (N, 2) offset from the predicted centre, and the (N, 2, 2) covariance of that offset.

    `envelopes` come from `full_envelopes`. They move a truncated box's centre to its vehicle's.
    """
    centres = detections.centre + detections.edge * (envelopes - detections.envelope) / 2
    noise = tracks.oriented_covariance(np.where(detections.is_truncated[:, None], _TRUNCATED_NOISE, POSITION_NOISE))
    return centres - tracks.centre, tracks.covariance[:, :2, :2] + (noise + _MIN_POSITION_NOISE**2 * np.eye(2))
