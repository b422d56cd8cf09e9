"""Follows the camera from the background, so that positions can be given in the first frame's coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import resized

_WORKING_SIDE = 640
_POINTS, _FEWEST_POINTS = 200, 12
_AGREEMENT = 1.0  # working pixels between where a point went and where the fitted map sends it
_NEW_KEY_BELOW, _OLD_KEY_ABOVE = 0.55, 0.65  # shares of a key frame's points
_MOST_KEYS = 64
_RETRY_SECONDS = 1.0


class Pose(NamedTuple):
    """Where a frame lies. Shot 0 is the first frame's ground; a later shot could not be tied to it."""

    to_ground: Array  # 3x3, from the frame's pixels to those of its shot's first frame
    shot: int


@dataclass(eq=False)
class _Picture:
    grey: Array
    vehicles: Array  # (N, 4, 2), in this picture's pixels
    to_ground: Array  # likewise in working pixels

    @cached_property
    def background(self) -> Array:
        mask, centres = np.full_like(self.grey, 255), self.vehicles.mean(1, keepdims=True)
        for outline in (centres + 1.4 * (self.vehicles - centres)).astype(np.int32):
            cv2.fillConvexPoly(mask, outline, 0)
        return cv2.erode(mask, np.ones((7, 7), np.uint8), borderValue=0)

    @cached_property
    def points(self) -> Array:
        spacing = max(self.grey.shape) / 50
        found = cv2.goodFeaturesToTrack(self.grey, _POINTS, 0.003, spacing, mask=self.background)
        return np.zeros((0, 2), np.float32) if found is None else found[:, 0]

    @cached_property
    def features(self) -> tuple[Array, Array | None]:
        found, descriptors = cv2.ORB_create(800, nlevels=4, fastThreshold=7).detectAndCompute(
            self.grey, self.background
        )
        return np.array([point.pt for point in found], np.float32), descriptors

    def visible_share(self, to_ground: Array) -> float:
        return float(_inside(affine.project(np.linalg.inv(to_ground) @ self.to_ground, self.points), self.grey).mean())


class Camera:
    """Each frame is registered to the oldest key frame that it overlaps well, so drift does not grow with time."""

    def __init__(self) -> None:
        self._keys: list[_Picture] = []  # of shot 0
        self._key: _Picture | None = None
        self._last = self._step = self._reference = np.eye(3)
        self._shot = self._shots = 0
        self._lost_frames, self._retried = 0, -math.inf

    def locate(self, image: Array, vehicles: Array, seconds: float) -> Pose:
        """`vehicles` are the (N, 4, 2) boxes whose pixels say nothing of the ground."""
        factor = min(_WORKING_SIDE / max(image.shape[:2]), 1)
        height, width = (max(round(side * factor), 1) for side in image.shape[:2])
        # OpenCV puts a pixel's centre on whole numbers.
        shrink = affine.shift(-0.5, -0.5) @ affine.stretch(width / image.shape[1], height / image.shape[0])
        grey = cv2.GaussianBlur(resized(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), height, width), (3, 3), 0)
        picture = _Picture(grey, affine.move_points(shrink, vehicles), self._last @ self._step)
        if not self._keys:  # blank frames at the start, as in a fade, cannot be the reference
            self._shot = int(len(picture.points) < _FEWEST_POINTS)
            self._shots = max(self._shots, self._shot)
            if not self._shot:
                self._keys, self._key, self._reference = [picture], picture, shrink
            return Pose(np.eye(3), self._shot)
        if self._has_returned(picture, seconds):
            self._shot, self._step, self._lost_frames = 0, np.eye(3), 0
        elif self._key and self._follow(picture, self._key):
            self._step = np.linalg.inv(self._last) @ picture.to_ground
        else:
            self._begin_shot(picture)
        self._last = picture.to_ground
        to_ground = np.linalg.inv(self._reference) @ picture.to_ground @ shrink
        return Pose(to_ground / to_ground[2, 2], self._shot)

    def _has_returned(self, picture: _Picture, seconds: float) -> bool:
        """Whether a lost camera sees the first shot's ground again. It is soon back after a jolt or a flash."""
        if not self._shot:
            return False
        self._lost_frames += 1
        if self._lost_frames > 10 and seconds < self._retried + _RETRY_SECONDS:
            return False
        self._retried = seconds
        for key in dict.fromkeys([self._key_when_lost, self._keys[self._lost_frames % len(self._keys)]]):
            if (guess := _matched(key, picture)) is not None and _register(picture, key, guess):
                self._key = key
                return True
        return False

    def _follow(self, picture: _Picture, key: _Picture) -> bool:
        share = _register(picture, key, picture.to_ground)
        if share < _NEW_KEY_BELOW / 2 and (guess := _matched(key, picture)) is not None:
            share = _register(picture, key, guess) or share
        if not share:
            return False
        if share < _NEW_KEY_BELOW:
            self._change_key(picture)
        return True

    def _change_key(self, picture: _Picture) -> None:
        known = (key for key in self._keys if key is not self._key and not self._shot)
        for key in known:
            if key.visible_share(picture.to_ground) > _OLD_KEY_ABOVE:
                trial = _Picture(picture.grey, picture.vehicles, picture.to_ground)
                if _register(trial, key, picture.to_ground) >= _NEW_KEY_BELOW:
                    self._last = trial.to_ground @ np.linalg.inv(picture.to_ground) @ self._last
                    self._key, picture.to_ground = key, trial.to_ground
                    return
        if len(picture.points) >= _FEWEST_POINTS:
            self._key = picture
            if not self._shot:  # the oldest anchor the ground, and the newest are nearest
                self._keys = [
                    *self._keys[: _MOST_KEYS // 2],
                    *self._keys[_MOST_KEYS // 2 :][1 - _MOST_KEYS // 2 :],
                    picture,
                ]

    def _begin_shot(self, picture: _Picture) -> None:
        if not self._shot and self._key:
            self._key_when_lost = self._key
        key = picture if len(picture.points) >= _FEWEST_POINTS else None
        if key or self._key:  # blank frames that follow each other are one shot
            self._shot = self._shots = self._shots + 1
        self._key, picture.to_ground, self._step = key, np.eye(3), np.eye(3)


def _register(picture: _Picture, key: _Picture, guess: Array) -> float:
    """Refine a guess at the picture's place, and set it. Returns the share of the key's points that agree, or 0."""
    to_picture = np.linalg.inv(guess) @ key.to_ground
    expected = affine.project(to_picture, key.points)
    usable = np.flatnonzero(_inside(expected, picture.grey))
    if len(usable) < _FEWEST_POINTS:
        return 0.0
    # Optical flow follows shifts alone, so the guessed turn and zoom are taken out first.
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpPerspective(picture.grey, to_picture, key.grey.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    start = key.points[usable]
    # A change of exposure would pull every point along the gradient of the light.
    change = np.median(key.grey[::12, ::12].astype(np.int16) - aligned[::12, ::12])
    aligned = cv2.add(aligned, float(change)) if abs(change) > 2 else aligned
    end, status, _ = cv2.calcOpticalFlowPyrLK(key.grey, aligned, start, None, winSize=(16, 16), maxLevel=2)
    start, end = start[status[:, 0] > 0], end[status[:, 0] > 0]
    fitted, agreeing = _fit(affine.project(to_picture, end), start, _AGREEMENT)
    if (
        fitted is None
        or agreeing < max(_FEWEST_POINTS, 0.25 * len(usable))
        or not _looks_alike(key, aligned, start, end)
    ):
        return 0.0
    picture.to_ground = key.to_ground @ fitted
    return agreeing / len(key.points)


def _looks_alike(key: _Picture, aligned: Array, start: Array, end: Array) -> bool:
    """On a blank or unrelated picture, points that stay put would agree on a camera that stands still."""
    ring = np.array([(x, y) for x in (-4, 0, 4) for y in (-4, 0, 4)])
    first, second = _levels(key.grey, start[:, None] + ring), _levels(aligned, end[:, None] + ring)
    first, second = first - first.mean(1, keepdims=True), second - second.mean(1, keepdims=True)
    likeness = (first * second).sum(1) / np.sqrt((first**2).sum(1) * (second**2).sum(1) + 1e-6)
    return bool((likeness > 0.8).mean() > 0.25)


def _matched(key: _Picture, picture: _Picture) -> Array | None:
    """A rough place for the picture, however far it has moved."""
    (key_points, key_descriptors), (points, descriptors) = key.features, picture.features
    if key_descriptors is None or descriptors is None:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(descriptors, key_descriptors)
    pairs = np.array([(match.queryIdx, match.trainIdx) for match in matches])
    fitted, agreeing = _fit(points[pairs[:, 0]], key_points[pairs[:, 1]], 3 * _AGREEMENT)
    return key.to_ground @ fitted if fitted is not None and agreeing >= _FEWEST_POINTS else None


def _fit(source: Array, target: Array, tolerance: float) -> tuple[Array | None, int]:
    """A similarity; or a homography where that fits clearly better, since it drifts faster."""
    if len(source) < _FEWEST_POINTS:
        return None, 0
    source, target = source.astype(np.float32), target.astype(np.float32)
    similarity = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=tolerance)[0]
    if similarity is None or not 0.25 < np.linalg.det(similarity[:, :2]) < 4:
        return None, 0
    candidates = [np.vstack([similarity, (0, 0, 1)])]
    errors = [np.linalg.norm(affine.project(candidates[0], source) - target, axis=1)]
    if np.median(errors[0]) > 0.15 * tolerance:
        homography = cv2.findHomography(source, target, cv2.RANSAC, tolerance, maxIters=200)[0]
        if homography is not None and 0.25 < np.linalg.det(homography) < 4:
            candidates.append(homography)
            errors.append(np.linalg.norm(affine.project(homography, source) - target, axis=1))
    costs = [np.minimum(error, tolerance).mean() for error in errors]
    best = int(costs[-1] < 0.8 * costs[0] and (errors[-1] < tolerance).sum() >= 2 * _FEWEST_POINTS)
    return candidates[best], int((errors[best] < tolerance).sum())


def _inside(points: Array, image: Array) -> Array:
    return affine.within(points, image.shape[::-1], margin=4)


def _levels(image: Array, points: Array) -> Array:
    x, y = np.moveaxis(points.round().astype(int).clip(0, np.subtract(image.shape[::-1], 1)), -1, 0)
    return image[y, x].astype(np.float32)
