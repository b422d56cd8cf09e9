"""Gives identities to sightings, a frame at a time."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.association import pair, repeats, reunion_costs
from yolo_obb.tracking.motion import (
    JITTER,
    LONGEST_GAP,
    PARKED_RADIUS,
    TRACK,
    innovation,
    is_parked,
    oriented,
    process_noise,
    speeds,
)
from yolo_obb.tracking.sightings import aligned, is_cut

# Standard deviations of a new track's velocity, along it and across it, in lengths.
_FIRST_SPEED, _FIRST_STEP = np.array([2.5, 0.5]), np.array([0.55, 0.36])  # a second, and a frame
_ALONE = 4  # lengths from any other track
_STANDING_NOISE = 0.05
_SHORT_GAP = 0.4  # seconds
_LONGEST_PARKED_GAP = 20.0  # in view; out of view, a parked vehicle waits for good
_EVIDENCE, _FEWEST_SIGHTINGS = 0.12, 3  # score-seconds and frames that confirm a track


class Tracker:
    def __init__(self, start_conf: float) -> None:
        self.tracks = np.zeros(0, TRACK)
        self._ended: dict[int, Array] = {}
        self.aliases: dict[int, int] = {}  # the keys of tracks that turned out to be older ones
        self._start_conf, self._keys, self._ids, self._seconds = start_conf, 0, 0, 0.0

    def update(self, sightings: Array, seconds: float, shot: int, in_view: Callable[[Array], Array]) -> Array:
        """Sets each sighting's `track`, or -1, and returns the position of its track in `tracks`, or -1."""
        elapsed, self._seconds = max(seconds - self._seconds, 1e-3), seconds
        self._forget(shot)
        self._predict(elapsed)
        tracks, owners = self.tracks, np.full(len(sightings), -1)
        is_strong, is_free = sightings["score"] >= self._start_conf, tracks["shot"] == shot
        # After a longer gap a place proves little, so such a track waits for a new one that also has its velocity.
        is_recent = tracks["seen"] > seconds - max(_SHORT_GAP, 2.5 * elapsed)
        is_known = tracks["is_confirmed"] & (is_parked(tracks) | (is_recent & ~_has_left(tracks, in_view)))
        is_new, is_any = ~tracks["is_confirmed"], np.ones_like(is_strong)
        is_slow = speeds(tracks) * elapsed < PARKED_RADIUS
        # A new track first looks where it was, or in a row of parked cars it could take a neighbour for its own motion.
        passes = [
            (is_known, is_strong, np.inf),
            (is_known, ~is_strong, np.inf),
            (is_new & is_slow, is_any, PARKED_RADIUS),
            (is_new, is_any, np.inf),
        ]
        for wanted, offered, reach in passes:
            rows, columns = np.flatnonzero(wanted & is_free), np.flatnonzero(offered & (owners < 0))
            if len(rows) and len(columns):
                row, column = pair(tracks[rows], sightings[columns], reach)
                owners[columns[column]], is_free[rows[row]] = rows[row], False
        tracks["missed"][is_free] += elapsed * in_view(tracks["state"][is_free, :2])
        self._correct(owners[owners >= 0], sightings[owners >= 0])
        born = np.flatnonzero(is_strong & (owners < 0))
        born = born[~repeats(sightings[born], sightings[owners >= 0])]
        owners[born] = len(tracks) + np.arange(len(born))
        self._begin(sightings[born], shot)
        self._confirm(elapsed, np.flatnonzero(is_free & tracks["is_confirmed"] & ~is_recent))
        sightings["track"] = np.append(self.tracks["key"], -1)[owners]
        return owners

    def finish(self) -> dict[int, Array]:
        """The last state of every confirmed track, by its key."""
        self._end(np.ones(len(self.tracks), bool))
        return self._ended

    def _forget(self, shot: int) -> None:
        tracks = self.tracks
        unseen, may_return = self._seconds - tracks["seen"], (tracks["shot"] == 0) | (tracks["shot"] == shot)
        is_lost = np.where(
            is_parked(tracks) & may_return, tracks["missed"] > _LONGEST_PARKED_GAP, unseen > LONGEST_GAP + 0.5
        )
        self._end(np.where(tracks["is_confirmed"], is_lost, tracks["doubts"] > tracks["sightings"]))

    def _end(self, ending: Array) -> None:
        if ending.any():
            self._ended |= {int(track["key"]): track for track in self.tracks[ending & self.tracks["is_confirmed"]]}
            self.tracks = self.tracks[~ending]

    def _predict(self, elapsed: float) -> None:
        tracks = self.tracks
        tracks["doubts"] += 1
        # A parked vehicle that is not seen stays put, so that it is known again when the camera comes back.
        waits = is_parked(tracks) & (tracks["doubts"] > 1)
        tracks["state"][waits, 2:] = 0
        if (is_new := (tracks["sightings"] == 1) & (tracks["doubts"] == 1)).any():
            # With no other vehicle near to mistake it for, even a leap is believed.
            gaps = KDTree(tracks["state"][:, :2]).query(tracks["state"][is_new, :2], 2)[0][:, 1:]
            is_alone = gaps > _ALONE * tracks["sides"][is_new, :1]
            first_speed = np.maximum(_FIRST_SPEED, _FIRST_STEP / elapsed * is_alone)
            tracks["spread"][is_new, 2:, 2:] = oriented(tracks[is_new], first_speed)
        moving, motion = tracks[~waits], np.eye(4) + elapsed * np.eye(4, k=2)
        # One that stands can only pull away gently, so a vehicle that passes close by does not drag its track along.
        calm = np.where(moving["seen"] - moving["rested"] > 1, _STANDING_NOISE, 1)[:, None, None]
        noise = calm * process_noise(moving, np.full(len(moving), elapsed))
        tracks["state"][~waits] = moving["state"] @ motion.T
        tracks["spread"][~waits] = motion @ moving["spread"] @ motion.T + noise

    def _correct(self, rows: Array, sightings: Array) -> None:
        tracks = self.tracks[rows]
        surprise, spread = innovation(tracks, sightings)
        gain = tracks["spread"][:, :, :2] @ np.linalg.inv(spread)
        tracks["state"] += (gain @ surprise[..., None])[..., 0]
        tracks["spread"] -= gain @ tracks["spread"][:, :2]
        radians, sides = aligned(sightings, tracks["radians"])
        tracks["radians"] += (radians - tracks["radians"]) * -np.expm1((tracks["seen"] - self._seconds) / 0.08)
        weights = _size_weights(sightings)
        tracks["sides_weight"] += weights
        tracks["sides"] += (sides - tracks["sides"]) * (weights / tracks["sides_weight"])[:, None]
        is_sideways = tracks["sides"][:, 1] > tracks["sides"][:, 0]  # as one that was first seen cut short may be
        tracks["sides"][is_sideways] = tracks["sides"][is_sideways, ::-1]
        tracks["radians"][is_sideways] += np.pi / 2
        away = np.linalg.norm(tracks["state"][:, :2] - tracks["rest"], axis=1) / tracks["sides"][:, 0]
        has_left = away > PARKED_RADIUS * (1 + is_cut(sightings))
        tracks["rest"][has_left], tracks["rested"][has_left] = tracks["state"][has_left, :2], self._seconds
        tracks["lead"] += np.where(tracks["class"] == sightings["class"], 1, -1) * sightings["score"]
        tracks["class"], tracks["lead"] = (
            np.where(tracks["lead"] < 0, sightings["class"], tracks["class"]),
            abs(tracks["lead"]),
        )
        tracks["sightings"] += 1
        tracks["scores"] += sightings["score"]
        tracks["recent_score"] += (sightings["score"] - tracks["recent_score"]) / np.minimum(tracks["sightings"], 5)
        tracks["seen"], tracks["missed"], tracks["doubts"] = self._seconds, 0, 0
        self.tracks[rows] = tracks

    def _begin(self, sightings: Array, shot: int) -> None:
        if not len(sightings):
            return
        new = np.zeros(len(sightings), TRACK)
        new["key"], self._keys = self._keys + np.arange(len(new)), self._keys + len(new)
        new["state"][:, :2] = new["rest"] = sightings["centre"]
        new["sides"], new["radians"] = np.maximum(sightings["sides"], 1), sightings["radians"]
        new["shot"], new["sides_weight"] = shot, _size_weights(sightings)
        new["sightings"], new["class"] = 1, sightings["class"]
        new["scores"] = new["recent_score"] = new["lead"] = sightings["score"]
        new["born"] = new["seen"] = new["rested"] = self._seconds
        new["spread"][:, :2, :2] = oriented(new, JITTER)
        self.tracks = np.concatenate([self.tracks, new])

    def _confirm(self, elapsed: float, lost: Array) -> None:
        tracks = self.tracks
        ready = (tracks["sightings"] >= _FEWEST_SIGHTINGS) & (tracks["scores"] * elapsed >= _EVIDENCE)
        ready &= tracks["recent_score"] >= self._start_conf
        for row in np.flatnonzero(ready & ~tracks["is_confirmed"]).tolist():
            costs = reunion_costs(tracks[lost], tracks[row])
            if len(lost) and np.isfinite(costs.min()):
                self._reunite(lost[costs.argmin()], row)
                lost = np.delete(lost, costs.argmin())
        tracks["is_confirmed"] |= ready & (tracks["key"] >= 0)
        # The first vehicles are numbered at once, so that a clip does not open without any.
        new = np.flatnonzero((tracks["id"] == 0) & (ready | (self._ids == 0)))
        tracks["id"][new], self._ids = self._ids + 1 + np.arange(len(new)), self._ids + len(new)

    def _reunite(self, lost: int, found: int) -> None:
        """The new track takes over the lost one's identity and history, and that one ends at the next frame."""
        old, new = self.tracks[lost], self.tracks[found]
        self.aliases[int(new["key"])] = int(old["key"])
        new["sides"] = np.average([old["sides"], new["sides"]], 0, [old["sides_weight"], new["sides_weight"]])
        for name in ("sides_weight", "sightings", "scores"):
            new[name] += old[name]
        for name in ("key", "id", "class", "lead", "born"):
            new[name] = old[name]
        old["key"], old["is_confirmed"], old["sightings"] = -1, False, -1


def _has_left(tracks: Array, in_view: Callable[[Array], Array]) -> Array:
    """Whether its tail should by now be out of the picture; or its middle, if it was missed in the last frame."""
    is_out = ~in_view(tracks["state"][:, :2])
    tails = tracks["state"][:, :2] - tracks["state"][:, 2:] / np.maximum(2 * speeds(tracks), 1e-9)[:, None]
    return is_out & (speeds(tracks) > 2 * PARKED_RADIUS) & ((tracks["doubts"] > 1) | ~in_view(tails))


def _size_weights(sightings: Array) -> Array:
    """A cut box says next to nothing of a vehicle's size, unless there is no other."""
    return np.maximum(sightings["score"], 1e-3) * np.where(is_cut(sightings), 0.02, 1)
