"""One image or video frame, with its origin and time."""

from dataclasses import dataclass
from fractions import Fraction

from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import resized
from yolo_obb.media.rasters import Raster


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
    raster: Raster | None = None  # a georeferenced source, of which `image` is only an overview

    @property
    def shape(self) -> tuple[int, int]:
        """The source's height and width."""
        return self.raster.shape if self.raster else (self.image.shape[0], self.image.shape[1])

    def window(self, window: tuple[int, int, int, int], height: int, width: int) -> Array | None:
        """Return the pixels of a left, top, right, bottom window at the given size, or None if it holds no data."""
        left, top, right, bottom = window
        if self.raster:
            return self.raster.window(window, height, width)
        return resized(self.image[top:bottom, left:right], height, width)
