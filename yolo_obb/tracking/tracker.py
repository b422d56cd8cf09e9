"""Gives identities to detections, a frame at a time.

Any detection may begin a track. A track is tentative until it has a few detections, and it gets an identity only once
its scores confirm it. So the tables, which are made afterwards, have a vehicle from the first weak box on it.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from yolo_obb.camera.ground import FrameInfo, Pose
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.tracking import kalman
from yolo_obb.tracking.association import find_duplicates, match, reidentify
from yolo_obb.tracking.detections import Detections
from yolo_obb.tracking.kalman import PARKED_RADIUS, PARKED_SPEED, Tracks
from yolo_obb.utils.columns import DiskColumns, Floats, Ints, Mask

# Standard deviations of a new track's velocity, along it and across it, in lengths.
_FIRST_SPEED, _FIRST_STEP = np.array([2.5, 0.5]), np.array([0.55, 0.36])  # a second, and a frame
_SLOW_FRAME = 0.05  # seconds, in which such a velocity can reach the next vehicle
_ALONE = 4  # lengths from any other track
_STANDING_NOISE, _STANDING_SECONDS = 0.05, 1.0  # the fraction of the process noise for one that has stood so long
_SHAPE_SECONDS = 0.12  # the time constant of a track's box

_MIN_HITS, _RECENT_HITS = 3, 12  # detections: to be no longer tentative, and in the running mean of the scores
_MIN_EVIDENCE, _MAX_DEFICIT = 0.12, 0.1  # scores times seconds: to confirm a track, and see `_update_span`
_DRIVING_SECONDS, _DRIVING_FRACTION = 0.7, 2 / 3  # one that drives so long needs this much of the confirming score
_FLOOR_FRACTION, _PARKED_FLOOR_FRACTION = 0.4, 0.6  # of the confirming score; see `_update_span`

_SHORT_GAP, _SHORT_GAP_FRAMES = 0.4, 2.5  # seconds or frames, whichever is longer
_YOUNG_SECONDS, _YOUNG_HITS = 1.5, (4, 8, 16, 32, 64)  # when a track is compared with lost ones
_LEAVING_GAP, _MAX_UNCONFIRMED_GAP = 0.12, 1.5  # seconds
_MAX_MOVING_GAP = kalman.MAX_GAP + 1  # seconds, with time for the young track to grow
_MAX_PARKED_GAP = 20.0  # seconds in view; out of view, a parked vehicle waits for good


class TrackedFrame(NamedTuple):
    """A frame's detections. Those at `rows` have an identity so far, and `tracks` has the track of each of those."""

    frame: FrameInfo
    detections: Detections
    rows: Ints
    tracks: Tracks


class Tracker:
    """Tracks one clip. `tracks` are the live ones, in the last frame's pixels.

    A dormant track waits, in the pixels of its shot's reference frame, until the camera sees that place again.
    """

    def __init__(self, confirm_score: float) -> None:
        self.tracks, self._dormant, self._ended = Tracks.zeros(0), Tracks.zeros(0), DiskColumns(Tracks)
        self._older_keys: dict[int, int] = {}  # the key that each re-identified track took over
        self._confirm_score, self._frame_count, self._key_count, self._id_count = confirm_score, 0, 0, 0
        self._seconds, self._pose, self._size = 0.0, Pose(np.eye(3), 0), (0, 0)

    def update(self, frame: FrameInfo, boxes: Boxes) -> TrackedFrame:
        """Track the next frame's boxes."""
        detections, elapsed = Detections.from_boxes(boxes, frame, self._frame_count), frame.seconds - self._seconds
        self._frame_count, self._seconds, self._size = self._frame_count + 1, frame.seconds, frame.shape[::-1]
        self._end_lost_tracks()
        self._compensate_camera(frame.pose, detections)
        self._predict(self.tracks)
        track_rows = self._associate(detections, max(elapsed, 1e-3))
        self._confirm(max(elapsed, 1e-3))
        detections.track = np.append(self.tracks.key, -1)[track_rows]
        rows = np.flatnonzero(np.append(self.tracks.id, 0)[track_rows])
        return TrackedFrame(frame, detections, rows, self.tracks[track_rows[rows]])

    def finish(self) -> tuple[Tracks, dict[int, int]]:
        """End the clip. Return the last state of each confirmed track, and its row by every key that it has had."""
        self._end(Tracks.concatenate([self.tracks, self._dormant]))
        ended = self._ended.read(0, self._ended.count)
        rows = {key: row for row, key in enumerate(sorted(ended.key.tolist()))}
        for key, older in sorted(self._older_keys.items()):
            if older in rows:
                rows[key] = rows[older]
        return ended[np.argsort(ended.key)], rows

    def _end_lost_tracks(self) -> None:
        tracks, unseen = self.tracks, self._seconds - self.tracks.last_seen
        is_lost = np.where(tracks.is_parked, tracks.missed_seconds > _MAX_PARKED_GAP, unseen > _MAX_MOVING_GAP)
        is_lost = np.where(tracks.is_confirmed, is_lost, unseen * (tracks.misses > 1) > _MAX_UNCONFIRMED_GAP)
        is_lost |= (tracks.hits < _MIN_HITS) & (tracks.misses > tracks.hits)
        if is_lost.any():
            self._end(tracks, is_lost)
            self.tracks = tracks[~is_lost]

    def _end(self, tracks: Tracks, is_over: Mask | bool = True) -> None:
        if (is_kept := tracks.is_confirmed & is_over).any():
            self._ended.append(tracks[is_kept])

    def _compensate_camera(self, pose: Pose, detections: Detections) -> None:
        """Move the tracks into the new frame's pixels. Those that must wait for the camera become dormant."""
        tracks, last, to_frame = self.tracks, self._pose, np.linalg.inv(pose.to_reference).astype(float)
        must_wait = (tracks.misses > 0) & ~self._in_view(tracks.centre) & tracks.is_confirmed & tracks.is_parked
        must_wait |= pose.shot != last.shot and not self._is_same_scene(detections)
        if must_wait.any():
            tracks.shot[:] = last.shot
            self._dormant = Tracks.concatenate([self._dormant, tracks[must_wait].warp(last.to_reference)])
            tracks = tracks[~must_wait]
        self.tracks, self._pose = tracks.warp(to_frame @ last.to_reference) if pose.shot == last.shot else tracks, pose
        if len(dormant := self._dormant):
            is_back = (dormant.shot == pose.shot) & self._in_view(affine.project(to_frame, dormant.centre))
            is_lost = ~dormant.is_parked & (self._seconds - dormant.last_seen > _MAX_MOVING_GAP)
            is_lost |= (dormant.shot != 0) & (dormant.shot != pose.shot)  # only shot 0 is ever found again
            if (is_back | is_lost).any():
                self._end(dormant, is_lost)
                self.tracks = Tracks.concatenate([self.tracks, dormant[is_back & ~is_lost].warp(to_frame)])
                self._dormant = dormant[~is_back & ~is_lost]

    def _is_same_scene(self, detections: Detections) -> bool:
        """Whether most vehicles are where they were. Then it was no cut, but ground too dark or plain to register."""
        fresh = self.tracks[(self.tracks.misses == 0) & self.tracks.is_confirmed]
        self._predict(fresh)
        return 2 * len(match(fresh, detections)[0]) > len(fresh)

    def _in_view(self, points: Floats) -> Mask:
        return affine.within(points, self._size)

    def _predict(self, tracks: Tracks) -> None:
        """Move the Kalman filters on to this frame, in place. Three kinds of track are treated apart:

        - A parked one that is not seen stays put, so that it is known again when the camera comes back.
        - A new one gets its velocity's covariance. With no other vehicle near to mistake it for, a leap is allowed.
        - A standing one gets little process noise, so that a vehicle that passes close by does not drag it along.
        """
        elapsed = np.maximum(self._seconds - tracks.state_time, 1e-3)
        tracks.state_time[:], tracks.misses = self._seconds, tracks.misses + 1
        is_waiting = tracks.is_parked & (tracks.misses > 1)
        tracks.state[is_waiting, 2:], elapsed[is_waiting] = 0, 0
        if (is_new := (tracks.hits == 1) & (tracks.misses == 1)).any():
            is_alone = KDTree(tracks.centre).query(tracks.centre[is_new], 2)[0][:, 1] > _ALONE * tracks.length[is_new]
            first_speed = np.maximum(_FIRST_SPEED, _FIRST_STEP * (is_alone / elapsed[is_new])[:, None])
            tracks.covariance[is_new, 2:, 2:] = tracks[is_new].oriented_covariance(first_speed)
        is_standing = tracks.last_seen - tracks.rest_since > _STANDING_SECONDS
        noise = np.where(is_standing, _STANDING_NOISE, 1)[:, None, None] * tracks.process_noise(elapsed)
        transition = np.eye(4) + elapsed[:, None, None] * np.eye(4, k=2)
        tracks.state[:, :2] += elapsed[:, None] * tracks.state[:, 2:]
        tracks.covariance = transition @ tracks.covariance @ transition.transpose(0, 2, 1) + noise

    def _associate(self, detections: Detections, elapsed: float) -> Ints:
        """Match detections to tracks, update those, and begin new ones. Return each detection's track's row, or -1.

        As in ByteTrack, matching goes in rounds, and each round has only what the earlier ones left:

        1. Confirmed tracks take the high-scoring detections. Duplicates of the boxes are then set aside.
        2. At a low frame rate, slow tentative tracks look where they last were. Otherwise they could take a parked
           neighbour for their own motion.
        3. All active and tentative tracks take any detection.

        A track is active if it is parked, or was seen a moment ago and has not left the frame. After a longer gap its
        position proves little, so it waits for `reidentify`, which compares velocities too.
        """
        tracks, track_rows = self.tracks, np.full(len(detections), -1)
        is_unmatched, is_tentative = np.ones(len(tracks), bool), tracks.hits < _MIN_HITS

        def match_round(track_mask: Mask, detection_mask: Mask, max_lengths: float = np.inf) -> None:
            rows, columns = np.flatnonzero(track_mask & is_unmatched), np.flatnonzero(detection_mask & (track_rows < 0))
            if len(rows) and len(columns):
                row, column = match(tracks[rows], detections[columns], max_lengths)
                track_rows[columns[column]], is_unmatched[rows[row]] = rows[row], False

        is_recent = tracks.last_seen > self._seconds - max(_SHORT_GAP, _SHORT_GAP_FRAMES * elapsed)
        is_active = ~is_tentative & (tracks.is_parked | (is_recent & ~self._has_left()))
        match_round(is_active & tracks.is_confirmed, detections.score >= self._confirm_score)
        is_distinct = ~find_duplicates(detections, track_rows >= 0)
        if elapsed > _SLOW_FRAME:
            match_round(is_tentative & (tracks.speed * elapsed < PARKED_RADIUS), is_distinct, PARKED_RADIUS)
        match_round(is_active | is_tentative, is_distinct)
        tracks.missed_seconds += elapsed * self._in_view(tracks.centre)
        self._correct(track_rows[track_rows >= 0], detections[track_rows >= 0], elapsed)
        if len(new := np.flatnonzero(is_distinct & (track_rows < 0))):
            track_rows[new] = len(tracks) + np.arange(len(new))
            self._begin_tracks(detections[new])
        return track_rows

    def _has_left(self) -> Mask:
        """Mark the tracks whose tail should by now be out of the frame; or their centre, if no longer detected."""
        tracks, speed = self.tracks, self.tracks.speed
        tails = tracks.centre - tracks.state[:, 2:] / np.maximum(2 * speed, 1e-9)[:, None]
        is_missed = (tracks.misses > 1) & (self._seconds - tracks.last_seen > _LEAVING_GAP)
        return ~self._in_view(tracks.centre) & (speed > PARKED_SPEED) & (is_missed | ~self._in_view(tails))

    def _correct(self, rows: Ints, detections: Detections, elapsed: float) -> None:
        """Update the tracks at `rows` with their detections: the Kalman filter, then the box, then the statistics."""
        tracks, scores = self.tracks[rows], detections.score
        envelopes = kalman.full_envelopes(tracks, detections)
        innovations, covariances = kalman.innovation(tracks, detections, envelopes)
        weights, predicted = kalman.reliability(tracks, detections) ** 2, tracks.covariance[:, :2, :2]
        covariances = predicted + (covariances - predicted) / weights[:, None, None]
        gain = tracks.covariance[:, :, :2] @ np.linalg.inv(covariances)
        tracks.state += (gain @ innovations[..., None])[..., 0]
        tracks.covariance -= gain @ tracks.covariance[:, :2]
        tracks.hits, tracks.is_truncated = tracks.hits + 1, detections.is_truncated

        rate = weights * np.maximum(-np.expm1((tracks.last_seen - self._seconds) / _SHAPE_SECONDS), 1 / tracks.hits)
        tracks.envelope += (envelopes - tracks.envelope) * rate[:, None]
        rate *= ~tracks.is_truncated | (detections.sides[:, 0] > tracks.length)  # a truncated box can only show more
        tracks.shape += (detections.shape - tracks.shape) * rate[:, None, None]
        tracks.length = kalman.sides_of(tracks.shape)[:, 0]

        lengths_moved = np.linalg.norm(tracks.centre - tracks.rest_centre, axis=1) / tracks.length
        has_moved = lengths_moved > PARKED_RADIUS * (1 + tracks.is_truncated)
        tracks.rest_centre[has_moved], tracks.rest_since[has_moved] = tracks.centre[has_moved], self._seconds
        lead = tracks.class_lead + np.where(tracks.class_index == detections.class_index, scores, -scores)
        tracks.class_index[lead < 0], tracks.class_lead = detections.class_index[lead < 0], np.abs(lead)
        tracks.score_sum += scores
        tracks.recent_score += (scores - tracks.recent_score) / np.minimum(tracks.hits, _RECENT_HITS)
        self._update_span(tracks, scores * elapsed, np.maximum(tracks.missed_seconds, elapsed))
        tracks.last_seen[:], tracks.missed_seconds[:], tracks.misses[:] = self._seconds, 0, 0
        self.tracks[rows] = tracks

    def _update_span(self, tracks: Tracks, gains: Floats, seconds_in_view: Floats) -> None:
        """Find the `span` of seconds in which each track was on its vehicle, and not on clutter before or after it.

        This is a CUSUM test. Each detection adds its score to `support`, and each frame in view takes away a floor.
        The span begins where that sum last left zero before the track was confirmed. It ends where the sum was last at
        its peak. `deficit` is the way back up to that peak. It is capped, so a few good boxes make up for any bad ones.
        """
        floors = self._confirm_score * np.where(tracks.is_parked, _PARKED_FLOOR_FRACTION, _FLOOR_FRACTION)
        gains = gains - floors * seconds_in_view
        tracks.support = np.maximum(tracks.support + gains, 0)
        tracks.deficit = np.minimum(np.maximum(tracks.deficit - gains, 0), _MAX_DEFICIT)
        tracks.span[(tracks.support == 0) & ~tracks.is_confirmed, 0] = self._seconds
        tracks.span[(tracks.deficit == 0) | ~tracks.is_confirmed, 1] = self._seconds

    def _begin_tracks(self, detections: Detections) -> None:
        new = Tracks.zeros(len(detections))
        new.key, self._key_count = self._key_count + np.arange(len(new)), self._key_count + len(new)
        new.state[:, :2] = new.rest_centre = detections.centre
        new.shape, new.length, new.envelope = detections.shape, detections.sides[:, 0], detections.envelope
        new.hits[:], new.class_index, new.is_truncated = 1, detections.class_index, detections.is_truncated
        new.score_sum = new.recent_score = new.class_lead = detections.score
        new.span[:] = new.first_seen[:] = new.last_seen[:] = new.state_time[:] = new.rest_since[:] = self._seconds
        new.covariance[:, :2, :2] = new.oriented_covariance(kalman.POSITION_NOISE)
        self.tracks = Tracks.concatenate([self.tracks, new])

    def _confirm(self, elapsed: float) -> None:
        """Confirm the tracks that have enough evidence, join young ones to lost ones, and give out identities.

        Few false alarms drive, so a track that does needs a lower score. A young track is compared with the lost ones
        several times, as its velocity firms up. The clip's first vehicles are numbered at once, so that it does not
        open without any.
        """
        tracks, is_established = self.tracks, self.tracks.hits >= _MIN_HITS
        is_driving = (tracks.speed > PARKED_SPEED) & (tracks.rest_since - tracks.first_seen > _DRIVING_SECONDS)
        is_strong = tracks.recent_score >= self._confirm_score * np.where(is_driving, _DRIVING_FRACTION, 1)
        is_ready = is_established & is_strong & (tracks.score_sum * elapsed >= _MIN_EVIDENCE)
        is_due = (self._seconds - tracks.first_seen < _YOUNG_SECONDS) & (tracks.hits[:, None] == _YOUNG_HITS).any(1)
        young = np.flatnonzero((tracks.misses == 0) & (is_due | (is_ready & ~tracks.is_confirmed)))
        tracks.is_confirmed |= is_ready
        if len(young) and len(lost := np.flatnonzero(is_established & (tracks.misses > 0))):
            for row, column in zip(*reidentify(tracks[lost], tracks[young]), strict=True):
                self._join(lost[row], young[column])
        new = np.flatnonzero((tracks.id == 0) & (tracks.is_confirmed | (is_strong & (self._id_count == 0))))
        tracks.id[new], self._id_count = self._id_count + 1 + np.arange(len(new)), self._id_count + len(new)

    def _join(self, lost: int, young: int) -> None:
        """Give the young track the lost one's identity and history. The lost one then ends at the next frame."""
        tracks = self.tracks
        self._older_keys[int(tracks.key[young])] = int(tracks.key[lost])
        gap_cost = self._confirm_score * _FLOOR_FRACTION * (tracks.first_seen[young] - tracks.last_seen[lost])
        if tracks.is_confirmed[lost] or tracks.support[lost] > gap_cost:
            tracks.span[young, 0], tracks.support[young] = tracks.span[lost, 0], tracks.support[[young, lost]].sum()
        tracks.id[young] = tracks.id[lost] or tracks.id[young]
        tracks.is_confirmed[young] |= tracks.is_confirmed[lost]
        for total in tracks.hits, tracks.score_sum:
            total[young] += total[lost]
        for column in tracks.key, tracks.class_index, tracks.class_lead, tracks.first_seen:
            column[young] = column[lost]
        tracks.key[lost], tracks.is_confirmed[lost], tracks.hits[lost] = -1, False, 0
