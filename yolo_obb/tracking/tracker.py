"""Gives identities to detections, a frame at a time.

Any detection may begin a track, but a track gets an identity only once its scores confirm it. So the tables, which
are made afterwards, have a vehicle from the first weak box on it.
"""

import numpy as np
from scipy.spatial import KDTree

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.association import duplicates, match, reidentify
from yolo_obb.tracking.camera import Pose
from yolo_obb.tracking.detections import Claim, is_cut, shapes
from yolo_obb.tracking.motion import (
    JITTER,
    LONGEST_GAP,
    PARKED_RADIUS,
    PARKED_SPEED,
    TRACK,
    completed_extents,
    innovation,
    is_parked,
    oriented,
    process_noise,
    sides_of,
    speeds,
    trust,
    warped,
)

# Standard deviations of a new track's velocity, along it and across it, in lengths.
_FIRST_SPEED, _FIRST_STEP = np.array([2.5, 0.5]), np.array([0.55, 0.36])  # a second, and a frame
_SLOW_FRAME = 0.05  # seconds, in which such a velocity can reach the next vehicle
_ALONE = 4  # lengths from any other track
_STANDING_NOISE, _STANDING_SECONDS = 0.05, 1.0  # the share of the process noise for one that has stood so long
_SHAPE_SECONDS = 0.12  # the time constant of a track's box

_FEWEST_HITS = 3  # with fewer, a track is tentative
_EVIDENCE = 0.12  # scores times seconds, to confirm a track
_RECENT_HITS = 12  # for the running mean of its scores
# Few false alarms drive. A track that is still moving at this age needs only this share of the confirming score.
_DRIVING_SECONDS, _DRIVING_SHARE = 0.7, 2 / 3
# A track's ends are cut off where its scores, with its misses, average less than this share of the confirming score.
_FLOOR_SHARE, _FLOOR_SHARE_PARKED = 0.4, 0.6
_MOST_DEBT = 0.1  # scores times seconds; a few good boxes make up for any stretch of bad ones

_SHORT_GAP, _SHORT_GAP_FRAMES = 0.4, 2.5  # seconds or frames, whichever is longer
_LEAVING_GAP = 0.12  # seconds
_YOUNG_SECONDS, _YOUNG_HITS = (
    1.5,
    (4, 8, 16, 32, 64),
)  # when a track is compared with lost ones, as its velocity firms up
_LONGEST_UNCONFIRMED_GAP = 1.5  # seconds
_LONGEST_MOVING_GAP = LONGEST_GAP + 1  # seconds, with time for the young track to grow
_LONGEST_PARKED_GAP = 20.0  # seconds in view; out of view, a parked vehicle waits for good


class Tracker:
    def __init__(self, confirm_score: float) -> None:
        self.tracks = np.zeros(0, TRACK)  # in the last frame's pixels
        self._aside = np.zeros(0, TRACK)  # on the ground of their shots, until the camera is back there
        self._ended: dict[int, Array] = {}
        self._aliases: dict[int, int] = {}
        self._confirm_score, self._keys, self._ids = confirm_score, 0, 0
        self._seconds, self._pose, self._size = 0.0, Pose(np.eye(3), 0), (0, 0)

    def update(self, detections: Array, seconds: float, pose: Pose, shape: tuple[int, int]) -> Array:
        """Sets each detection's `track`, or -1, and returns the position of its track in `tracks`, or -1."""
        elapsed, self._seconds, self._size = max(seconds - self._seconds, 1e-3), seconds, shape[::-1]
        self._forget()
        self._follow_camera(pose, detections)
        self._predict(self.tracks)
        owners = self._associate(detections, elapsed)
        self._confirm(elapsed)
        detections["track"] = np.append(self.tracks["key"], -1)[owners]
        return owners

    def finish(self) -> tuple[dict[int, Array], dict[int, Claim]]:
        """The last state of every confirmed track by its key; and its claim, by every key that it has had."""
        self._end(self.tracks)
        self._end(self._aside)
        claims = {key: Claim(key, *track["span"].tolist()) for key, track in self._ended.items()}
        for key, older in sorted(self._aliases.items()):
            if older in claims:
                claims[key] = claims[older]
        return self._ended, claims

    def _forget(self) -> None:
        tracks = self.tracks
        unseen = self._seconds - tracks["seen"]
        is_lost = np.where(is_parked(tracks), tracks["missed"] > _LONGEST_PARKED_GAP, unseen > _LONGEST_MOVING_GAP)
        is_lost = np.where(tracks["is_confirmed"], is_lost, unseen * (tracks["misses"] > 1) > _LONGEST_UNCONFIRMED_GAP)
        is_lost |= (tracks["hits"] < _FEWEST_HITS) & (tracks["misses"] > tracks["hits"])
        if is_lost.any():
            self._end(tracks[is_lost])
            self.tracks = tracks[~is_lost]

    def _end(self, tracks: Array) -> None:
        self._ended |= {int(track["key"]): track for track in tracks[tracks["is_confirmed"]]}

    def _follow_camera(self, pose: Pose, detections: Array) -> None:
        """Move the tracks into the new frame's pixels. Those that must wait for the camera are set aside."""
        tracks, last, to_frame = self.tracks, self._pose, np.linalg.inv(pose.to_ground)
        if pose.shot != last.shot and not self._is_same_scene(detections):
            must_wait = np.ones(len(tracks), bool)
        else:
            is_out = (tracks["misses"] > 0) & ~self._in_view(tracks["state"][:, :2])
            must_wait = is_out & tracks["is_confirmed"] & is_parked(tracks)
        if must_wait.any():
            tracks["shot"] = last.shot
            self._aside = np.concatenate([self._aside, warped(tracks[must_wait], last.to_ground)])
            tracks = tracks[~must_wait]
        self.tracks, self._pose = warped(tracks, to_frame @ last.to_ground) if pose.shot == last.shot else tracks, pose
        if len(aside := self._aside):
            is_back = (aside["shot"] == pose.shot) & self._in_view(affine.project(to_frame, aside["state"][:, :2]))
            is_lost = ~is_parked(aside) & (self._seconds - aside["seen"] > _LONGEST_MOVING_GAP)
            is_lost |= (aside["shot"] != 0) & (aside["shot"] != pose.shot)  # only the first shot is ever found again
            if (is_back | is_lost).any():
                self._end(aside[is_lost])
                self.tracks = np.concatenate([self.tracks, warped(aside[is_back & ~is_lost], to_frame)])
                self._aside = aside[~is_back & ~is_lost]

    def _is_same_scene(self, detections: Array) -> bool:
        """Whether most vehicles are where they were. Then it was no cut, but ground too dark or plain to follow."""
        fresh = self.tracks[(self.tracks["misses"] == 0) & self.tracks["is_confirmed"]]
        self._predict(fresh)
        return 2 * len(match(fresh, detections)[0]) > len(fresh)

    def _in_view(self, points: Array) -> Array:
        return affine.within(points, self._size)

    def _predict(self, tracks: Array) -> None:
        elapsed = np.maximum(self._seconds - tracks["predicted"], 1e-3)
        tracks["predicted"] = self._seconds
        tracks["misses"] += 1
        # A parked vehicle that is not seen stays put, so that it is known again when the camera comes back.
        waits = is_parked(tracks) & (tracks["misses"] > 1)
        tracks["state"][waits, 2:], elapsed[waits] = 0, 0
        if (is_new := (tracks["hits"] == 1) & (tracks["misses"] == 1)).any():
            # With no other vehicle near to mistake it for, even a leap is believed.
            gaps = KDTree(tracks["state"][:, :2]).query(tracks["state"][is_new, :2], 2)[0][:, 1]
            is_alone = gaps > _ALONE * tracks["length"][is_new]
            first_speed = np.maximum(_FIRST_SPEED, _FIRST_STEP * (is_alone / elapsed[is_new])[:, None])
            tracks["covariance"][is_new, 2:, 2:] = oriented(tracks[is_new], first_speed)
        # One that stands can only pull away gently, so a vehicle that passes close by does not drag its track along.
        calm = np.where(tracks["seen"] - tracks["rested"] > _STANDING_SECONDS, _STANDING_NOISE, 1)[:, None, None]
        motion, noise = np.eye(4) + elapsed[:, None, None] * np.eye(4, k=2), calm * process_noise(tracks, elapsed)
        tracks["state"][:, :2] += elapsed[:, None] * tracks["state"][:, 2:]
        tracks["covariance"] = motion @ tracks["covariance"] @ motion.transpose(0, 2, 1) + noise

    def _associate(self, detections: Array, elapsed: float) -> Array:
        tracks, owners = self.tracks, np.full(len(detections), -1)
        is_free, is_tentative = np.ones(len(tracks), bool), tracks["hits"] < _FEWEST_HITS

        def offer(wanted: Array, offered: Array, furthest: float = np.inf) -> None:
            rows, columns = np.flatnonzero(wanted & is_free), np.flatnonzero(offered & (owners < 0))
            if len(rows) and len(columns):
                row, column = match(tracks.take(rows), detections.take(columns), furthest)
                owners[columns[column]], is_free[rows[row]] = rows[row], False

        # After a longer gap a place proves little, so such a track waits for a young one that also has its velocity.
        is_recent = tracks["seen"] > self._seconds - max(_SHORT_GAP, _SHORT_GAP_FRAMES * elapsed)
        is_known = ~is_tentative & (is_parked(tracks) | (is_recent & ~self._has_left()))
        offer(is_known & tracks["is_confirmed"], detections["score"] >= self._confirm_score)
        is_distinct = ~duplicates(detections, owners >= 0)
        if elapsed > _SLOW_FRAME:
            # A new track first looks where it was, or it could take a parked neighbour for its own motion.
            offer(is_tentative & (speeds(tracks) * elapsed < PARKED_RADIUS), is_distinct, PARKED_RADIUS)
        offer(is_known | is_tentative, is_distinct)
        tracks["missed"] += elapsed * self._in_view(tracks["state"][:, :2])
        self._correct(owners[owners >= 0], detections[owners >= 0], elapsed)
        born = np.flatnonzero(is_distinct & (owners < 0))
        owners[born] = len(tracks) + np.arange(len(born))
        self._begin(detections[born])
        return owners

    def _has_left(self) -> Array:
        """Whether its tail should by now be out of the picture; or its middle, if it is no longer detected."""
        centres, speed = self.tracks["state"][:, :2], speeds(self.tracks)
        tails = centres - self.tracks["state"][:, 2:] / np.maximum(2 * speed, 1e-9)[:, None]
        is_missed = (self.tracks["misses"] > 1) & (self._seconds - self.tracks["seen"] > _LEAVING_GAP)
        return ~self._in_view(centres) & (speed > PARKED_SPEED) & (is_missed | ~self._in_view(tails))

    def _correct(self, rows: Array, detections: Array, elapsed: float) -> None:
        tracks, scores = self.tracks.take(rows), detections["score"]
        innovations, covariances = innovation(tracks, detections)
        weights, predicted = trust(tracks, detections) ** 2, tracks["covariance"][:, :2, :2]
        covariances = predicted + (covariances - predicted) / weights[:, None, None]
        gain = tracks["covariance"][:, :, :2] @ np.linalg.inv(covariances)
        tracks["state"] += (gain @ innovations[..., None])[..., 0]
        tracks["covariance"] -= gain @ tracks["covariance"][:, :2]
        tracks["hits"] += 1
        tracks["is_cut"] = is_cut(detections)

        rate = np.maximum(-np.expm1((tracks["seen"] - self._seconds) / _SHAPE_SECONDS), 1 / tracks["hits"])
        rate *= weights
        tracks["extent"] += (completed_extents(tracks, detections) - tracks["extent"]) * rate[:, None]
        rate *= ~tracks["is_cut"] | (detections["sides"][:, 0] > tracks["length"])  # a cut box can only show more
        tracks["shape"] += (shapes(detections) - tracks["shape"]) * rate[:, None, None]
        tracks["length"] = sides_of(tracks["shape"])[:, 0]

        away = np.linalg.norm(tracks["state"][:, :2] - tracks["rest"], axis=1) / tracks["length"]
        has_left = away > PARKED_RADIUS * (1 + tracks["is_cut"])
        tracks["rest"][has_left], tracks["rested"][has_left] = tracks["state"][has_left, :2], self._seconds
        lead = tracks["lead"] + np.where(tracks["class"] == detections["class"], scores, -scores)
        tracks["class"], tracks["lead"] = np.where(lead < 0, detections["class"], tracks["class"]), np.abs(lead)
        tracks["score_sum"] += scores
        tracks["recent_score"] += (scores - tracks["recent_score"]) / np.minimum(tracks["hits"], _RECENT_HITS)
        self._weigh(tracks, scores * elapsed, np.maximum(tracks["missed"], elapsed))
        tracks["seen"], tracks["missed"], tracks["misses"] = self._seconds, 0, 0
        self.tracks.put(rows, tracks)

    def _weigh(self, tracks: Array, gains: Array, seconds_in_view: Array) -> None:
        """Find the span in which each track was on its vehicle: before and after, it may have been on clutter.

        Each detection adds its score, and each frame in view takes away a floor. The span begins where that sum last
        left zero before the track was confirmed, and ends where it was last at its height.
        """
        floors = self._confirm_score * np.where(is_parked(tracks), _FLOOR_SHARE_PARKED, _FLOOR_SHARE)
        gains = gains - floors * seconds_in_view
        tracks["support"] = np.maximum(tracks["support"] + gains, 0)
        tracks["debt"] = np.minimum(np.maximum(tracks["debt"] - gains, 0), _MOST_DEBT)
        tracks["span"][(tracks["support"] == 0) & ~tracks["is_confirmed"], 0] = self._seconds
        tracks["span"][(tracks["debt"] == 0) | ~tracks["is_confirmed"], 1] = self._seconds

    def _begin(self, detections: Array) -> None:
        if not len(detections):
            return
        new = np.zeros(len(detections), TRACK)
        new["key"], self._keys = self._keys + np.arange(len(new)), self._keys + len(new)
        new["state"][:, :2] = new["rest"] = detections["centre"]
        new["shape"], new["length"] = shapes(detections), detections["sides"][:, 0]
        new["extent"], new["is_cut"] = detections["extent"], is_cut(detections)
        new["hits"], new["class"] = 1, detections["class"]
        new["score_sum"] = new["recent_score"] = new["lead"] = detections["score"]
        new["span"] = new["born"] = new["seen"] = new["predicted"] = new["rested"] = self._seconds
        new["covariance"][:, :2, :2] = oriented(new, JITTER)
        self.tracks = np.concatenate([self.tracks, new], dtype=TRACK)

    def _confirm(self, elapsed: float) -> None:
        tracks = self.tracks
        is_driving = (speeds(tracks) > PARKED_SPEED) & (tracks["rested"] - tracks["born"] > _DRIVING_SECONDS)
        is_strong = tracks["recent_score"] >= self._confirm_score * np.where(is_driving, _DRIVING_SHARE, 1)
        is_established = tracks["hits"] >= _FEWEST_HITS
        is_ready = is_established & is_strong & (tracks["score_sum"] * elapsed >= _EVIDENCE)
        is_due = (self._seconds - tracks["born"] < _YOUNG_SECONDS) & (tracks["hits"][:, None] == _YOUNG_HITS).any(1)
        young = np.flatnonzero((tracks["misses"] == 0) & (is_due | (is_ready & ~tracks["is_confirmed"])))
        tracks["is_confirmed"] |= is_ready
        lost = np.flatnonzero(is_established & (tracks["misses"] > 0))
        if len(young) and len(lost):
            rows, columns = reidentify(tracks[lost], tracks[young])
            for old, new in zip(lost[rows].tolist(), young[columns].tolist(), strict=True):
                self._join(tracks[old], tracks[new])
        # The first vehicles are numbered at once, so that a clip does not open without any.
        new = np.flatnonzero((tracks["id"] == 0) & (tracks["is_confirmed"] | (is_strong & (self._ids == 0))))
        tracks["id"][new], self._ids = self._ids + 1 + np.arange(len(new)), self._ids + len(new)

    def _join(self, lost: Array, young: Array) -> None:
        """The young track takes over the lost one's identity and history, and that one ends at the next frame."""
        self._aliases[int(young["key"])] = int(lost["key"])
        gap_cost = self._confirm_score * _FLOOR_SHARE * (young["born"] - lost["seen"])
        if lost["is_confirmed"] or lost["support"] > gap_cost:
            young["span"][0], young["support"] = lost["span"][0], young["support"] + lost["support"]
        young["id"], young["is_confirmed"] = lost["id"] or young["id"], lost["is_confirmed"] | young["is_confirmed"]
        for name in ("hits", "score_sum"):
            young[name] += lost[name]
        for name in ("key", "class", "lead", "born"):
            young[name] = lost[name]
        lost["key"], lost["is_confirmed"], lost["hits"] = -1, False, 0
