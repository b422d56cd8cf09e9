"""VisDrone-DET text: `left, top, width, height, score, category, truncation, occlusion`, in pixels."""

from yolo_obb.datasets.classes import REGION_NAME, class_key
from yolo_obb.datasets.findings import LabelError
from yolo_obb.datasets.formats.base import Label, parse_numbers
from yolo_obb.datasets.formats.per_image import PerImageReader, read_rows
from yolo_obb.geometry.rectangles import upright_corners

_ROW = "left, top, width, height, score, category, truncation, occlusion"
CATEGORIES = (
    *(REGION_NAME, "pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor", REGION_NAME),
)


class VisDroneReader(PerImageReader):
    """Reads upright boxes. VisDrone's scorer leaves out category 11, "others", so that is an ignored region too."""

    suffix = ".txt"
    label_folders = ("annotations", "labels")

    def read(self, index: int, height: int, width: int) -> list[Label]:
        keys, labels = self.dataset.keys, []
        yaml_has_motor = "motor" in map(class_key, (*keys.names, *keys.aliases, *keys.ignore))
        for line, fields in read_rows(self.paths[index]):
            values = parse_numbers(fields, line)
            if len(values) != 8:
                raise LabelError(f"has {len(values)} columns; a row is `{_ROW}`", line)
            left, top, box_width, box_height, score, category = values[:6]
            if category not in range(len(CATEGORIES)):
                raise LabelError(f"the sixth column must be a category from 0 to 11, not {category:g}", line)
            if score not in (0, 1):
                raise LabelError(f"the fifth column must be 0 or 1 in a label, not {score:g}", line)
            if min(box_width, box_height) < 0:
                raise LabelError("has a negative width or height", line)
            name = CATEGORIES[int(category)]
            name = "motorcycle" if name == "motor" and not yaml_has_motor else name
            corners = upright_corners(left, top, left + box_width, top + box_height)
            labels.append(Label(name, corners, difficult=not score, line=line, upright=True))
        return labels
