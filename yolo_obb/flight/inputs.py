"""Reads and checks a flight's input files: gates, length classes, detections.csv, camera.csv and flight.yaml."""

import csv
import datetime
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from yolo_obb import config
from yolo_obb.analytics.gates import Gate
from yolo_obb.analytics.traffic import CountingRules
from yolo_obb.camera.ground import FrameInfo, Pose
from yolo_obb.config import precedence
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.inference.pipeline import class_numbers
from yolo_obb.inference.table import CORNER_COLUMNS
from yolo_obb.reporting.folder import CAMERA_COLUMNS, CAMERA_FILE, FLIGHT_FILE
from yolo_obb.utils import console
from yolo_obb.utils.columns import Columns, DiskColumns, Floats, Ints
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.reading import read_yaml

_LENGTH_CLASSES = {"two-wheeler": 2.8, "car": 5.4, "van": 7.0, "bus or lorry": 30.0}  # the longest, in metres
_MAX_GATES, _MAX_NUMBER = 200, 1e7  # the second is for any pixels, frames or seconds in a table
_RECTANGLE_COLUMNS = ["cx", "cy", "length", "width", "angle_deg"]
_Line, _Metres = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat], Annotated[FiniteFloat, Field(gt=0)]


def read_rules(keys: config.Counting) -> CountingRules:
    lines = _read_mapping(keys.gates or {}, "gates", _Line, "[x1, y1, x2, y2]")
    if len(lines) > _MAX_GATES:
        raise InputError(f"gates={keys.gates}: has {len(lines)} gates; the limit is {_MAX_GATES}")
    gates = [Gate(name, np.array(line[:2]), np.array(line[2:])) for name, line in lines.items()]
    for gate in gates:
        if np.hypot(*(gate.start - gate.end)) < 2:
            raise InputError(f"gates={keys.gates}: the ends of '{gate.name}' are not 2 pixels apart. Give pixels.")
    lengths = _read_mapping(keys.length_classes or _LENGTH_CLASSES, "length_classes", _Metres, "its longest, in metres")
    by_length = dict(sorted(lengths.items(), key=lambda entry: entry[1]))
    start = keys.start or datetime.time()
    start_seconds = 3600 * start.hour + 60 * start.minute + start.second + start.microsecond / 1e6
    return CountingRules(gates, by_length, 60 * keys.interval, start_seconds, has_start=bool(keys.start))


def _read_mapping(given: Path | dict[str, Any], key: str, kind: Any, form: str) -> dict[str, Any]:
    """Check a YAML file or a dict whose values are of `kind`. `key` and `form` are for the message."""
    written = read_yaml(given, as_text=True, unique=True) if isinstance(given, Path) else given
    try:
        return TypeAdapter(dict[str, kind]).validate_python(written)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise InputError(f"{given if isinstance(given, Path) else key}: write '{name}' as `name: {form}`") from None


def with_saved_keys(call: config.Track) -> config.Track:
    """Add the keys in the flight.yaml beside `detections=`, if there is one."""
    path = call.detections.with_name(FLIGHT_FILE) if call.detections else None
    return precedence.for_recount(call, read_yaml(path), path) if path and path.is_file() else call


def read_camera_table(path: Path) -> Iterator[FrameInfo]:
    last = -math.inf
    for line, row in _rows(path):
        frame, seconds, width, height, shot, *values = _numbers(row, CAMERA_COLUMNS[1:], path, line)
        matrix = np.reshape(values, (3, 3))
        if seconds <= last or np.linalg.matrix_rank(matrix) < 3:
            raise InputError(f"{path}:{line}: is not as `track` wrote it. Delete the file to follow the camera anew.")
        last = seconds
        yield FrameInfo(_text(row, "source"), int(frame), seconds, (int(height), int(width)), Pose(matrix, int(shot)))


@dataclass
class _SavedBoxes(Columns):
    class_index: Ints
    score: Floats
    corners: Annotated[Floats, (float, 8)]


class SavedDetections:
    """The boxes of a detections.csv, which any tool may have written. `conf` and `classes` choose among them.

    The rows may come in any order. They wait on disk, and `_runs` has their ranges by source and frame.
    `tracked_files` are the videos that `track` went through, if it wrote the table, and `video_files` are all that the
    table names. `stride` is the `vid_stride` with which it was made.
    """

    def __init__(self, path: Path, conf: float = 0, classes: list[str] | None = None) -> None:
        self.path, self._boxes, self._conf = path, DiskColumns(_SavedBoxes), conf
        self._runs: dict[str, dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        numbers: dict[str, int] = {}
        for (source, frame), run in groupby(_read_boxes(path), key=lambda row: row[:2]):
            rows = [(numbers.setdefault(name, len(numbers)), score, corners) for _, _, name, score, corners in run]
            self._runs[source].setdefault(frame, []).append((self._boxes.count, self._boxes.count + len(rows)))
            self._boxes.append(_SavedBoxes(*map(np.array, zip(*rows, strict=True))))
        self.names, self._names_in_table, self._counts_by_file = list(numbers) or ["vehicle"], dict[str, str](), False
        self._classes, camera = self._select(classes or self.names), path.with_name(CAMERA_FILE)
        frames = read_camera_table(camera) if camera.is_file() else []
        self.tracked_files = list(dict.fromkeys(frame.source for frame in frames))
        self.video_files = [Path(name) for name in self.tracked_files or self._runs if name] or None
        with_rows = {frame for runs in self._runs.values() for frame in runs}
        self.stride = math.gcd(*with_rows) if len(with_rows) > 3 else 1

    def _select(self, classes: list[str]) -> Array:
        """Return the numbers of these classes. A table has only those that were seen, and in no fixed order."""
        numbers = list[int]()
        for name in classes:
            if name.isdecimal() and name not in self.names and len(self.names) > 1:
                raise InputError(
                    f"classes={name}: give names, since {self.path} does not say how its classes are numbered"
                )
            try:
                numbers += class_numbers([name], self.names).tolist()
            except InputError:
                console.warn(f"classes={name}: {self.path} has no such box. Its classes are: {', '.join(self.names)}")
        return np.array(numbers, int)

    def bind(self, sources: Sequence[str], is_one_clip: bool) -> None:
        """Find each source's rows by its path or its file name. One clip takes all the rows of a table of one source.

        `predict` counts each file's frames from 0, where `track` counts on through a joined flight.
        """
        by_base = {base: list(names) for base, names in groupby(sorted(self._runs, key=base_name), base_name)}
        for source in sources:
            alike = [source] if source in self._runs else by_base.get(base_name(source), [])
            if len(alike) > 1:
                both = " and for ".join(alike[:2])
                raise InputError(f"{self.path}: has rows for {both}. Give source= as it is there.")
            if alike:
                self._names_in_table[source] = alike[0]
        self._counts_by_file = bool(self._names_in_table) and not self.tracked_files
        if self._runs and not self._names_in_table:
            first = next(iter(self._runs))
            if not is_one_clip or len(self._runs) > 1:
                raise InputError(f"{self.path}: has no rows for {sources[0]}. Its `source` column has {first}.")
            self._names_in_table = dict.fromkeys(sources, first)

    def boxes(self, source: str, frame: int, first_frame: int = 0) -> Boxes:
        """Return a frame's boxes. `first_frame` is where the source begins in a joined flight."""
        by_frame = self._runs[self._names_in_table[source]] if source in self._names_in_table else {}
        runs = by_frame.get(frame - first_frame * self._counts_by_file, [(0, 0)])
        saved = _SavedBoxes.concatenate([self._boxes.read(*run) for run in runs])
        saved = saved[(saved.score >= self._conf) & np.isin(saved.class_index, self._classes)]
        return Boxes.of(saved.corners, saved.class_index, saved.score)


def _read_boxes(path: Path) -> Iterator[tuple[str, int, str, float, Any]]:
    """Yield each row's source, frame, class, score and the eight numbers of its corners."""
    for line, row in _rows(path):
        shape = CORNER_COLUMNS if CORNER_COLUMNS[0] in row or "cx" not in row else _RECTANGLE_COLUMNS
        row.setdefault("score", "1")
        frame, score, *values = _numbers(row, ["frame", "score", *shape], path, line)
        if frame < 0 or frame % 1 or not 0 <= score <= 1:
            raise InputError(f"{path}:{line}: `frame` must be a whole number from 0, and `score` from 0 to 1")
        corners = values if len(values) == 8 else to_corners(values).ravel()
        yield _text(row, "source"), int(frame), _text(row, "class") or "vehicle", score, corners


def base_name(path: str) -> str:
    """Return the file name of a path that any system may have written."""
    return path.replace("\\", "/").rpartition("/")[2]


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            first = file.readline()  # spreadsheets in many countries save with semicolons
            table = csv.reader(chain([first], file), delimiter=max(",;\t", key=first.count), skipinitialspace=True)
            rows = (cells for cells in table if any(map(str.strip, cells)))
            header = [name.strip().lower() for name in next(rows, [])]
            if "frame" not in header or len(set(filter(None, header))) < len(list(filter(None, header))):
                raise InputError(f"{path}: its first line must name each column once, with `frame` among them")
            for cells in rows:
                if len(cells) != len(header) and (any(cells[len(header) :]) or len(cells) < sum(map(bool, header))):
                    raise InputError(f"{path}:{table.line_num}: has {len(cells)} cells, for {len(header)} columns")
                yield table.line_num, dict(zip(header, cells, strict=False))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error
    except csv.Error as error:
        raise InputError(f"{path}:{table.line_num}: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _numbers(row: dict[str, str], columns: list[str], path: Path, line: int) -> list[float]:
    values = []
    for name in columns:
        try:
            values.append(value := float(row[name]))
        except KeyError:
            raise InputError(f"{path}: has no column `{name}`") from None
        except ValueError:
            value = math.nan
        if not -_MAX_NUMBER < value < _MAX_NUMBER:
            raise InputError(f"{path}:{line}: `{name}` is '{row[name]:.40}', which is not a usable number")
    return values


def _text(row: dict[str, str], column: str) -> str:
    """Return a cell without the apostrophe that keeps a spreadsheet from running it as a formula."""
    text = row.get(column, "").strip()
    return text[1:] if text.startswith(("'-", "'=", "'+", "'@")) else text
