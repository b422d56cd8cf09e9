"""The XML family with a file an image: Pascal VOC, roLabelImg, DIOR and DIOR-R, DroneVehicle."""

import math
from xml.etree.ElementTree import Element

from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import LabelError
from yolo_obb.datasets.formats.base import Label, Reader, fitted, numbers, outlined, turned
from yolo_obb.datasets.formats.cvat import CvatReader, turned_box
from yolo_obb.datasets.formats.per_image import PerImageReader
from yolo_obb.datasets.formats.xml_files import line_of, read_xml

_ROTATION = "attributes/attribute[name='rotation']"  # in CVAT's VOC export
_DIOR_R = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]


def reader(dataset: Dataset, split: str, images: list[str]) -> Reader:
    """A file an image where the images have them, and otherwise CVAT's one file for all."""
    if not any(name == split and path.lower().endswith(".xml") for name, path in dataset.keys.labels.items()):
        per_image = VocReader(dataset, split, images)
        if any(per_image.paths) or len(per_image.files) > 1:
            return per_image
    return CvatReader(dataset, split, images)


class VocReader(PerImageReader):
    suffix = ".xml"
    image_folders = ("images", "jpegimages")
    label_folders = ("Annotations", "labels")

    def read(self, index: int, height: int, width: int) -> list[Label]:
        return fitted(*read_annotation(self.paths[index]), height, width)


def read_annotation(path: str) -> tuple[list[Label], list[float]]:
    """The objects, and the height and width that the file states (0 where it does not)."""
    root = read_xml(path)
    if root.tag != "annotation":
        raise LabelError(f"starts with <{root.tag}>, not <annotation>", line_of(root))
    stated = [(root.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
    return [_label(element) for element in root.iter("object")], [
        float(side) if side.isdecimal() else 0 for side in stated
    ]


def _label(element: Element) -> Label:
    name, line = (element.findtext("name") or "").strip(), line_of(element)
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "2", "true", "yes")
    corners = _corners(element)
    angled = ("robndbox", "polygon", "bndbox/x0", _ROTATION)
    is_upright = all(element.find(tag) is None for tag in angled)
    return Label(
        name, corners, is_difficult, line, "" if corners else "object with no box, such as a point", is_upright
    )


def _corners(element: Element) -> list[float]:
    if (box := element.find("robndbox")) is not None:
        if box.find(_DIOR_R[0]) is not None:
            return _values(box, _DIOR_R)
        x, y, along, across, radians = _values(box, ["cx", "cy", "w", "h", "angle"])
        if abs(radians) > 2 * math.pi + 0.01:
            raise LabelError(f"the angle {radians:g} is not in radians, as roLabelImg writes it", line_of(box))
        return turned(x, y, along, across, math.degrees(radians))
    if (polygon := element.find("polygon")) is not None:
        if points := polygon.findall("pt"):  # LabelMe
            return outlined([value for point in points for value in _values(point, ["x", "y"])])
        first, count = int(polygon.find("x0") is None), max(sum(child.tag[0] == "x" for child in polygon), 1)
        return outlined(_values(polygon, [f"{axis}{n}" for n in range(first, first + count) for axis in "xy"]))
    if (box := element.find("bndbox")) is not None:
        if box.find("x0") is not None:  # some converters put four corners here
            return _values(box, [f"{axis}{n}" for n in range(4) for axis in "xy"])
        rotation = element.find(_ROTATION)
        degrees = 0 if rotation is None else _values(rotation, ["value"])[0]
        return turned_box(_values(box, ["xmin", "ymin", "xmax", "ymax"]), degrees)
    return []


def _values(parent: Element, tags: list[str]) -> list[float]:
    texts = [parent.findtext(tag) for tag in tags]
    if None in texts:
        raise LabelError(f"<{parent.tag}> has no <{tags[texts.index(None)]}>", line_of(parent))
    return numbers(texts, line_of(parent))
