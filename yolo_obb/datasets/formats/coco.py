"""COCO JSON: polygons, five-number boxes (centre, size, angle), or upright boxes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from yolo_obb.datasets.formats import base
from yolo_obb.datasets.formats.base import Label, parse_numbers
from yolo_obb.datasets.formats.collection import CollectionReader, Entry
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.overlap import areas
from yolo_obb.geometry.rectangles import upright_hulls
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_json


class CocoReader(CollectionReader):
    suffix = ".json"
    title = "COCO JSON"

    def entries(self, path: str) -> Iterator[Entry]:
        content = read_json(path)
        names = {str(category["id"]): category["name"] for category in content["categories"]}
        objects: dict[str, list[dict]] = {str(image["id"]): [] for image in content["images"]}
        if len(objects) < len(content["images"]):
            raise InputError(f"{path}: two images have the same id")
        for annotation in content.get("annotations", []):
            number = str(annotation["category_id"])
            annotation["name"] = str(names.get(number, f"category {number}"))
            objects.setdefault(str(annotation["image_id"]), []).append(annotation)
            if len(box := annotation.get("bbox") or []) == 5 and not _polygons(annotation):
                self._check_angle(float(box[4]), path)
        for image in content["images"]:
            name = image["filename"] if "filename" in image else image["file_name"]
            yield Entry(str(name), (image, objects.pop(str(image["id"]))))
        yield from (Entry(f"image id {number}", None) for number in objects)

    def labels(self, content: tuple[dict, list[dict]], height: int, width: int) -> list[Label]:
        image, annotations = content
        declared = parse_numbers([image.get("height") or 0, image.get("width") or 0])
        return base.rescale_labels([self._to_label(annotation) for annotation in annotations], declared, height, width)

    def _check_angle(self, angle: float, path: str) -> None:
        if self.dataset.keys.angles is None and abs(angle) > base.MAX_RADIANS:
            raise InputError(
                f"{path}: the angle {angle:g} is not in radians, and tools differ on its direction. Add `angles: "
                f"degrees-clockwise` or `angles: degrees-anticlockwise` (as Detectron2 writes) to {self.dataset.file}."
            )

    def _to_label(self, annotation: dict[str, Any]) -> Label:
        attributes, remark, is_upright = annotation.get("attributes") or {}, "", False
        is_difficult = any(annotation.get(key) not in (None, 0, "0") for key in ("iscrowd", "difficult", "ignore"))
        if polygons := _polygons(annotation):
            corners = base.polygon_corners(parse_numbers(value for polygon in polygons for value in polygon))
        elif len(box := parse_numbers(annotation["bbox"])) == 8:
            corners = box
        elif len(box) == 5:
            unit, _, direction = (self.dataset.keys.angles or "radians-clockwise").partition("-")
            degrees = (math.degrees(box[4]) if unit == "radians" else box[4]) * (1 if direction == "clockwise" else -1)
            corners = base.rotated_corners(box[0], box[1], box[2], box[3], degrees)
        else:
            left, top, width, height = box
            degrees = parse_numbers([attributes.get("rotation", 0)])[0]  # CVAT's COCO export
            corners = base.box_corners([left, top, left + width, top + height], degrees)
            remark = "mask read as its upright box" if annotation.get("segmentation") else ""
            is_upright = "rotation" not in attributes
        return Label(annotation["name"], corners, is_difficult, 0, remark, is_upright)


def _polygons(annotation: dict[str, Any]) -> list[list[float]]:
    """Return an annotation's polygons, each as a flat x, y list. A run-length mask has none."""
    outline = annotation.get("segmentation")
    if not isinstance(outline, list) or not outline:
        return []
    return [polygon for polygon in outline if polygon] if isinstance(outline[0], list) else [outline]


def to_coco(images: Sequence[tuple[str, tuple[int, int], Boxes]], names: Sequence[str]) -> dict[str, Any]:
    """Convert (file name, (height, width), labels) triples to COCO JSON, with each box as a polygon."""
    image_entries: list[dict] = []
    annotations: list[dict] = []
    for image_id, (name, (height, width), boxes) in enumerate(images, 1):
        image_entries.append({"id": image_id, "file_name": name, "height": height, "width": width})
        hulls = upright_hulls(boxes.corners)
        hulls[:, 2:] -= hulls[:, :2]
        for number, area in enumerate(areas(boxes.corners).round(2).tolist()):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": int(boxes.classes[number]) % len(names) + 1,  # REGION, which is -1, is the last
                "segmentation": [boxes.corners[number].ravel().round(3).tolist()],
                "bbox": hulls[number].round(3).tolist(),
                "area": area,
                "iscrowd": int(boxes.ignored[number]),
            }
            annotations.append(annotation)
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    return {"info": {}, "images": image_entries, "annotations": annotations, "categories": categories}
