from dataclasses import dataclass
from fractions import Fraction

from yolo_obb.structures import Array


@dataclass(frozen=True)
class Timing:
    """A video frame's place in time, in ticks of `tick` seconds from the first frame."""

    start: int
    duration: int  # until the next frame that is read
    tick: Fraction

    @property
    def seconds(self) -> float:
        return float(self.start * self.tick)


@dataclass(frozen=True)
class Frame:
    image: Array  # (height, width, 3) uint8 BGR
    source: str  # the file's path, or a name made up for an array
    output_name: str = ""  # a relative path without suffix, which no other source of the run has
    index: int = 0
    timing: Timing | None = None  # None for a still
