"""Gates, their crossings, and the movements from one gate to another. All points are in the first frame's pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolo_obb.utils.columns import Floats, Pairs


class Crossing(NamedTuple):
    """A vehicle's crossing of the gate with this number, to its `side` 1 or -1."""

    seconds: float
    gate: int
    side: int


class Movement(NamedTuple):
    """A way from gate to gate. `entry` is None if it was first seen inside, and `exit` if it was not seen to leave."""

    seconds: float
    entry: int | None
    exit: int | None


@dataclass(frozen=True)
class Gate:
    """A counting line. Its normal points to side 1."""

    name: str
    start: Floats
    end: Floats

    @property
    def normal(self) -> Floats:
        x, y = (self.end - self.start) / np.linalg.norm(self.end - self.start)
        return np.array([-y, x])

    def signed_distances(self, points: Pairs) -> Floats:
        return (points - self.start) @ self.normal

    def direction(self, side: int) -> str:
        """Name the way to `side`, as it looks on the first frame."""
        x, y = side * self.normal
        return ("right" if x > 0 else "left") if abs(x) > abs(y) else ("down" if y > 0 else "up")


@dataclass
class CrossingDetector:
    """Finds one vehicle's crossings of one gate.

    A crossing counts once the vehicle is `margin` pixels clear of the line, so standing on the line counts nothing.
    Until then it is `pending`. `side` is the last side on which the vehicle was clear.
    """

    number: int
    gate: Gate
    margin: float
    side: int = 0
    pending: Crossing | None = None

    def update(self, seconds: Floats, centres: Pairs) -> Iterator[Crossing]:
        """Yield the crossings in the next part of the path, which must begin with the last point of the part before."""
        distances, along = self.gate.signed_distances(centres), self.gate.end - self.gate.start
        sides, is_clear = np.where(distances >= 0, 1, -1), np.abs(distances) > self.margin
        self.side = self.side or int(sides[0])
        for row in np.flatnonzero((sides[1:] != sides[:-1]) | (is_clear[1:] & ~is_clear[:-1])).tolist():
            if (side := int(sides[row + 1])) != sides[row]:
                fraction = distances[row] / (distances[row] - distances[row + 1])
                point = centres[row] + fraction * (centres[row + 1] - centres[row])
                is_through = 0 <= (point - self.gate.start) @ along <= along @ along
                when = float(seconds[row] + fraction * (seconds[row + 1] - seconds[row]))
                self.pending = Crossing(when, self.number, side) if is_through and side != self.side else None
            if is_clear[row + 1]:
                if self.pending:
                    yield self.pending
                self.side, self.pending = side, None


def find_inner_sides(gates: list[Gate]) -> list[int]:
    """Return the side of each gate on which the others lie, or 0 for one that stands among them and is only counted."""
    middles = np.array([(gate.start + gate.end) / 2 for gate in gates])
    distances = [gate.signed_distances(middles) for gate in gates]
    return [int(np.sign(one.sum())) if abs(one.sum()) > max(0.5 * np.abs(one).sum(), 1) else 0 for one in distances]


def find_movements(crossings: list[Crossing], inner_sides: list[int]) -> Iterator[Movement]:
    """Pair each of a vehicle's inward crossings with its next outward one."""
    entry = None
    for crossing in sorted(crossings):
        if crossing.side == inner_sides[crossing.gate]:
            if entry and entry.gate == crossing.gate:  # it left between the gates, and has come back
                yield Movement(entry.seconds, entry.gate, None)
            entry = entry if entry and entry.gate != crossing.gate else crossing
        elif inner_sides[crossing.gate]:
            yield Movement((entry or crossing).seconds, entry.gate if entry else None, crossing.gate)
            entry = None
    if entry:
        yield Movement(entry.seconds, entry.gate, None)
