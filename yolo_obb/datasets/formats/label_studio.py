"""Label Studio's JSON and JSON-MIN exports. Positions are percentages of the image's width and height."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from yolo_obb.datasets.formats.base import Label, parse_numbers, polygon_corners, rescale_labels
from yolo_obb.datasets.formats.collection import CollectionReader, Entry
from yolo_obb.geometry import affine
from yolo_obb.geometry.rectangles import upright_corners
from yolo_obb.media.images import IMAGE_SUFFIXES
from yolo_obb.media.listing import suffix
from yolo_obb.utils.reading import read_json


class LabelStudioReader(CollectionReader):
    suffix = ".json"
    title = "a Label Studio JSON export"

    def entries(self, path: str) -> Iterator[Entry]:
        content = read_json(path)
        for task in content if isinstance(content, list) else [content]:
            yield Entry(_image_name(task.get("data", task)), _regions(task))

    def labels(self, content: list[dict[str, Any]], height: int, width: int) -> list[Label]:
        """Convert regions to labels. Percentages suit any image size, so a rescale is not reported as a repair."""
        labels = []
        for region in content:
            declared = parse_numbers([region.get("original_height") or height, region.get("original_width") or width])
            labels += rescale_labels([_to_label(region, np.array(declared[::-1]) / 100)], declared, height, width)
        return [label._replace(remark="") if label.corners else label for label in labels]


def _image_name(data: dict[str, Any]) -> str:
    """Return the name of a task's image.

    Local storage gives /data/local-files/?d=folder/name.jpg, and a signed URL has a query after the name.
    """
    texts = {key: value.rpartition("?d=")[2].partition("?")[0] for key, value in data.items() if isinstance(value, str)}
    return unquote(next((text for text in texts.values() if suffix(text) in IMAGE_SUFFIXES), None) or texts["image"])


def _regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the shapes of the latest submitted annotation, or None if the task was never labelled."""
    if "data" not in task:  # JSON-MIN
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [region for value in lists for region in value if isinstance(region, dict)]
        return regions if regions or task.get("annotation_id") else None
    submitted = [annotation for annotation in task.get("annotations", []) if not annotation.get("was_cancelled")]
    if not submitted:
        return None
    by_id: dict[object, dict[str, Any]] = {}
    latest = max(submitted[::-1], key=lambda annotation: annotation.get("updated_at") or "")
    for position, part in enumerate(latest["result"]):
        if "original_width" in part:  # a separate <Labels> control writes the class as a second part with the same id
            by_id.setdefault(part.get("id", position), {}).update(part | part["value"])
    return list(by_id.values())


def _to_label(region: dict[str, Any], pixels_per_percent: Any) -> Label:
    """Convert one region. A rectangle rotates clockwise about its first corner, not about its centre."""
    names = [name for key, value in region.items() if key.endswith("labels") for name in value]
    name = str(names[0]) if names else ""
    if "points" in region:
        points = np.reshape(parse_numbers(value for point in region["points"] for value in point), (-1, 2))
        return Label(name, polygon_corners((points * pixels_per_percent).ravel().tolist()))
    if "height" not in region:
        return Label(name, [], remark="region that is neither a rectangle nor a polygon")
    x, y, width, height = parse_numbers(region[key] for key in ("x", "y", "width", "height"))
    corners = np.reshape(upright_corners(0, 0, width, height), (4, 2)) * pixels_per_percent
    degrees = parse_numbers([region.get("rotation") or 0])[0]
    placement = affine.shift(*pixels_per_percent * (x, y)) @ affine.turn(degrees)
    return Label(name, affine.move_points(placement, corners).ravel().tolist())
