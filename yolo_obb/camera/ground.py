"""Where each frame lies, and the one map from its pixels to the ground.

A shot is a run of frames that are registered to each other, and its first frame is its reference frame. Shot 0 begins
with the flight's first frame. A later shot, as after a cut, could not be tied to it, so it has no place on the ground.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import det

from yolo_obb import config
from yolo_obb.config.metadata import CAR_METRES
from yolo_obb.geometry import affine
from yolo_obb.utils.columns import Columns, Floats, Ints, Pairs

KMH = 3.6  # km/h in one metre a second


class Pose(NamedTuple):
    """A frame's shot, and the 3x3 homography from its pixels to those of that shot's reference frame."""

    to_reference: Floats
    shot: int


class FrameInfo(NamedTuple):
    """A frame without its pixels. `shape` is its height and width."""

    source: str
    number: int
    seconds: float
    shape: tuple[int, int]
    pose: Pose


@dataclass
class Frames(Columns):
    """The frames that were tracked, in order."""

    source: Ints  # a position in the flight's list of files
    number: Ints
    seconds: Floats
    size: Annotated[Ints, (np.int64, 2)]  # width and height
    shot: Ints
    to_reference: Annotated[Floats, (float, (3, 3))]
    to_frame: Annotated[Floats, (float, (3, 3))]  # its inverse
    box_count: Ints


@dataclass(frozen=True)
class GroundMap:
    """Turns pixels into places, lengths and speeds on the ground. Nothing else multiplies by a scale.

    `matrix` is the homography from the first frame's pixels to metres, and `metres_a_pixel` is the scale to quote to
    the user. If that is None, the matrix is the identity and all values stay in pixels. `is_estimate` says that the
    scale was estimated from the sizes of the vehicles.
    """

    matrix: Floats
    metres_a_pixel: float | None
    is_estimate: bool

    @property
    def speed_unit(self) -> str:
        return "km/h" if self.metres_a_pixel else "px/s"

    def locate(self, points: Pairs, frames: Frames) -> Pairs:
        """Return the (N, 2) places of points that are each in their own frame's pixels. They are NaN outside shot 0."""
        places = affine.project(self.matrix, project_rows(frames.to_reference, points))
        return np.where(frames.shot[:, None] == 0, places, np.nan)

    def lengths(self, pixels: Floats | float, at: Pairs) -> Floats:
        """Convert short lengths that were measured at the (..., 2) points `at` of the first frame."""
        return pixels * np.sqrt(np.abs(det(self.matrix) / (at @ self.matrix[2, :2] + self.matrix[2, 2]) ** 3))

    def speeds(self, pixels_a_second: Floats | float, at: Pairs) -> Floats:
        """Convert speeds that were measured at such points into `speed_unit`."""
        return self.lengths(pixels_a_second, at) * (KMH if self.metres_a_pixel else 1)


def calibrate(keys: config.Calibration, lengths: Floats, class_names: list[str]) -> GroundMap:
    """Make the map, from each vehicle's length in first-frame pixels and its class.

    `gsd=auto` takes the median length of the cars for `CAR_METRES`. With no class `car`, it takes all but two-wheelers.
    """
    is_car = [name.casefold() == "car" for name in class_names]
    lengths = lengths[is_car if any(is_car) else ["cycle" not in name.casefold() for name in class_names]]
    estimate = CAR_METRES / float(np.median(lengths)) if keys.gsd == "auto" and len(lengths) else None
    scale = estimate if isinstance(keys.gsd, str) else keys.gsd
    return GroundMap(affine.stretch(scale or 1, scale or 1), scale, bool(estimate))


def project_rows(matrices: Floats, points: Pairs) -> Pairs:
    """Map each of (N, 2) points by its own one of (N, 3, 3) homographies."""
    return affine.project_each(matrices, points[:, None])[:, 0]
