"""Estimates the camera's motion from the background, so that positions can be given in the first frame's pixels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from yolo_obb.camera.ground import Pose
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import resized

_WORKING_SIDE = 640  # pixels: frames are shrunk to this, and the lengths below are in the shrunk frame
_VEHICLE_MARGIN, _BORDER = 1.4, 4  # not used: so many times each vehicle's box, and so many pixels at the frame's edge
_MAX_POINTS, _MIN_POINTS, _CORNER_QUALITY, _CORNERS_A_SIDE = 200, 12, 0.003, 50
_FLOW_TOLERANCE, _ORB_TOLERANCE = 1.0, 3.0  # pixels between an inlier and where the fitted map sends it
_MIN_INLIERS, _MIN_CORRELATED, _MIN_CORRELATION = 0.25, 0.25, 0.8  # the first two are fractions of the points
_MAX_AREA_CHANGE = 4  # times, between a frame and its keyframe
_SIMILARITY_ERROR, _HOMOGRAPHY_GAIN = 0.15, 0.8  # fractions of the tolerance, and of the similarity's error
_NEW_KEY_BELOW, _OLD_KEY_ABOVE, _MAX_KEYFRAMES = 0.55, 0.65, 64  # the first two are fractions of a keyframe's points
_RETRY_FRAMES, _RETRY_SECONDS = 10, 1.0  # a lost camera is sought in so many frames, and then at this interval


@dataclass(eq=False)
class _View:
    """A shrunk grey frame, with its (N, 4, 2) vehicles and its homography to the shrunk reference frame."""

    grey: Array
    vehicles: Array
    to_reference: Array

    @cached_property
    def background(self) -> Array:
        mask, centres = np.full_like(self.grey, 255), self.vehicles.mean(1, keepdims=True)
        for outline in (centres + _VEHICLE_MARGIN * (self.vehicles - centres)).astype(np.int32):
            cv2.fillConvexPoly(mask, outline, 0)
        return cv2.erode(mask, np.ones((7, 7), np.uint8), borderValue=0)

    @cached_property
    def points(self) -> Array:
        spacing = max(self.grey.shape) / _CORNERS_A_SIDE
        corners = cv2.goodFeaturesToTrack(self.grey, _MAX_POINTS, _CORNER_QUALITY, spacing, mask=self.background)
        return np.zeros((0, 2), np.float32) if corners is None else corners[:, 0]

    @cached_property
    def features(self) -> tuple[Array, Array | None]:
        orb = cv2.ORB_create(nfeatures=800, nlevels=4, fastThreshold=7)
        keypoints, descriptors = orb.detectAndCompute(self.grey, self.background)
        return np.array([point.pt for point in keypoints], np.float32), descriptors


class Camera:
    """Registers each frame to the oldest keyframe that it overlaps well, so that drift does not grow with time."""

    def __init__(self) -> None:
        self._keyframes: list[_View] = []  # only those of shot 0 are kept
        self._keyframe: _View | None = None
        self._last = self._velocity = self._first_shrink = np.eye(3)
        self._shot, self._last_shot, self._lost_frames, self._last_retry = 0, 0, 0, -math.inf

    def locate(self, image: Array, vehicles: Array, seconds: float) -> Pose:
        """Return the next frame's pose. `vehicles` are (N, 4, 2) boxes, whose pixels say nothing of the ground."""
        factor = min(_WORKING_SIDE / max(image.shape[:2]), 1)
        height, width = (max(round(side * factor), 1) for side in image.shape[:2])
        # OpenCV puts a pixel's centre on whole numbers.
        shrink = affine.shift(-0.5, -0.5) @ affine.stretch(width / image.shape[1], height / image.shape[0])
        grey = cv2.GaussianBlur(resized(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), height, width), (3, 3), 0)
        view = _View(grey, affine.move_points(shrink, vehicles), self._last @ self._velocity)
        if not self._keyframes:  # blank frames at the start, as in a fade, cannot be the reference
            self._shot = int(len(view.points) < _MIN_POINTS)
            self._last_shot = max(self._last_shot, self._shot)
            if not self._shot:
                self._keyframes, self._keyframe, self._first_shrink = [view], view, shrink
            return Pose(np.eye(3), self._shot)
        if self._shot and self._relocalize(view, seconds):
            self._shot, self._velocity, self._lost_frames = 0, np.eye(3), 0
        elif self._keyframe and self._follow(view, self._keyframe):
            self._velocity = np.linalg.inv(self._last) @ view.to_reference
        else:
            self._begin_shot(view)
        self._last = view.to_reference
        to_reference = np.linalg.inv(self._first_shrink) @ view.to_reference @ shrink
        return Pose(to_reference / to_reference[2, 2], self._shot)

    def _relocalize(self, view: _View, seconds: float) -> bool:
        """Try to register a lost camera to shot 0 again. After a jolt or a flash, it is soon back."""
        self._lost_frames += 1
        if self._lost_frames > _RETRY_FRAMES and seconds < self._last_retry + _RETRY_SECONDS:
            return False
        self._last_retry, in_turn = seconds, self._keyframes[self._lost_frames % len(self._keyframes)]
        for keyframe in dict.fromkeys([self._keyframe_when_lost, in_turn]):
            if (guess := _match_features(keyframe, view)) is not None and _register(view, keyframe, guess):
                self._keyframe = keyframe
                return True
        return False

    def _follow(self, view: _View, keyframe: _View) -> bool:
        """Register the view to the current keyframe, and change that keyframe once they overlap too little."""
        inliers = _register(view, keyframe, view.to_reference)
        if inliers < _NEW_KEY_BELOW / 2 and (guess := _match_features(keyframe, view)) is not None:
            inliers = _register(view, keyframe, guess) or inliers
        if 0 < inliers < _NEW_KEY_BELOW:
            self._change_keyframe(view)
        return inliers > 0

    def _change_keyframe(self, view: _View) -> None:
        """Go back to an old keyframe that fits, which undoes drift. Failing that, the view becomes a keyframe."""
        for keyframe in [] if self._shot else self._keyframes:
            points = affine.project(np.linalg.inv(view.to_reference) @ keyframe.to_reference, keyframe.points)
            is_visible, trial = affine.within(points, keyframe.grey.shape[::-1], _BORDER), replace(view)
            is_candidate = keyframe is not self._keyframe and is_visible.mean() > _OLD_KEY_ABOVE
            if is_candidate and _register(trial, keyframe, view.to_reference) >= _NEW_KEY_BELOW:
                self._last = trial.to_reference @ np.linalg.inv(view.to_reference) @ self._last
                self._keyframe, view.to_reference = keyframe, trial.to_reference
                return
        if len(view.points) >= _MIN_POINTS:
            self._keyframe = view
            if not self._shot:  # the oldest anchor the ground and the newest are nearest, so a middle one is dropped
                self._keyframes.append(view)
                del self._keyframes[_MAX_KEYFRAMES // 2 : -_MAX_KEYFRAMES // 2]

    def _begin_shot(self, view: _View) -> None:
        if not self._shot and self._keyframe:
            self._keyframe_when_lost = self._keyframe
        keyframe = view if len(view.points) >= _MIN_POINTS else None
        if keyframe or self._keyframe:  # blank frames that follow each other are one shot
            self._shot = self._last_shot = self._last_shot + 1
        self._keyframe, view.to_reference, self._velocity = keyframe, np.eye(3), np.eye(3)


def _register(view: _View, keyframe: _View, guess: Array) -> float:
    """Refine a guess at `view.to_reference` by optical flow, and set it.

    Returns the fraction of the keyframe's points that are inliers, or 0 if the view could not be registered.
    """
    to_view = np.linalg.inv(guess) @ keyframe.to_reference
    points = keyframe.points[affine.within(affine.project(to_view, keyframe.points), view.grey.shape[::-1], _BORDER)]
    if len(points) < _MIN_POINTS:
        return 0.0
    # Optical flow follows only shifts, so the guessed rotation and zoom are taken out first.
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpPerspective(view.grey, to_view, keyframe.grey.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    # A change of exposure would pull every point along the gradient of the light.
    change = np.median(keyframe.grey[::12, ::12].astype(np.int16) - aligned[::12, ::12])
    aligned = cv2.add(aligned, float(change)) if abs(change) > 2 else aligned
    end, status, _ = cv2.calcOpticalFlowPyrLK(keyframe.grey, aligned, points, None, winSize=(16, 16), maxLevel=2)
    start, end = points[status[:, 0] > 0], end[status[:, 0] > 0]
    fitted, inliers = _fit(affine.project(to_view, end), start, _FLOW_TOLERANCE)
    if fitted is None or inliers < max(_MIN_POINTS, _MIN_INLIERS * len(points)):
        return 0.0
    # On a blank or unrelated picture, points that stay put would agree on a camera that stands still.
    first, second = _patches(keyframe.grey, start), _patches(aligned, end)
    correlations = (first * second).sum(1) / np.sqrt((first**2).sum(1) * (second**2).sum(1) + 1e-6)
    if (correlations > _MIN_CORRELATION).mean() <= _MIN_CORRELATED:
        return 0.0
    view.to_reference = keyframe.to_reference @ fitted
    return inliers / len(keyframe.points)


def _patches(image: Array, points: Array) -> Array:
    """Return (N, 9) grey levels from a small grid round each point, less their mean."""
    grid = points[:, None] + np.array([(x, y) for x in (-4, 0, 4) for y in (-4, 0, 4)])
    x, y = np.moveaxis(grid.round().astype(int).clip(0, np.subtract(image.shape[::-1], 1)), -1, 0)
    levels = image[y, x].astype(np.float32)
    return levels - levels.mean(1, keepdims=True)


def _match_features(keyframe: _View, view: _View) -> Array | None:
    """Return a rough `view.to_reference` from ORB features, however far the camera has moved."""
    (key_points, key_descriptors), (points, descriptors) = keyframe.features, view.features
    if key_descriptors is None or descriptors is None:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(descriptors, key_descriptors)
    pairs = np.array([(match.queryIdx, match.trainIdx) for match in matches])
    fitted, inliers = _fit(points[pairs[:, 0]], key_points[pairs[:, 1]], _ORB_TOLERANCE)
    return keyframe.to_reference @ fitted if fitted is not None and inliers >= _MIN_POINTS else None


def _fit(source: Array, target: Array, tolerance: float) -> tuple[Array | None, int]:
    """Fit a similarity, and count its inliers. A homography drifts faster, so it is used only if clearly better."""
    if len(source) < _MIN_POINTS:
        return None, 0
    source, target = source.astype(np.float32), target.astype(np.float32)
    similarity = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=tolerance)[0]
    if similarity is None or not 1 / _MAX_AREA_CHANGE < np.linalg.det(similarity[:, :2]) < _MAX_AREA_CHANGE:
        return None, 0
    similarity = np.vstack([similarity, (0, 0, 1)])
    errors = np.linalg.norm(affine.project(similarity, source) - target, axis=1)
    if np.median(errors) > _SIMILARITY_ERROR * tolerance:
        homography = cv2.findHomography(source, target, cv2.RANSAC, tolerance, maxIters=200)[0]
        if homography is not None and 1 / _MAX_AREA_CHANGE < np.linalg.det(homography) < _MAX_AREA_CHANGE:
            new_errors = np.linalg.norm(affine.project(homography, source) - target, axis=1)
            is_better = new_errors.clip(max=tolerance).mean() < _HOMOGRAPHY_GAIN * errors.clip(max=tolerance).mean()
            if is_better and (inliers := int((new_errors < tolerance).sum())) >= 2 * _MIN_POINTS:
                return homography, inliers
    return similarity, int((errors < tolerance).sum())
