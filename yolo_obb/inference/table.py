"""The rows of detections.csv, which tracks.csv extends."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.utils.files import table_text

CORNER_COLUMNS = [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]
COLUMNS = ["source", "frame", "time_s", "class", "score", "cx", "cy", "length", "width", "angle_deg", *CORNER_COLUMNS]


def box_columns(corners: Array) -> list[Array]:
    """Return the columns from `cx` to `y4` for (N, 4, 2) corners, rounded to two decimals."""
    geometry = np.hstack([to_rectangles(corners), corners.reshape(-1, 8)]).round(2)
    geometry[geometry[:, 4] == 90, 4] = -90  # rounding must not leave the range
    return list(geometry.T)


def csv_cell(text: str) -> str:
    """Quote `text` as one CSV cell."""
    line = io.StringIO()
    csv.writer(line).writerow([table_text(text), ""])
    return line.getvalue().removesuffix(",\r\n")


def header_line(names: Sequence[str]) -> bytes:
    return f"{','.join(names)}\r\n".encode()


def csv_lines(columns: Sequence[Array]) -> bytes:
    """Format columns as CSV rows. Text must already be quoted by `csv_cell`. NaN becomes an empty cell."""
    cells, formats = np.empty((len(columns[0]), len(columns)), object), []
    for number, column in enumerate(columns):
        cells[:, number] = column
        has_gaps = column.dtype == float and np.isnan(column).any()
        if has_gaps:
            cells[np.isnan(column), number] = ""
        formats.append("%.12g" if column.dtype == float and not has_gaps else "%s")
    return (f"{','.join(formats)}\r\n" * len(cells) % tuple(cells.ravel())).encode(errors="backslashreplace")


class GrowingTable:
    """A CSV file that holds only whole rows after every `add`, even if the process is then killed."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._file = path, path.open("wb", buffering=0)
        self.add(header_line(header))

    def add(self, lines: bytes) -> None:
        length = self._file.tell()
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except OSError as error:  # a full disk takes part of a row
            self._file.truncate(length)
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    def close(self) -> None:
        self._file.close()


class DetectionTable(GrowingTable):
    """Writes detections.csv, a frame at a time."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        super().__init__(folder / "detections.csv", COLUMNS)
        self._names = np.array([csv_cell(name) for name in names], object)

    def add_frame(self, source: str, frame: int, seconds: float | None, boxes: Boxes) -> None:
        time = "" if seconds is None else round(seconds, 6)
        start = np.full(len(boxes), f"{csv_cell(source)},{frame},{time}", object)
        self.add(csv_lines([start, self._names[boxes.classes], boxes.scores.round(5), *box_columns(boxes.corners)]))
