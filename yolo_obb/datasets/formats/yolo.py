"""YOLO-OBB text: `class x1 y1 ... x4 y4` as fractions of the image's size. Predictions end with a score."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from yolo_obb.datasets.findings import LabelError, format_location
from yolo_obb.datasets.formats.base import Label, parse_numbers
from yolo_obb.datasets.formats.per_image import PerImageReader, read_rows
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import upright_corners
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_text

_MAX_NORMALISED = 2.0  # in image sizes; a centre further out than this must be in pixels


class YoloReader(PerImageReader):
    """Also reads upright `class cx cy w h` rows, and files whose corners are all in pixels."""

    suffix = ".txt"

    def read(self, index: int, height: int, width: int) -> list[Label]:
        labels = []
        for line, fields in read_rows(self.paths[index]):
            values = parse_numbers(fields, line)
            if len(values) == 5:
                x, y, half_width, half_height = values[1], values[2], values[3] / 2, values[4] / 2
                corners = upright_corners(x - half_width, y - half_height, x + half_width, y + half_height)
                labels.append(Label(_parse_class(values[0], line), corners, line=line, upright=True))
            elif len(values) in (9, 10):
                labels.append(Label(_parse_class(values[0], line), values[1:9], False, line))
            else:
                raise LabelError(f"has {len(values)} columns; a row is `class x1 y1 x2 y2 x3 y3 x4 y4`", line)
        in_pixels = [_is_in_pixels(label.corners) for label in labels]
        if not any(in_pixels):
            for label in labels:
                x1, y1, x2, y2, x3, y3, x4, y4 = label.corners
                label.corners[::2] = x1 * width, x2 * width, x3 * width, x4 * width
                label.corners[1::2] = y1 * height, y2 * height, y3 * height, y4 * height
            return labels
        for label, is_in_pixels in zip(labels, in_pixels, strict=True):
            if is_in_pixels and not all(in_pixels):
                raise LabelError("is in pixels, but other rows are in shares of the image's size", label.line)
            if label.upright:  # it could as well be left, top, right, bottom
                raise LabelError("has five columns in pixels, which can be read in several ways", label.line)
        return [label._replace(remark="pixel coordinates read as pixels") for label in labels]


def _parse_class(value: float, line: int) -> int:
    if value < 0 or not value.is_integer():
        raise LabelError(f"the first column must be a class number, not {value:g}", line)
    return int(value)


def _is_in_pixels(corners: list[float]) -> bool:
    return max(corners) > _MAX_NORMALISED and max(sum(corners[::2]), sum(corners[1::2])) / 4 > _MAX_NORMALISED


def read_predictions(paths: Sequence[str | None], class_count: int) -> tuple[Boxes, Array]:
    """Read saved detections, in fractions of the image. Return them and each file's count. A path may be None."""
    tables = [_prediction_table(path, class_count) if path else np.zeros((0, 10)) for path in paths]
    table = np.vstack(tables)
    return Boxes.of(table[:, 1:9], table[:, 0], table[:, 9]), np.array(list(map(len, tables)))


def _prediction_table(path: str, class_count: int) -> Array:
    """Read one file as an (N, 10) table. NumPy is fast on a clean file; any other is read row by row."""
    if lines := read_text(path).strip().splitlines():
        with suppress(ValueError):
            table = np.loadtxt(lines, ndmin=2, comments=None)
            is_clean = table.shape[1] == 10 and np.isfinite(table).all() and table[:, 1:9].max() <= _MAX_NORMALISED
            if is_clean and set(table[:, 0].tolist()) <= set(range(class_count)):
                return table
    return _prediction_rows(path, class_count)


def _prediction_rows(path: str, class_count: int) -> Array:
    """Read one file row by row. A bad row would make the score wrong, so it is an error and is not skipped."""
    table = []
    try:
        for line, fields in read_rows(path):
            values = parse_numbers(fields, line)
            if len(values) != 10:
                raise LabelError(f"has {len(values)} columns, not 10: save predictions with save_conf=True", line)
            if _parse_class(values[0], line) >= class_count:
                raise LabelError(f"has class {values[0]:g}, but the dataset's go up to {class_count - 1}", line)
            if _is_in_pixels(values[1:9]):
                raise LabelError("is in pixels; divide x by the image's width and y by its height", line)
            table.append(values)
    except LabelError as error:
        raise InputError(f"{format_location(path, error.line)}: {error.cause}") from None
    return np.array(table).reshape(-1, 10)


def write_labels(path: Path, boxes: Boxes, height: int, width: int, scores: bool = False) -> None:
    """Write one image's boxes. Corners outside the image are not clipped, since that would bend the box."""
    columns = [boxes.classes[:, None], (boxes.corners / (width, height)).reshape(-1, 8)]
    table = np.hstack([*columns, boxes.scores[:, None]] if scores else columns)
    row = "%d" + " %.8g" * (table.shape[1] - 1) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(row * len(table) % tuple(table.ravel().tolist()))
