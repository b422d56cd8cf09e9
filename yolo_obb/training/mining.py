"""Hard negative mining: finds the background that the network mistakes for objects, so that more crops show it."""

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

_SEARCH_SETTINGS = config.Predict(imgsz="native", zoom=1, conf=0.05, iou=0.1, agnostic_nms=True)
_MAX_PER_IMAGE = 8
_MAX_LABEL_OVERLAP = 0.2  # A false positive has at most this fraction of its area on labels.
_MAX_WEIGHT = 0.5  # A higher score is not drawn more often, because it may be an object that nobody labelled.


class HardNegatives:
    """Searches the training images in turn, and keeps the false positives from each image's last search.

    Each one is a row of image index, x, y and score.
    """

    def __init__(self, images: TrainingImages, seed: int) -> None:
        self._images, self._order = images, np.random.default_rng([seed, distributed.rank()]).permutation(len(images))
        self.load_state_dict({"searched": 0, "alarms": torch.zeros(0, 4, dtype=torch.float64)})

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, random: Generator) -> tuple[int, Array]:
        """Draw a false positive, weighted by its score. Return its image's index and its (2,) centre."""
        row = self._rows[np.searchsorted(self._cumulative_weights, random.random() * self._cumulative_weights[-1])]
        return int(row[0]), row[1:3]

    def search(self, backend: Backend, metadata: Metadata, pixels: float) -> None:
        """Search the next images, up to about this many pixels."""
        queue = np.roll(self._order, -self._searched)
        chosen = queue[: np.searchsorted(self._images.sizes[queue].prod(1).cumsum(), pixels) + 1]
        images = ((index, self._images.image(index)) for index in chosen.tolist())
        frames = (Frame(image, "", index=index) for index, image in images if image is not None)
        rows = [self._rows[~np.isin(self._rows[:, 0], chosen)]]
        for result in Pipeline(backend, metadata, _SEARCH_SETTINGS)(frames):
            detections = result.detections
            pairs = overlaps(detections.corners, self._images.labels(result.frame).corners)
            area_on_labels = np.bincount(pairs.first, pairs.shared, len(detections))
            on_labels = area_on_labels > _MAX_LABEL_OVERLAP * areas(detections.corners)
            negatives = detections[~on_labels][:_MAX_PER_IMAGE]
            centres = negatives.corners.mean(1)
            rows.append(np.column_stack([np.full(len(negatives), result.frame), centres, negatives.scores]))
        self.load_state_dict({"searched": self._searched + len(chosen), "alarms": torch.tensor(np.vstack(rows))})

    def state_dict(self) -> dict[str, Any]:
        """Return the state for `resume.pt`. Older files have these keys, so they must not change."""
        return {"searched": self._searched, "alarms": torch.tensor(self._rows)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._searched, self._rows = state["searched"], state["alarms"].numpy()
        self._rows = self._rows[self._rows[:, 0] < len(self._images)]  # A resumed run may have fewer images.
        self._cumulative_weights = np.minimum(self._rows[:, 3], _MAX_WEIGHT).cumsum()
