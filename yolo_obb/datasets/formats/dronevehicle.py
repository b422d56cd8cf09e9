"""DroneVehicle as distributed: VOC-like XML, a white border round each picture, and misspelt class names."""

import os
import re

from yolo_obb.datasets.formats.base import Label
from yolo_obb.datasets.formats.voc import VocReader, read_annotation

BORDER = 100  # pixels
SIZE_WITH_BORDER, SIZE_WITHOUT_BORDER = (712, 840), (512, 640)  # height, width
_MISSPELT = {"feright_car": "freight_car", "feright car": "freight_car", "feright": "freight_car", "truvk": "truck"}


class DroneVehicleReader(VocReader):
    def usual_folders(self, image_folder: str) -> list[str]:
        """`trainimg` goes with `trainlabel`, and the infrared `trainimgr` with `trainlabelr`."""
        parent, name = os.path.split(image_folder)
        return [os.path.join(parent, re.sub(r"(?i)img(r?)$", r"label\1", name)), *super().usual_folders(image_folder)]

    def border(self, height: int, width: int) -> int:
        return BORDER if (height, width) == SIZE_WITH_BORDER else 0

    def read(self, index: int, height: int, width: int) -> list[Label]:
        """Read the labels, move them by the border, and correct their class names.

        People often cut the border from the images and leave the XML as it was, so the declared size counts too. No
        label is marked as upright: a `bndbox` here is a vehicle that lies along an axis, so its angle is known.
        """
        labels, declared = read_annotation(self.paths[index])
        size = tuple(declared) if (height, width) == SIZE_WITHOUT_BORDER else (height, width)
        has_border = size == SIZE_WITH_BORDER
        repaired = []
        for label in labels:
            if (name := _MISSPELT.get(str(label.name).lower())) and label.corners:
                label = label._replace(name=name, remark=f"'{label.name}' read as '{name}'")
            corners = [value - BORDER * has_border for value in label.corners]
            repaired.append(label._replace(corners=corners, upright=False))
        return repaired
