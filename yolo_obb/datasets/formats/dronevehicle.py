"""DroneVehicle as distributed: VOC-like XML, a white border round each picture, and misspelt class names."""

import os
import re

from yolo_obb.datasets.formats.base import Label
from yolo_obb.datasets.formats.voc import VocReader, read_annotation

BORDER = 100
WITH_BORDER, PICTURE = (712, 840), (512, 640)
_MISSPELT = {"feright_car": "freight_car", "feright car": "freight_car", "feright": "freight_car", "truvk": "truck"}


class DroneVehicleReader(VocReader):
    def usual_folders(self, image_folder: str) -> list[str]:
        """`trainimg` goes with `trainlabel`, and the infrared `trainimgr` with `trainlabelr`."""
        parent, name = os.path.split(image_folder)
        return [os.path.join(parent, re.sub(r"(?i)img(r?)$", r"label\1", name)), *super().usual_folders(image_folder)]

    def border(self, height: int, width: int) -> int:
        return BORDER if (height, width) == WITH_BORDER else 0

    def read(self, index: int, height: int, width: int) -> list[Label]:
        labels, stated = read_annotation(self.paths[index])
        # People often cut the border from the images and leave the XML as it was.
        has_border = (height, width) == WITH_BORDER or ((height, width) == PICTURE and tuple(stated) == WITH_BORDER)
        mended = []
        for label in labels:
            if (name := _MISSPELT.get(str(label.name).lower())) and label.corners:
                label = label._replace(name=name, remark=f"'{label.name}' read as '{name}'")
            # Its `bndbox` objects are vehicles that lie along the axes, so their angle is known.
            corners = [value - BORDER * has_border for value in label.corners]
            mended.append(label._replace(corners=corners, upright=False))
        return mended
