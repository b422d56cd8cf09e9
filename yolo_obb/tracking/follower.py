"""Tracking as a clip plays: the camera, then identities, a frame at a time."""

from collections import deque
from typing import NamedTuple

import numpy as np

from yolo_obb import config
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.inference.results import Result
from yolo_obb.tracking.camera import Camera, Pose
from yolo_obb.tracking.detections import to_detections
from yolo_obb.tracking.ledger import Moment
from yolo_obb.tracking.motion import is_parked, speeds, warped
from yolo_obb.tracking.overlay import Motion, TrackedResult
from yolo_obb.tracking.survey import Survey
from yolo_obb.tracking.tracker import Tracker
from yolo_obb.tracking.vehicles import UNDER_WAY

_TRAIL_SECONDS, _TRAIL_POINTS = 2.0, 20


class Step(NamedTuple):
    moment: Moment
    detections: Array
    detected: Result
    tracked: TrackedResult


class Follower:
    def __init__(self, settings: config.Track, survey: Survey) -> None:
        self.tracker, self._survey = Tracker(settings.track_conf), survey
        self._camera = Camera() if settings.stabilize else None
        self._steps, self._shot, self._trailed = 0, 0, -np.inf
        self._first_shape: tuple[int, int] | None = None
        self._trails: dict[int, deque[list[float]]] = {}

    def follow(self, result: Result) -> Step:
        boxes, seconds = result.detections, result.time_s or 0.0
        self._first_shape = self._first_shape or result.orig_shape
        if self._camera:
            pose = self._camera.locate(result.orig_img, boxes.corners, seconds)
        else:  # a stream may change its size
            pose = Pose(affine.stretch(*np.divide(self._first_shape, result.orig_shape)[::-1]), 0)
        moment = Moment(result.path, result.frame, seconds, result.orig_shape, pose)
        detections, shown = self.identify(moment, boxes)
        rows, tracks = shown[:, 0], self.tracker.tracks[shown[:, 1]]
        return Step(moment, detections, result, TrackedResult(result, rows, tracks, self._motion(moment, tracks)))

    def identify(self, moment: Moment, boxes: Boxes) -> tuple[Array, Array]:
        """The boxes as detections, and for each that has an identity, its position and its track's."""
        detections = to_detections(boxes, moment.shape, self._steps, moment.seconds)
        self._steps += 1
        owners = self.tracker.update(detections, moment.seconds, moment.pose, moment.shape)
        rows = np.flatnonzero(np.append(self.tracker.tracks["id"], 0)[owners])
        return detections, np.column_stack([rows, owners[rows]])

    def _motion(self, moment: Moment, tracks: Array) -> Motion:
        is_moving = (speeds(tracks) > 2 * UNDER_WAY) & ~is_parked(tracks) & (tracks["rested"] > tracks["born"])
        tracks = warped(tracks, moment.pose.to_ground)
        if moment.pose.shot != self._shot:  # the trails lie on the last shot's ground
            self._shot, self._trails = moment.pose.shot, {}
        places = dict(zip(tracks["key"][is_moving].tolist(), tracks["state"][is_moving, :2].tolist(), strict=True))
        if moment.seconds >= self._trailed + _TRAIL_SECONDS / _TRAIL_POINTS:
            alive, self._trailed = set(self.tracker.tracks["key"].tolist()), moment.seconds
            self._trails = {key: trail for key, trail in self._trails.items() if key in alive}
            for key, place in places.items():
                self._trails.setdefault(key, deque(maxlen=_TRAIL_POINTS)).append(place)
        trails = [
            np.array([*self._trails.get(key, ()), places[key]] if key in places else [])
            for key in tracks["key"].tolist()
        ]
        is_known = not moment.pose.shot
        scale = self._survey.metres_a_pixel(tracks["length"])
        shown_speeds = np.where(is_moving & is_known, np.linalg.norm(tracks["state"][:, 2:], axis=1), np.nan)
        return Motion(moment.pose.to_ground, shown_speeds, trails, scale, self._survey.gates * is_known)
