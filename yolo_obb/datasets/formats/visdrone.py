"""VisDrone-DET text: `left, top, width, height, score, category, truncation, occlusion`, in pixels."""

from yolo_obb.datasets.classes import REGION_NAME, class_key
from yolo_obb.datasets.findings import LabelError
from yolo_obb.datasets.formats.base import Label, numbers
from yolo_obb.datasets.formats.per_image import PerImageReader, rows
from yolo_obb.geometry.rectangles import upright_corners

# VisDrone's own scorer leaves out category 11, "others", so it is read as an ignored region too.
CATEGORIES = (
    *(REGION_NAME, "pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor", REGION_NAME),
)


class VisDroneReader(PerImageReader):
    suffix = ".txt"
    label_folders = ("annotations", "labels")

    def read(self, index: int, height: int, width: int) -> list[Label]:
        keys, labels = self.dataset.keys, []
        says_motor = "motor" in map(class_key, (*keys.names, *keys.aliases, *keys.ignore))
        for line, fields in rows(self.paths[index]):
            values = numbers(fields, line)
            if len(values) != 8:
                raise LabelError(
                    f"has {len(values)} columns; a row is `left, top, width, height, score, category, truncation, "
                    "occlusion`",
                    line,
                )
            left, top, across, down, score, category = values[:6]
            if category not in range(len(CATEGORIES)):
                raise LabelError(f"the sixth column must be a category from 0 to 11, not {category:g}", line)
            if score not in (0, 1):
                raise LabelError(f"the fifth column must be 0 or 1 in a label, not {score:g}", line)
            if min(across, down) < 0:
                raise LabelError("has a negative width or height", line)
            name = CATEGORIES[int(category)]
            name = "motorcycle" if name == "motor" and not says_motor else name
            corners = upright_corners(left, top, left + across, top + down)
            labels.append(Label(name, corners, difficult=not score, line=line, upright=True))
        return labels
