"""Keeps a clip's frames and detections on disk until its end, and then gives its paths, smoothed with hindsight."""

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np

from yolo_obb.camera.ground import FrameInfo, Frames, Pose
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.tracking.detections import Detections, envelopes
from yolo_obb.tracking.smoothing import CONTEXT_SECONDS, Trajectory, smooth
from yolo_obb.tracking.tracker import TrackedFrame, Tracker
from yolo_obb.utils.columns import DiskColumns

_CHUNK_SECONDS, _BATCH_DETECTIONS = 15, 20_000  # how much is in memory at once
_MIN_FRACTION_SHOWN = 0.25  # of a detected box's width or height, for it to count as in view
_TRUNCATED_WEIGHT = 0.02  # a truncated box says next to nothing of a vehicle's size or class, unless there is no other
_MAX_VANISHED_SECONDS = 0.5

Chunk = list[tuple[int, Trajectory]]  # a few seconds of the clip: each track's id, with its path


@dataclass
class TrackSummary:
    """What all of a track's detections say of its vehicle.

    Each shot has a scale of its own. So a vehicle is measured in one `shot`, the lowest that it is seen in, and its
    `length` and `width` are in the pixels of that shot's reference frame. `score` is the mean of its detections'.

    `confidence` also counts the frames after the last detection as zeros, since a false alarm vanishes in plain view
    and a vehicle does not. That sinks a brief track, and hardly touches a long one.
    """

    id: int
    shot: int
    length: float
    width: float
    class_index: int
    score: float
    confidence: float


class History:
    """Every frame and detection of a clip so far. `identified` counts the detections that had an identity at once."""

    def __init__(self) -> None:
        self.frames, self.detections, self.identified = DiskColumns(Frames), DiskColumns(Detections), 0
        self.sources: dict[str, int] = {}

    def add(self, tracked: TrackedFrame) -> None:
        frame, (to_reference, shot) = tracked.frame, tracked.frame.pose
        row = self.sources.setdefault(frame.source, len(self.sources)), frame.number, frame.seconds, frame.shape[::-1]
        cells = *row, shot, to_reference, np.linalg.inv(to_reference), len(tracked.detections)
        self.detections.append(tracked.detections)
        self.frames.append(Frames(*(np.array([cell]) for cell in cells)))
        self.identified += len(tracked.rows)


class Paths:
    """A finished clip: its `frames`, `sources` and class `names`, a summary of its `tracks`, and their paths."""

    def __init__(self, history: History, tracker: Tracker, names: list[str]) -> None:
        self.history, self.sources, self.names = history, list(history.sources), names
        self.frames = history.frames.read(0, history.frames.count)
        self._starts = np.append(0, self.frames.box_count.cumsum())  # of each frame's detections
        self._ended, self._rows_by_key = tracker.finish()
        self._best_views, self._shots = Detections.zeros(len(self._ended)), np.zeros(len(self._ended), int)
        self.tracks = sorted(self._summarize(), key=lambda track: track.id)

    def chunks(self, ids: Container[int]) -> Iterator[Chunk]:
        """Yield the paths of the tracks with these ids, a few seconds at a time, for as long as each is in view."""
        seconds = self.frames.seconds
        edges = [*np.flatnonzero(np.diff(seconds // _CHUNK_SECONDS, prepend=-np.inf)).tolist(), len(seconds)]
        for first, end in itertools.pairwise(edges):
            low, high = np.searchsorted(seconds, [seconds[first] - CONTEXT_SECONDS, seconds[end - 1] + CONTEXT_SECONDS])
            detections, chunk = self._read(self._starts[low], self._starts[high]), []
            order = np.argsort(detections.track, kind="stable")
            rows, starts = np.unique(detections.track[order], return_index=True)
            for row, members in zip(rows, np.split(order, starts[1:]), strict=False):
                if (track_id := int(self._ended.id[row])) in ids:
                    path = smooth(detections[members], self._best_views[[row]], self._shots[row], self.frames)
                    chunk.append((track_id, self._crop(path, first, end)))
            yield [(track_id, path) for track_id, path in chunk if len(path)]

    def detected_boxes(self) -> Iterator[tuple[FrameInfo, Boxes]]:
        """Yield each frame with all of its boxes, as they were given to the tracker."""
        frames = self.frames
        for row, (width, height) in enumerate(frames.size):
            boxes, source = self.history.detections.read(*self._starts[row : row + 2]), self.sources[frames.source[row]]
            pose = Pose(frames.to_reference[row], frames.shot[row])
            frame = FrameInfo(source, int(frames.number[row]), float(frames.seconds[row]), (height, width), pose)
            yield frame, Boxes.of(boxes.corners, boxes.class_index, boxes.score)

    def _crop(self, path: Trajectory, first: int, end: int) -> Trajectory:
        """Keep the rows of these frames that are in view. A detected box, unlike a filled gap, may lie partly out."""
        sides, radians = path.box[:, 2:4], np.radians(path.box[:, 4])
        slack = (0.5 - _MIN_FRACTION_SHOWN) * envelopes(sides, radians) * np.isfinite(path.score)[:, None]
        is_in_view = affine.within(path.box[:, :2] + slack, self.frames.size[path.frame] + 2 * slack)
        return path[is_in_view & (path.frame >= first) & (path.frame < end)]

    def _read(self, start: int, end: int) -> Detections:
        """Read the detections that lie in a confirmed track's span. Their `track` becomes a row of `_ended`."""
        detections = self.history.detections.read(start, end)
        keys, inverse = np.unique(detections.track, return_inverse=True)
        detections.track = np.array([self._rows_by_key.get(key, -1) for key in keys.tolist()], int)[inverse]
        firsts, lasts = np.vstack([self._ended.span, (np.inf, 0)])[detections.track].T
        return detections[(detections.seconds >= firsts) & (detections.seconds <= lasts)]

    def _summarize(self) -> Iterator[TrackSummary]:
        """Go once through the detections, and set `_best_views` and `_shots` on the way.

        A detection votes for its class by its score and its pixels. So a distant or partial view counts for little.
        """
        ended, frames, shots, total = self._ended, self.frames, self._shots, self._starts[-1]
        votes, best_weights = np.zeros((len(ended), len(self.names))), np.zeros(len(ended))
        shots[:], side_sums = frames.shot.max(), np.zeros((len(ended), 3))
        for start in range(0, total, _BATCH_DETECTIONS):
            detections = self._read(start, min(start + _BATCH_DETECTIONS, total))
            rows, earlier_shots = detections.track, shots.copy()
            scores = detections.score * np.where(detections.is_truncated, _TRUNCATED_WEIGHT, 1)
            weights = scores * detections.sides.prod(1)
            np.add.at(votes, (rows, detections.class_index), weights)
            np.maximum.at(best_weights, rows, weights)
            is_best = weights == best_weights[rows]
            self._best_views[rows[is_best]] = detections[is_best]
            np.minimum.at(shots, rows, frames.shot[detections.frame])
            side_sums[shots < earlier_shots] = 0
            corners = affine.project_each(frames.to_reference[detections.frame], to_corners(detections.rectangles))
            scores *= frames.shot[detections.frame] == shots[rows]
            np.add.at(side_sums, rows, np.column_stack([to_rectangles(corners)[:, 2:4] * scores[:, None], scores]))
        frame_seconds = np.median(np.diff(frames.seconds)) if len(frames) > 1 else 1.0
        vanished = np.minimum(ended.missed_seconds, _MAX_VANISHED_SECONDS) / frame_seconds
        for row in np.flatnonzero(side_sums[:, 2]):  # an interrupted run may have tracked further than it recorded
            (length, width), class_index = side_sums[row, :2] / side_sums[row, 2], int(votes[row].argmax())
            score, confidence = ended.score_sum[row] / (ended.hits[row] + np.array([0, vanished[row]]))
            yield TrackSummary(int(ended.id[row]), int(shots[row]), length, width, class_index, score, confidence)
