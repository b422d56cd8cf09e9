"""Gives identities to sightings, a frame at a time, on the ground.

A track is a Kalman filter of position and velocity, with a steady size and an angle that follows its turn. Noise is
measured in vehicle lengths and seconds, and is larger along the vehicle than across it, so one set of figures serves
any altitude and frame rate.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from yolo_obb.geometry.overlap import overlaps
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.structures import Array
from yolo_obb.tracking.sightings import aligned, completed, is_cut, unit

# Standard deviations along and across a vehicle, in its lengths.
_JITTER, _JITTER_WHEN_CUT = np.array([0.06, 0.045]), np.array([0.14, 0.1])
_ACCELERATION = np.array([0.9, 0.35])  # a second, after one second
_STEERING = 0.35  # more of both, for each length a second of speed
_FIRST_SPEED, _FIRST_STEP = np.array([2.5, 0.5]), np.array([0.55, 0.36])  # a second, and a frame: whichever is more
_GATE = 16.0  # squared standard deviations
_NEIGHBOURS = 12
_PARKED_RADIUS, _PARKED_SECONDS = 0.25, 0.7  # it has stayed within this share of its length for so long
_SHORT_GAP = 0.4  # seconds
_REUNION_GATE, _REUNION_GATE_OUT_OF_VIEW = 10.0, 2.5
LONGEST_GAP = 3.0  # seconds for which a moving vehicle may be hidden
_LONGEST_PARKED_GAP = 20.0  # in view; out of view, a parked vehicle waits for good
_EVIDENCE, _FEWEST_SIGHTINGS = 0.12, 3  # score-seconds and frames that confirm a track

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
    ("born", np.float64),
    ("seen", np.float64),
    ("missed", np.float64),  # seconds in view since then
    ("doubts", np.int64),  # frames since then
    ("rest", np.float64, 2),  # where it has stayed since `rested`
    ("rested", np.float64),
])  # fmt: skip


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
        is_known = tracks["is_confirmed"] & (is_recent | is_parked(tracks))
        passes = [(is_known, is_strong), (is_known, ~is_strong), (~tracks["is_confirmed"], np.ones_like(is_strong))]
        for wanted, offered in passes:
            rows, columns = np.flatnonzero(wanted & is_free), np.flatnonzero(offered & (owners < 0))
            if len(rows) and len(columns):
                row, column = _pair(tracks[rows], sightings[columns])
                owners[columns[column]], is_free[rows[row]] = rows[row], False
        tracks["missed"][is_free] += elapsed * in_view(tracks["state"][is_free, :2])
        self._correct(owners[owners >= 0], sightings[owners >= 0])
        born = np.flatnonzero(is_strong & (owners < 0))
        born = born[~_repeats(sightings[born], sightings[owners >= 0])]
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
        is_new = tracks["sightings"] == 1
        first_speed = np.maximum(_FIRST_SPEED, _FIRST_STEP / elapsed)
        tracks["spread"][is_new & (tracks["doubts"] == 1), 2:, 2:] = _oriented(
            tracks[is_new & (tracks["doubts"] == 1)], first_speed
        )
        moving, motion = tracks[~waits], np.eye(4) + elapsed * np.eye(4, k=2)
        speeds = np.linalg.norm(moving["state"][:, 2:], axis=1, keepdims=True) / moving["sides"][:, :1]
        shake = _oriented(moving, _ACCELERATION + _STEERING * np.minimum(speeds, 5))
        over_time = np.array([[elapsed**3 / 3, elapsed**2 / 2], [elapsed**2 / 2, elapsed]])
        noise = np.einsum("ab,nij->naibj", over_time, shake).reshape(-1, 4, 4)
        tracks["state"][~waits] = moving["state"] @ motion.T
        tracks["spread"][~waits] = motion @ moving["spread"] @ motion.T + noise

    def _correct(self, rows: Array, sightings: Array) -> None:
        tracks = self.tracks[rows]
        surprise, spread = _surprise(tracks, sightings)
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
        has_left = away > _PARKED_RADIUS * (1 + is_cut(sightings))
        tracks["rest"][has_left], tracks["rested"][has_left] = tracks["state"][has_left, :2], self._seconds
        tracks["lead"] += np.where(tracks["class"] == sightings["class"], 1, -1) * sightings["score"]
        tracks["class"], tracks["lead"] = (
            np.where(tracks["lead"] < 0, sightings["class"], tracks["class"]),
            abs(tracks["lead"]),
        )
        tracks["sightings"] += 1
        tracks["scores"] += sightings["score"]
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
        new["scores"] = new["lead"] = sightings["score"]
        new["born"] = new["seen"] = new["rested"] = self._seconds
        new["spread"][:, :2, :2] = _oriented(new, _JITTER)
        self.tracks = np.concatenate([self.tracks, new])

    def _confirm(self, elapsed: float, lost: Array) -> None:
        tracks = self.tracks
        ready = (tracks["sightings"] >= _FEWEST_SIGHTINGS) & (tracks["scores"] * elapsed >= _EVIDENCE)
        ready &= tracks["scores"] >= self._start_conf * tracks["sightings"]
        for row in np.flatnonzero(ready & ~tracks["is_confirmed"]).tolist():
            costs = _reunion_costs(tracks[lost], tracks[row])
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


def is_parked(tracks: Array) -> Array:
    is_slow = np.linalg.norm(tracks["state"][:, 2:], axis=1) < 2 * _PARKED_RADIUS * tracks["sides"][:, 0]
    has_never_moved = tracks["is_confirmed"] & (tracks["rested"] == tracks["born"]) & is_slow
    return has_never_moved | (tracks["seen"] - tracks["rested"] >= _PARKED_SECONDS)


def _size_weights(sightings: Array) -> Array:
    """A cut box says next to nothing of a vehicle's size, unless there is no other."""
    return np.maximum(sightings["score"], 1e-3) * np.where(is_cut(sightings), 0.02, 1)


def _oriented(tracks: Array, deviations: Array) -> Array:
    """(N, 2, 2) covariances from standard deviations along and across each track, in its lengths."""
    axes = np.stack([unit(tracks["radians"]), unit(tracks["radians"] + np.pi / 2)], -1)
    axes = axes * (deviations * tracks["sides"][:, :1])[:, None]
    return axes @ axes.transpose(0, 2, 1)


def _surprise(tracks: Array, sightings: Array) -> tuple[Array, Array]:
    """For pairs: how far the sighting is from the prediction, and the covariance that was expected of that."""
    surprise = completed(sightings, tracks["radians"], tracks["sides"]) - tracks["state"][:, :2]
    jitter = _oriented(tracks, np.where(is_cut(sightings)[:, None], _JITTER_WHEN_CUT, _JITTER))
    return surprise, tracks["spread"][:, :2, :2] + jitter


def _pair(tracks: Array, sightings: Array) -> tuple[Array, Array]:
    """The likeliest one-to-one pairs, among near neighbours, so that a crowd costs time in step with its size."""
    count = min(_NEIGHBOURS, len(sightings))
    column = KDTree(sightings["centre"]).query(tracks["state"][:, :2], count)[1].ravel()
    row = np.arange(len(tracks)).repeat(count)
    reach = np.sqrt(_GATE * (tracks["spread"][:, 0, 0] + tracks["spread"][:, 1, 1])) + tracks["sides"][:, 0]
    is_near = np.linalg.norm(sightings["centre"][column] - tracks["state"][row, :2], axis=1) < reach[row]
    row, column = row[is_near], column[is_near]
    costs = _costs(tracks[row], sightings[column])
    row, column, costs = (values[np.isfinite(costs)] for values in (row, column, costs))
    # Each track also has a column of its own, which stands for no sighting.
    own, alone = np.arange(len(tracks)), np.full(len(tracks), 2 * _GATE + 20)
    graph = coo_array((np.append(costs, alone), (np.append(row, own), np.append(column, len(sightings) + own))))
    row, column = min_weight_full_bipartite_matching(graph.tocsr())
    return row[column < len(sightings)], column[column < len(sightings)]


def _costs(tracks: Array, sightings: Array) -> Array:
    """Twice the negative log-likelihood of each pair, above zero; infinite where it cannot be."""
    surprise, spread = _surprise(tracks, sightings)
    distance = (surprise * np.linalg.solve(spread, surprise[..., None])[..., 0]).sum(1)
    vagueness = np.log(np.linalg.det(spread) / (_JITTER.prod() * tracks["sides"][:, 0] ** 2) ** 2).clip(0, 20)
    radians, sides = aligned(sightings, tracks["radians"])
    growth = np.log(np.maximum(sides, 1) / tracks["sides"])
    growth[is_cut(sightings)] = growth[is_cut(sightings)].clip(0)
    growth[tracks["sides_weight"] < 0.1 * tracks["scores"]] *= 0.3  # only ever seen cut
    turn = (radians - tracks["radians"]) / (0.25 + 0.6 * (sightings["seconds"] - tracks["seen"]).clip(max=1))
    unlike = ((growth / 0.2) ** 2).sum(1) + turn**2
    return np.where((distance < _GATE) & (unlike < _GATE), 1 + distance + unlike + vagueness, np.inf)


def _reunion_costs(lost: Array, new: Array) -> Array:
    """How ill a new track continues each lost one, in place, velocity and size; infinite where it cannot."""
    surprise = new["state"] - lost["state"]
    distance = (surprise * np.linalg.solve(lost["spread"] + new["spread"], surprise[..., None])[..., 0]).sum(1)
    is_whole = (lost["sides_weight"] > 0.1 * lost["scores"]) & (new["sides_weight"] > 0.1 * new["scores"])
    costs = distance + is_whole * ((np.log(new["sides"] / lost["sides"]) / 0.15) ** 2).sum(1)
    # One that drove out of the picture is far less likely to be back than another is to arrive.
    has_left = lost["missed"] < 0.6 * (new["seen"] - lost["seen"])
    is_possible = (lost["seen"] < new["born"]) & ~is_parked(lost)
    return np.where(is_possible & (costs < np.where(has_left, _REUNION_GATE_OUT_OF_VIEW, _REUNION_GATE)), costs, np.inf)


def _repeats(sightings: Array, taken: Array) -> Array:
    """Which are a second box on a vehicle, as one of another class, or on a part of it, may be."""
    is_repeat = np.zeros(len(sightings), bool)
    if len(sightings):
        both = np.concatenate([sightings, taken])
        corners = to_corners(np.column_stack([both["centre"], both["sides"], np.degrees(both["radians"])]))
        pairs, ranks = overlaps(corners[: len(sightings)], corners), np.argsort(np.argsort(-sightings["score"]))
        is_earlier = np.append(ranks, np.full(len(taken), -1))[pairs.second] < ranks[pairs.first]
        is_repeat[pairs.first[is_earlier & (pairs.shared > 0.5 * sightings["sides"].prod(1)[pairs.first])]] = True
    return is_repeat
