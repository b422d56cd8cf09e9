"""What the user asks to have measured: gates, the scale, length classes and the clock."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from yolo_obb import config
from yolo_obb.config.metadata import CAR_METRES
from yolo_obb.geometry.boxes import Array
from yolo_obb.tracking.gates import Gate
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_yaml

_LENGTH_CLASSES = {"two-wheeler": 2.8, "car": 5.4, "van": 7.0, "bus or lorry": 30.0}
_MOST_GATES = 200
_Line = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


@dataclass(frozen=True)
class Survey:
    gates: list[Gate]
    length_classes: dict[str, float]  # each one's longest, in metres, rising
    gsd: float | str | None
    interval: float  # seconds
    start: datetime.time | None

    @classmethod
    def of(cls, settings: config.Track) -> Self:
        lines = _entries(settings.gates or {}, "gates", _Line, "[x1, y1, x2, y2]")
        if len(lines) > _MOST_GATES:
            raise InputError(f"gates={settings.gates}: has {len(lines)} gates; the limit is {_MOST_GATES}")
        for name, line in lines.items():
            if np.hypot(*np.subtract(line[:2], line[2:])) < 2:
                raise InputError(f"gates={settings.gates}: the ends of '{name}' are not 2 pixels apart. Give pixels.")
        metres = Annotated[FiniteFloat, Field(gt=0)]
        lengths = _entries(
            settings.length_classes or _LENGTH_CLASSES, "length_classes", metres, "its longest, in metres"
        )
        gates = [Gate(name, np.array(line[:2]), np.array(line[2:])) for name, line in lines.items()]
        by_length = dict(sorted(lengths.items(), key=lambda entry: entry[1]))
        return cls(gates, by_length, settings.gsd, 60 * settings.interval, settings.start)

    def metres_a_pixel(self, lengths: Array) -> float | None:
        """For `auto`, from the vehicles' lengths in pixels, most of which are cars'."""
        if isinstance(self.gsd, str):
            return CAR_METRES / float(np.median(lengths)) if len(lengths) else None
        return self.gsd

    def length_class(self, metres: float) -> str:
        names = list(self.length_classes)
        return next((name for name in names if metres <= self.length_classes[name]), names[-1])

    @property
    def start_seconds(self) -> float:
        start = self.start or datetime.time()
        return 3600 * start.hour + 60 * start.minute + start.second + start.microsecond / 1e6

    def clock(self, seconds: float) -> str:
        """The time of day, or without `start` the time since the first frame."""
        minutes, second = divmod(round(self.start_seconds + seconds), 60)
        return f"{minutes // 60 % 24 if self.start else minutes // 60:02}:{minutes % 60:02}:{second:02}"


def _entries(given: Path | dict[str, Any], key: str, kind: Any, form: str) -> dict[str, Any]:
    written = read_yaml(given, as_text=True, unique=True) if isinstance(given, Path) else given
    try:
        return TypeAdapter(dict[str, kind]).validate_python(written)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise InputError(f"{given if isinstance(given, Path) else key}: write '{name}' as `name: {form}`") from None
