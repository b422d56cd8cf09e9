"""Gates, their crossings, and the movements from one to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolo_obb.geometry.boxes import Array


class Crossing(NamedTuple):
    seconds: float
    gate: int
    side: int  # the one that it goes to, 1 or -1


@dataclass(frozen=True)
class Gate:
    name: str
    start: Array
    end: Array

    @property
    def normal(self) -> Array:
        x, y = (self.end - self.start) / np.linalg.norm(self.end - self.start)
        return np.array([-y, x])

    def offsets(self, points: Array) -> Array:
        return (points - self.start) @ self.normal

    def spans(self, point: Array) -> bool:
        along = self.end - self.start
        return bool(0 <= (point - self.start) @ along <= along @ along)

    def direction(self, side: int) -> str:
        """On the first frame."""
        x, y = side * self.normal
        return ("right" if x > 0 else "left") if abs(x) > abs(y) else ("down" if y > 0 else "up")


class GateWatch:
    """One vehicle at one gate. A crossing counts once it is clear of the line, so standing on it counts nothing."""

    def __init__(self, number: int, gate: Gate, margin: float) -> None:
        self._number, self._gate, self._margin = number, gate, margin
        self._side = 0
        self._pending: Crossing | None = None  # over the line, but not yet clear of it

    def follow(self, seconds: Array, centres: Array) -> Iterator[Crossing]:
        """Each stretch of the path must begin with the last point of the one before."""
        offsets = self._gate.offsets(centres)
        sides, is_clear = np.where(offsets >= 0, 1, -1), np.abs(offsets) > self._margin
        self._side = self._side or int(sides[0])
        for index in np.flatnonzero((sides[1:] != sides[:-1]) | (is_clear[1:] & ~is_clear[:-1])).tolist():
            side = int(sides[index + 1])
            if side != sides[index]:
                share = offsets[index] / (offsets[index] - offsets[index + 1])
                is_through = self._gate.spans(centres[index] + share * (centres[index + 1] - centres[index]))
                when = float(seconds[index] + share * (seconds[index + 1] - seconds[index]))
                self._pending = Crossing(when, self._number, side) if is_through and side != self._side else None
            if is_clear[index + 1]:
                yield from self.finish()
                self._side = side

    def finish(self) -> Iterator[Crossing]:
        """For a vehicle that is still under way when it is last seen, as at a gate near the frame's edge."""
        if self._pending:
            yield self._pending
        self._pending = None


class Movement(NamedTuple):
    seconds: float
    entry: int | None  # None: it was first seen inside
    exit: int | None  # None: it was not seen to leave


def inner_sides(gates: list[Gate]) -> list[int]:
    """The side of each gate on which the others lie; 0 for one that stands among them, and is only counted."""
    middles = np.array([(gate.start + gate.end) / 2 for gate in gates])
    offsets = [gate.offsets(middles) for gate in gates]
    return [int(np.sign(one.sum())) if abs(one.sum()) > max(0.5 * np.abs(one).sum(), 1) else 0 for one in offsets]


def movements(crossings: list[Crossing], inner: list[int]) -> Iterator[Movement]:
    entry = None
    for crossing in sorted(crossings):
        if crossing.side == inner[crossing.gate]:
            if entry and entry.gate == crossing.gate:  # it left between the gates, and has come back
                yield Movement(entry.seconds, entry.gate, None)
            entry = entry if entry and entry.gate != crossing.gate else crossing
        elif inner[crossing.gate]:
            yield Movement((entry or crossing).seconds, entry.gate if entry else None, crossing.gate)
            entry = None
    if entry:
        yield Movement(entry.seconds, entry.gate, None)
