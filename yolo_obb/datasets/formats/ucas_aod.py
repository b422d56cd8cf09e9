"""UCAS-AOD: 13 columns, of which the first 8 are the corners. The image's folder gives the class."""

from pathlib import Path

from yolo_obb.datasets.findings import LabelError
from yolo_obb.datasets.formats.base import Label, parse_numbers
from yolo_obb.datasets.formats.per_image import PerImageReader, read_rows


class UcasAodReader(PerImageReader):
    suffix = ".txt"
    image_folders = ("images", "allimages")
    label_folders = ("labels", "labelTxt", "Annotations")

    def read(self, index: int, height: int, width: int) -> list[Label]:
        labels, folder = [], Path(self.images[index]).parent.name
        for line, fields in read_rows(self.paths[index]):
            # The copy that most benchmarks use has all images in one folder, and the class in front.
            name = fields.pop(0) if fields[0][0].isalpha() else folder
            if len(fields) not in (8, 13):
                raise LabelError(f"has {len(fields)} numbers; a row has 13, and starts x1 y1 ... x4 y4", line)
            labels.append(Label(name, parse_numbers(fields[:8], line), False, line))
        return labels
