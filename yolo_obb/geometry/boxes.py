"""The one box type that passes between modules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
REGION = -1  # the class of an ignored region: an area that may hold any number of objects


@dataclass(frozen=True, slots=True)
class Boxes:
    """Oriented boxes as columns. Index it with a mask, a slice or positions.

    Coordinates are pixels, y down. The first pixel covers [0, 1), so its centre is (0.5, 0.5).
    """

    corners: Array  # (N, 4, 2) float64
    classes: Array  # (N,) int64
    scores: Array  # (N,) float64: a detection's confidence, or a label's weight in the loss
    ignored: Array  # (N,) bool: a label that is not scored, such as a difficult object
    upright: Array  # (N,) bool: the label is an upright box, so the object's angle is unknown

    def __post_init__(self) -> None:
        lengths = {len(self.classes), len(self.scores), len(self.ignored), len(self.upright)}
        if len(lengths) > 1 or self.corners.shape != (len(self.classes), 4, 2):
            raise ValueError(f"columns disagree: {[column.shape for column in self._columns()]}")

    @classmethod
    def of(
        cls,
        corners: ArrayLike = (),
        classes: ArrayLike = 0,
        scores: ArrayLike = 1.0,
        ignored: ArrayLike = False,
        upright: ArrayLike = False,
    ) -> Self:
        """Make boxes from anything array-like. A single value fills its whole column."""
        corners = np.asarray(corners, np.float64).reshape(-1, 4, 2)
        count = len(corners)
        return cls(
            corners,
            np.full(count, classes, np.int64),
            np.full(count, scores, np.float64),
            np.full(count, ignored, bool),
            np.full(count, upright, bool),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate several sets of boxes."""
        if len(parts) <= 1:
            return parts[0] if parts else cls.of()
        return cls(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def replace(self, **columns: Array) -> Self:
        return replace(self, **columns)

    def where(self, mask: Array, starts: Array) -> tuple[Self, Array]:
        """Filter the boxes of several images by `mask`. Return the kept boxes and their new `starts`.

        `starts` is (images + 1,): the boxes of image `i` are `self[starts[i] : starts[i + 1]]`.
        """
        return (self, starts) if mask.all() else (self[mask], np.append(0, mask.cumsum())[starts])

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(*[column[index] for column in self._columns()])

    def _columns(self) -> list[Array]:
        return [self.corners, self.classes, self.scores, self.ignored, self.upright]
