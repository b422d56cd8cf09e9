"""One frame's detections, under the names that Ultralytics gives them. All arrays are NumPy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles, upright_hulls
from yolo_obb.media.drawing import draw_boxes
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image


@dataclass(frozen=True)
class OBB:
    """Oriented boxes in source pixels, best first."""

    boxes: Boxes
    orig_shape: tuple[int, int]
    id: Array | None = None

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> "OBB":
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return OBB(self.boxes[chosen], self.orig_shape, None if self.id is None else self.id[chosen])

    @property
    def xyxyxyxy(self) -> Array:
        """(N, 4, 2) corners."""
        return self.boxes.corners

    @property
    def xyxyxyxyn(self) -> Array:
        """(N, 4, 2) corners, as shares of the image's width and height."""
        return self.boxes.corners / self.orig_shape[::-1]

    @property
    def xywhr(self) -> Array:
        """(N, 5) centre, length, width and angle in radians, in [-pi/2, pi/2), clockwise from +x to the long edge."""
        return to_rectangles(self.boxes.corners) * (1, 1, 1, 1, np.pi / 180)

    @property
    def xyxy(self) -> Array:
        """(N, 4) upright hulls."""
        return upright_hulls(self.boxes.corners)

    @property
    def conf(self) -> Array:
        return self.boxes.scores

    @property
    def cls(self) -> Array:
        return self.boxes.classes


class Result:
    def __init__(self, frame: Frame, detections: Boxes, names: list[str], zoom: float = 1.0) -> None:
        self.input, self.detections, self.zoom = frame, detections, zoom
        self.orig_img, self.orig_shape = frame.image, frame.shape
        self.path, self.frame = frame.source, frame.index
        self.time_s = frame.timing.seconds if frame.timing else None
        self.names = dict(enumerate(names))
        self.obb = OBB(detections, self.orig_shape)

    def __len__(self) -> int:
        return len(self.detections)

    def __repr__(self) -> str:
        return f"Result(path={self.path!r}, frame={self.frame}, detections={len(self)})"

    def plot(self, conf: bool = True, line_width: int | None = None, labels: bool = True) -> Array:
        """The frame with its boxes drawn, as BGR."""
        shrink = np.divide(self.orig_img.shape[1::-1], self.orig_shape[::-1])  # a raster is drawn on its overview
        boxes = self.detections.replace(corners=self.detections.corners * shrink)
        return draw_boxes(self.orig_img, boxes, list(self.names.values()) if labels else None, conf, line_width)

    def save(self, filename: str | Path) -> None:
        write_image(Path(filename), self.plot())

    def to_ultralytics(self) -> Any:
        """The same detections as an `ultralytics.engine.results.Results`. Imports torch."""
        import torch

        from yolo_obb.utils.upstream import Results

        ids = [] if self.obb.id is None else [self.obb.id]
        table = np.column_stack([self.obb.xywhr, *ids, self.obb.conf, self.obb.cls])
        return Results(self.orig_img, self.path, self.names, obb=torch.from_numpy(table).float())
