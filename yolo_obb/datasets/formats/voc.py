"""XML: a file for each image (Pascal VOC, roLabelImg, DIOR, DIOR-R, DroneVehicle), or CVAT's one file for all."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from yolo_obb.datasets.findings import LabelError, format_location
from yolo_obb.datasets.formats import base
from yolo_obb.datasets.formats.base import Label, Reader, parse_numbers
from yolo_obb.datasets.formats.collection import CollectionReader, Entry
from yolo_obb.datasets.formats.per_image import PerImageReader
from yolo_obb.utils import limits
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_bytes

if TYPE_CHECKING:
    from yolo_obb.datasets.description import Dataset

_LINE = " line"  # no attribute in a file can have this name
_ROTATION = "attributes/attribute[name='rotation']"  # in CVAT's VOC export
_DIOR_R = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]


def make_reader(dataset: "Dataset", split: str, images: list[str]) -> Reader:
    """Return a `VocReader` if the images have an XML file each, and otherwise a reader of CVAT's single file."""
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
        return base.rescale_labels(*read_annotation(self.paths[index]), height, width)


def read_annotation(path: str) -> tuple[list[Label], list[float]]:
    """Return a file's labels, and the height and width that it declares (0 where it does not)."""
    root = _read_xml(path)
    if root.tag != "annotation":
        raise LabelError(f"starts with <{root.tag}>, not <annotation>", _line_of(root))
    declared = [(root.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
    size = [float(side) if side.isdecimal() else 0 for side in declared]
    return [_parse_object(element) for element in root.iter("object")], size


def _parse_object(element: Element) -> Label:
    name, line = (element.findtext("name") or "").strip(), _line_of(element)
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "2", "true", "yes")
    corners = _parse_corners(element)
    angled = ("robndbox", "polygon", "bndbox/x0", _ROTATION)
    is_upright = all(element.find(tag) is None for tag in angled)
    remark = "" if corners else "object with no box, such as a point"
    return Label(name, corners, is_difficult, line, remark, is_upright)


def _parse_corners(element: Element) -> list[float]:
    """Return an object's corners, from whichever form of box it has, or [] if it has none."""
    if (box := element.find("robndbox")) is not None:
        if box.find(_DIOR_R[0]) is not None:
            return _child_numbers(box, _DIOR_R)
        x, y, along, across, radians = _child_numbers(box, ["cx", "cy", "w", "h", "angle"])
        if abs(radians) > base.MAX_RADIANS:
            raise LabelError(f"the angle {radians:g} is not in radians, as roLabelImg writes it", _line_of(box))
        return base.rotated_corners(x, y, along, across, math.degrees(radians))
    if (polygon := element.find("polygon")) is not None:
        if points := polygon.findall("pt"):  # LabelMe
            return base.polygon_corners([value for point in points for value in _child_numbers(point, ["x", "y"])])
        first, count = int(polygon.find("x0") is None), max(sum(child.tag[0] == "x" for child in polygon), 1)
        tags = [f"{axis}{n}" for n in range(first, first + count) for axis in "xy"]
        return base.polygon_corners(_child_numbers(polygon, tags))
    if (box := element.find("bndbox")) is not None:
        if box.find("x0") is not None:  # some converters put four corners here
            return _child_numbers(box, [f"{axis}{n}" for n in range(4) for axis in "xy"])
        rotation = element.find(_ROTATION)
        degrees = 0 if rotation is None else _child_numbers(rotation, ["value"])[0]
        return base.box_corners(_child_numbers(box, ["xmin", "ymin", "xmax", "ymax"]), degrees)
    return []


def _child_numbers(parent: Element, tags: list[str]) -> list[float]:
    texts = [parent.findtext(tag) for tag in tags]
    if None in texts:
        raise LabelError(f"<{parent.tag}> has no <{tags[texts.index(None)]}>", _line_of(parent))
    return parse_numbers(texts, _line_of(parent))


class CvatReader(CollectionReader):
    """Reads the boxes and polygons of a "CVAT for images" export, which is one XML file for a whole task."""

    suffix = ".xml"
    title = "a CVAT export"

    def entries(self, path: str) -> Iterator[Entry]:
        try:
            root = _read_xml(path)
        except LabelError as error:
            raise InputError(f"{format_location(path, error.line)}: {error.cause}") from None
        if root.tag != "annotations":
            raise InputError(f"{path}: is named after no image, and is not CVAT's file for a whole task")
        if root.find("track") is not None:
            raise InputError(f"{path}: holds tracks. Export the task as 'CVAT for images'.")
        return (Entry(image.attrib["name"], image) for image in root.iter("image"))

    def labels(self, content: Element, height: int, width: int) -> list[Label]:
        declared = parse_numbers([content.get("height", 0), content.get("width", 0)], _line_of(content))
        labels = [_parse_cvat_shape(shape) for shape in content if shape.tag != "tag"]
        return base.rescale_labels(labels, declared, height, width)


def _parse_cvat_shape(shape: Element) -> Label:
    keys, line = shape.attrib, _line_of(shape)
    is_difficult = (shape.findtext("attribute[@name='difficult']") or "").strip().lower() in ("1", "true")
    if shape.tag == "box":
        edges = parse_numbers([keys["xtl"], keys["ytl"], keys["xbr"], keys["ybr"]], line)
        degrees = parse_numbers([keys.get("rotation", 0)], line)[0]
        return Label(keys["label"], base.box_corners(edges, degrees), is_difficult, line)
    if shape.tag == "polygon":
        corners = base.polygon_corners(parse_numbers(keys["points"].replace(";", ",").split(","), line))
        return Label(keys["label"], corners, is_difficult, line)
    return Label(keys.get("label", ""), [], False, line, f"<{shape.tag}> is neither a box nor a polygon")


def _read_xml(path: str) -> Element:
    """Parse a file and return its root. Tags are put in lower case, and entity declarations are refused."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, keys: builder.start(tag.lower(), keys | {_LINE: parser.CurrentLineNumber})
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_entity
    try:
        parser.Parse(read_bytes(path, limits.COLLECTION_BYTES).lstrip(), True)
    except expat.ExpatError as error:
        raise LabelError(f"not valid XML: {expat.ErrorString(error.code)}", error.lineno) from None
    except (ValueError, LookupError):
        raise LabelError("has an encoding that cannot be read. Save it as UTF-8.") from None
    return builder.close()


def _refuse_entity(name: str, *_: object) -> None:
    raise LabelError(f"declares the entity '{name:.40}'. Entities can expand without bound, and labels need none.")


def _line_of(element: Element) -> int:
    return int(element.attrib[_LINE])
