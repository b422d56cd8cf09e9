"""The training images at the scale at which the network sees them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from yolo_obb import config
from yolo_obb.datasets.description import Part
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.inference.views import Scaling
from yolo_obb.inference.zoom import zoom_for
from yolo_obb.media.images import resized

_WORKABLE_LENGTHS, _BEST_LENGTH = (20, 100), 48  # pixels, of the median object
_AUTO_ZOOM_RANGE, _CACHE_MEMORY_FRACTION = (1 / 16, 2), 1 / 3


class TrainingImages:
    """A split's images and labels, scaled for training.

    Each label becomes its minimum-area rectangle, with the long edge first. The augmentation keeps that form.
    """

    def __init__(self, split: Split, settings: config.Sampling, parts: Sequence[Part] = ()) -> None:
        """`parts` are the entries of the dataset's `datasets`, if it has any."""
        self.split, self.settings, self.parts = split, settings, parts or [Part(data="")]
        zooms = np.array([part.zoom for part in self.parts])[split.parts]
        zoomed = split.boxes.replace(corners=split.boxes.corners * zooms[split.image_indices, None, None])
        zoom = _choose_zoom(zoomed) if settings.zoom == "auto" else settings.zoom
        self.scaling = Scaling(settings.imgsz, zoom, settings.tile, settings.tile_overlap)
        sizes = np.array([self.scaling.scaled(height, width) for height, width in split.sizes.tolist()])
        self.sizes = np.maximum((sizes * zooms[:, None]).round().astype(int), 1)
        factors = (self.sizes / split.sizes)[split.image_indices, None, ::-1]
        self.boxes = split.boxes.replace(corners=to_corners(to_rectangles(split.boxes.corners * factors)))
        self.object_length = max(_median_length(self.boxes), 1)
        self._cache: list[Array | None] = []

    def __len__(self) -> int:
        return len(self.split)

    def cache_in_memory(self, enabled: bool | None) -> None:
        """Read all the images now, if `enabled`. With None, do so only if they fit in memory easily."""
        if enabled is None:
            enabled = 3 * int(self.sizes.prod(1).sum()) < psutil.virtual_memory().available * _CACHE_MEMORY_FRACTION
        if enabled:
            with ThreadPoolExecutor() as pool:
                self._cache = list(pool.map(self.image, range(len(self))))

    def image(self, index: int) -> Array | None:
        """Return a scaled BGR image, or None if its file cannot be read."""
        if self._cache:
            return self._cache[index]
        image = self.split.image_if_readable(index)
        return None if image is None else resized(image, *self.sizes[index].tolist())

    def labels(self, index: int) -> Boxes:
        return self.boxes[self.split.starts[index] : self.split.starts[index + 1]]


def _median_length(labels: Boxes) -> float:
    return float(np.median(to_rectangles(labels.corners[~labels.ignored])[:, 2]))


def _choose_zoom(labels: Boxes) -> float:
    """Return the zoom that brings the median object to a length that trains well."""
    length, (shortest, longest) = _median_length(labels), _WORKABLE_LENGTHS
    return 1.0 if shortest <= length <= longest else float(np.clip(zoom_for(length, _BEST_LENGTH), *_AUTO_ZOOM_RANGE))
