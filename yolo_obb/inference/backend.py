"""What the pipeline needs of a runtime."""

from typing import NamedTuple, Protocol

from yolo_obb.structures import Array


class Candidates(NamedTuple):
    """Every box over the threshold, before NMS."""

    images: Array  # (K,) position in the batch
    corners: Array  # (K, 4, 2) in input pixels
    scores: Array  # (K, classes)


class Backend(Protocol):
    description: str  # such as "OpenVINO bfloat16"

    def __call__(self, images: Array, conf: float) -> Candidates:
        """Run (batch, height, width, 3) uint8 RGB images."""
        ...
