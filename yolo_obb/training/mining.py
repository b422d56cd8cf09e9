"""Finds the background that the network takes for objects, so that more crops show it."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.config.metadata import Metadata
from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.overlap import areas, overlaps
from yolo_obb.inference.backend import Backend
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media.frames import Frame
from yolo_obb.training.images import TrainingImages
from yolo_obb.utils import distributed

_SEARCH = config.Predict(imgsz="native", zoom=1, conf=0.05, iou=0.1, agnostic_nms=True)
_MOST_AN_IMAGE = 8
_SURE = 0.5  # a higher score earns no more draws: it may well be an object that nobody labelled


class HardNegatives:
    """Searches the training images in turn, and remembers what each one's last search found."""

    def __init__(self, images: TrainingImages, seed: int) -> None:
        self._images, self._order = images, np.random.default_rng([seed, distributed.rank()]).permutation(len(images))
        self.load_state_dict({"searched": 0, "alarms": torch.zeros(0, 4, dtype=torch.float64)})

    def __len__(self) -> int:
        return len(self._alarms)

    def draw(self, random: Generator) -> tuple[int, Array]:
        """An image's position, and a point in it."""
        alarm = self._alarms[np.searchsorted(self._draws, random.random() * self._draws[-1])]
        return int(alarm[0]), alarm[1:3]

    def search(self, backend: Backend, metadata: Metadata, pixels: float) -> None:
        """Go on through the images, until about this many pixels have been searched."""
        waiting = np.roll(self._order, -self._searched)
        chosen = waiting[: np.searchsorted(self._images.sizes[waiting].prod(1).cumsum(), pixels) + 1]
        images = ((index, self._images.image(index)) for index in chosen.tolist())
        frames = (Frame(image, "", index=index) for index, image in images if image is not None)
        alarms = [self._alarms[~np.isin(self._alarms[:, 0], chosen)]]
        for result in Pipeline(backend, metadata, _SEARCH)(frames):
            found = result.detections
            pairs = overlaps(found.corners, self._images.labels(result.frame).corners)
            on_labels = np.bincount(pairs.first, pairs.shared, len(found)) > 0.2 * areas(found.corners)
            false = found[~on_labels][:_MOST_AN_IMAGE]
            alarms.append(np.column_stack([np.full(len(false), result.frame), false.corners.mean(1), false.scores]))
        self.load_state_dict({"searched": self._searched + len(chosen), "alarms": torch.tensor(np.vstack(alarms))})

    def state_dict(self) -> dict[str, Any]:
        return {"searched": self._searched, "alarms": torch.tensor(self._alarms)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._searched, self._alarms = state["searched"], state["alarms"].numpy()  # rows of image, x, y, score
        self._alarms = self._alarms[self._alarms[:, 0] < len(self._images)]  # a resumed run may have fewer
        self._draws = np.minimum(self._alarms[:, 3], _SURE).cumsum()
