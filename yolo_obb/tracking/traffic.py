"""A flight's totals: crossings and movements by interval."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.gates import Movement, inner_sides, movements
from yolo_obb.tracking.ledger import shows
from yolo_obb.tracking.survey import Survey
from yolo_obb.tracking.vehicles import Vehicle

Row = dict[str, Any]
COUNT_COLUMNS = ["gate", "direction", "class", "length_class_estimate", "count"]
MOVEMENT_COLUMNS = ["from_gate", "to_gate", "status", "class", "length_class_estimate", "count"]
INTERVAL_COLUMNS = ["interval_start", "interval_end", "observed_s", "partial"]


@dataclass(frozen=True)
class Traffic:
    survey: Survey
    vehicles: list[Vehicle]
    names: list[str]
    steps: Array  # the ledger's

    @cached_property
    def metres_a_pixel(self) -> float | None:
        return self.survey.metres_a_pixel(np.array([one.sides[0] for one in self.vehicles if not one.shot]))

    @cached_property
    def durations(self) -> Array:
        """Of each frame."""
        gaps = np.diff(self.steps["seconds"])
        return np.append(gaps, np.median(gaps) if len(gaps) else 0)

    @property
    def lost_spans(self) -> list[tuple[float, float]]:
        """When the camera could not be tied to the first frame, in seconds."""
        edges = np.flatnonzero(np.diff(self.steps["shot"] > 0, prepend=False, append=False)).reshape(-1, 2)
        times = np.append(self.steps["seconds"], self.steps["seconds"][-1] + self.durations[-1])
        return [(start, end) for start, end in times[edges].round(3).tolist()]

    def kind(self, vehicle: Vehicle) -> tuple[str, str]:
        """Its class, and its length class if there is a scale."""
        scale = None if vehicle.shot else self.metres_a_pixel
        return self.names[vehicle.class_index], self.survey.length_class(vehicle.sides[0] * scale) if scale else ""

    def gate_name(self, number: int | None) -> str:
        return "" if number is None else self.survey.gates[number].name

    def movements_of(self, vehicle: Vehicle) -> list[Movement]:
        return list(movements(vehicle.crossings, self._inner_sides))

    def count_rows(self) -> list[Row]:
        """With a row for every gate, direction and interval, so that a zero shows."""
        counts = Counter(
            (self._interval(crossing.seconds), crossing.gate, crossing.side, self.kind(vehicle))
            for vehicle in self.vehicles
            for crossing in vehicle.crossings
        )
        kinds = sorted({key[3] for key in counts}) or [("", "")]
        return [
            dict(
                zip(
                    COUNT_COLUMNS, (gate.name, gate.direction(side), *kind, counts[at, number, side, kind]), strict=True
                )
            )
            | self._interval_cells(at, [number])
            for at in range(self._interval(self.steps["seconds"][-1]) + 1)
            for number, gate in enumerate(self.survey.gates)
            for side in (1, -1)
            for kind in kinds
        ]

    def movement_rows(self) -> list[Row]:
        """A movement counts in the interval in which it began."""
        counts = Counter(
            (self._interval(movement.seconds), movement.entry, movement.exit, self.kind(vehicle))
            for vehicle in self.vehicles
            for movement in self.movements_of(vehicle)
        )
        rows = []
        for (at, entry, exit_, kind), count in counts.items():
            status = "unmatched exit" if entry is None else "unmatched entry" if exit_ is None else "matched"
            cells = self.gate_name(entry), self.gate_name(exit_), status, *kind, count
            gates = [number for number in (entry, exit_) if number is not None]
            rows.append((at, cells, dict(zip(MOVEMENT_COLUMNS, cells, strict=True)) | self._interval_cells(at, gates)))
        return [row for _, _, row in sorted(rows, key=lambda entry: entry[:2])]

    @cached_property
    def _inner_sides(self) -> list[int]:
        return inner_sides(self.survey.gates)

    @property
    def _lead(self) -> float:
        """Intervals lie on the clock's round figures, so the first may have begun before the flight."""
        return self.survey.start_seconds % self.survey.interval

    def _interval(self, seconds: float) -> int:
        return math.floor((seconds + self._lead) / self.survey.interval)

    @cached_property
    def _observed(self) -> list[Array]:
        """For each gate, the seconds of each interval for which its middle was in view."""
        intervals = ((self.steps["seconds"] + self._lead) // self.survey.interval).astype(int)
        middles = (np.tile((gate.start + gate.end) / 2, (len(self.steps), 1)) for gate in self.survey.gates)
        known = self.durations * (self.steps["shot"] == 0)
        return [np.bincount(intervals, known * shows(self.steps, middle)) for middle in middles]

    def _interval_cells(self, at: int, gates: list[int]) -> Row:
        length, observed = self.survey.interval, min(self._observed[number][at] for number in gates)
        start, is_partial = at * length - self._lead, observed < length - 1.01 * self.durations[-1]
        cells = self.survey.clock(start), self.survey.clock(start + length), round(min(observed, length), 2), is_partial
        return dict(zip(INTERVAL_COLUMNS, cells, strict=True))
