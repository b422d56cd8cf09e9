"""CVAT for images: one XML file for a whole task."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from yolo_obb.datasets.findings import LabelError, place
from yolo_obb.datasets.formats.base import Label, fitted, numbers, outlined, turned
from yolo_obb.datasets.formats.collection import CollectionReader, Entry
from yolo_obb.datasets.formats.xml_files import line_of, read_xml
from yolo_obb.geometry.rectangles import upright_corners
from yolo_obb.utils.errors import InputError


class CvatReader(CollectionReader):
    suffix = ".xml"
    title = "a CVAT export"

    def entries(self, path: str) -> Iterator[Entry]:
        try:
            root = read_xml(path)
        except LabelError as error:
            raise InputError(f"{place(path, error.line)}: {error.cause}") from None
        if root.tag != "annotations":
            raise InputError(f"{path}: is named after no image, and is not CVAT's file for a whole task")
        if root.find("track") is not None:
            raise InputError(f"{path}: holds tracks. Export the task as 'CVAT for images'.")
        return (Entry(image.attrib["name"], image) for image in root.iter("image"))

    def labels(self, content: Element, height: int, width: int) -> list[Label]:
        stated = numbers([content.get("height", 0), content.get("width", 0)], line_of(content))
        return fitted([_label(shape) for shape in content if shape.tag != "tag"], stated, height, width)


def turned_box(edges: Sequence[float], degrees: float) -> list[float]:
    """CVAT's rectangle: left, top, right, bottom, then turned clockwise about its centre."""
    left, top, right, bottom = edges
    if not degrees:
        return upright_corners(left, top, right, bottom)
    return turned((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, degrees)


def _label(shape: Element) -> Label:
    keys, line = shape.attrib, line_of(shape)
    is_difficult = (shape.findtext("attribute[@name='difficult']") or "").strip().lower() in ("1", "true")
    if shape.tag == "box":
        *edges, degrees = numbers([keys["xtl"], keys["ytl"], keys["xbr"], keys["ybr"], keys.get("rotation", 0)], line)
        return Label(keys["label"], turned_box(edges, degrees), is_difficult, line)
    if shape.tag == "polygon":
        corners = outlined(numbers(keys["points"].replace(";", ",").split(","), line))
        return Label(keys["label"], corners, is_difficult, line)
    return Label(keys.get("label", ""), [], False, line, f"<{shape.tag}> is neither a box nor a polygon")
