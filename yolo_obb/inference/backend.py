"""What the pipeline needs of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from yolo_obb.geometry.boxes import Array


class Candidates(NamedTuple):
    """The K boxes of a batch that score over the threshold, before NMS."""

    images: Array  # (K,) position in the batch
    corners: Array  # (K, 4, 2) in input pixels
    scores: Array  # (K, classes)


class Backend(ABC):
    """Runs a network in one runtime, from a batch of images to its candidate boxes."""

    description: str  # such as "OpenVINO bfloat16"
    depth = 1  # how many batches are worth starting before the first is collected
    batch = 1  # how many images are worth running together

    @abstractmethod
    def __call__(self, images: Array, conf: float) -> Candidates:
        """Run (batch, height, width, 3) uint8 RGB images, with the lowest latency."""

    def start(self, images: Array, conf: float) -> Callable[[], Candidates]:
        """Start one batch of many. Return a function that waits for its result."""
        return partial(self, images, conf)
