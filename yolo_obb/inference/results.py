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
    """A frame's N oriented boxes, in source pixels, with the highest score first.

    `orig_shape` is the source's height and width. `id` holds the (N,) track ids after `track`, and is None otherwise.

    Example:
        obb = model("street.jpg")[0].obb
    """

    boxes: Boxes
    orig_shape: tuple[int, int]
    id: Array | None = None

    def __len__(self) -> int:
        """Return the number of boxes.

        Example:
            count = len(result.obb)
        """
        return len(self.boxes)

    def __getitem__(self, index: Any) -> "OBB":
        """Select boxes by a position, a slice, a list of positions or a mask.

        Example:
            confident = result.obb[result.obb.conf > 0.5]
        """
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return OBB(self.boxes[chosen], self.orig_shape, None if self.id is None else self.id[chosen])

    @property
    def xyxyxyxy(self) -> Array:
        """The (N, 4, 2) corners, as x and y in pixels."""
        return self.boxes.corners

    @property
    def xyxyxyxyn(self) -> Array:
        """The (N, 4, 2) corners, as fractions of the image's width and height."""
        return self.boxes.corners / self.orig_shape[::-1]

    @property
    def xywhr(self) -> Array:
        """The (N, 5) centre x, centre y, length and width in pixels, and angle in radians.

        The angle is in [-pi/2, pi/2), and runs clockwise from +x to the long edge.
        """
        return to_rectangles(self.boxes.corners) * (1, 1, 1, 1, np.pi / 180)

    @property
    def xyxy(self) -> Array:
        """The (N, 4) left, top, right and bottom of the upright box round each oriented one, in pixels."""
        return upright_hulls(self.boxes.corners)

    @property
    def conf(self) -> Array:
        """The (N,) confidence scores, from 0 to 1."""
        return self.boxes.scores

    @property
    def cls(self) -> Array:
        """The (N,) class numbers, which are the keys of `Result.names`."""
        return self.boxes.classes


class Result:
    """The detections in one image or video frame.

    `obb` holds the boxes, and `names` maps their class numbers to names. `orig_img` is the BGR image (for a GeoTIFF, a
    smaller overview), and `orig_shape` is the source's height and width. `path` names the source. `frame` is the
    frame's number and `time_s` its time in seconds; for a still they are 0 and None. `zoom` is the zoom that was used.

    Example:
        (result,) = model("street.jpg")
        print(result.obb.xywhr, result.obb.conf)
    """

    def __init__(self, frame: Frame, detections: Boxes, names: list[str], zoom: float = 1.0) -> None:
        self.input, self.detections, self.zoom = frame, detections, zoom
        self.orig_img, self.orig_shape = frame.image, frame.shape
        self.path, self.frame = frame.source, frame.index
        self.time_s = frame.timing.seconds if frame.timing else None
        self.names = dict(enumerate(names))
        self.obb = OBB(detections, self.orig_shape)

    def __len__(self) -> int:
        """Return the number of detections.

        Example:
            count = len(result)
        """
        return len(self.detections)

    def __repr__(self) -> str:
        return f"Result(path={self.path!r}, frame={self.frame}, detections={len(self)})"

    def plot(self, conf: bool = True, line_width: int | None = None, labels: bool = True) -> Array:
        """Return a copy of the image with its boxes drawn, as (height, width, 3) uint8 BGR.

        `labels` adds a caption to each box, and `conf` puts the score in it. `line_width` is in pixels; by default it
        grows with the image.

        Example:
            cv2.imshow("vehicles", result.plot(labels=False))
        """
        scale = np.divide(self.orig_img.shape[1::-1], self.orig_shape[::-1])  # a raster is drawn on its overview
        boxes = self.detections.replace(corners=self.detections.corners * scale)
        return draw_boxes(self.orig_img, boxes, list(self.names.values()) if labels else None, conf, line_width)

    def save(self, filename: str | Path) -> None:
        """Write the image with its boxes drawn. The suffix of `filename` chooses the format.

        Example:
            result.save("boxes.jpg")
        """
        write_image(Path(filename), self.plot())

    def to_ultralytics(self) -> Any:
        """Return the same detections as an `ultralytics.engine.results.Results`. This imports torch.

        Example:
            detections = supervision.Detections.from_ultralytics(result.to_ultralytics())
        """
        import torch

        from yolo_obb.utils.upstream import Results

        ids = [] if self.obb.id is None else [self.obb.id]
        table = np.column_stack([self.obb.xywhr, *ids, self.obb.conf, self.obb.cls])
        return Results(self.orig_img, self.path, self.names, obb=torch.from_numpy(table).float())
