"""The inputs on which int8's ranges are set."""

from collections.abc import Iterator

import numpy as np

from yolo_obb.datasets.split import Split
from yolo_obb.inference.views import Scaling
from yolo_obb.media.frames import Frame
from yolo_obb.metadata import Metadata
from yolo_obb.structures import Array

_IMAGES, _LONGEST_SIDE = 64, 768


def calibration_views(split: Split, metadata: Metadata) -> Iterator[Array]:
    """Images from all through the split, as the network would get them; of a large one, its middle."""
    zoom = 1.0 if metadata.zoom == "auto" else metadata.zoom
    scaling = Scaling(metadata.imgsz, zoom, metadata.tile, metadata.tile_overlap)
    for index in np.random.default_rng(0).permutation(len(split))[:_IMAGES].tolist():
        if (image := split.image_if_readable(index)) is not None:
            pixels = next(scaling.views(Frame(image, ""), metadata.stride, metadata.inference.padding)).pixels
            top, left = np.maximum(np.subtract(pixels.shape[:2], _LONGEST_SIDE) // 2, 0)
            yield pixels if metadata.fixed_input else pixels[top:, left:][:_LONGEST_SIDE, :_LONGEST_SIDE].copy()
