"""Label Studio's JSON and JSON-MIN exports. Positions are percentages of the image's width and height."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np

from yolo_obb.datasets.formats.base import Label, fitted, numbers, outlined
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
        labels = []
        for region in content:
            stated = numbers([region.get("original_height") or height, region.get("original_width") or width])
            labels += fitted([_label(region, np.array(stated[::-1]) / 100)], stated, height, width)
        # The stated size serves to catch an image of another shape; percentages need no mending.
        return [label._replace(remark="") if label.corners else label for label in labels]


def _image_name(data: dict[str, Any]) -> str:
    # Local storage gives /data/local-files/?d=folder/name.jpg; a signed address has a query after the name.
    texts = {key: value.rpartition("?d=")[2].partition("?")[0] for key, value in data.items() if isinstance(value, str)}
    return unquote(next((text for text in texts.values() if suffix(text) in IMAGE_SUFFIXES), None) or texts["image"])


def _regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The shapes of the latest annotation that was submitted, each with its class under one key or another."""
    if "data" not in task:  # JSON-MIN
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [region for value in lists for region in value if isinstance(region, dict)]
        return regions if regions or task.get("annotation_id") else None
    submitted = [annotation for annotation in task.get("annotations", []) if not annotation.get("was_cancelled")]
    if not submitted:
        return None
    by_id: dict[object, dict[str, Any]] = {}
    for position, part in enumerate(max(submitted[::-1], key=lambda one: one.get("updated_at") or "")["result"]):
        if "original_width" in part:  # a separate <Labels> control writes the class as a second part with the same id
            by_id.setdefault(part.get("id", position), {}).update(part | part["value"])
    return list(by_id.values())


def _label(region: dict[str, Any], pixels_a_percent: Any) -> Label:
    names = [name for key, value in region.items() if key.endswith("labels") for name in value]
    name = str(names[0]) if names else ""
    if "points" in region:
        points = np.reshape(numbers(value for point in region["points"] for value in point), (-1, 2))
        return Label(name, outlined((points * pixels_a_percent).ravel().tolist()))
    if "height" not in region:
        return Label(name, [], remark="region that is neither a rectangle nor a polygon")
    corner, (across, down) = (
        np.reshape(numbers(region[key] for key in ("x", "y", "width", "height")), (2, 2)) * pixels_a_percent
    )
    # It turns clockwise about its first corner, not its centre.
    placement = affine.shift(*corner) @ affine.turn(numbers([region.get("rotation") or 0])[0])
    return Label(
        name, affine.move_points(placement, np.reshape(upright_corners(0, 0, across, down), (4, 2))).ravel().tolist()
    )
