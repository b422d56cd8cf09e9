"""Reads the tables of an earlier run: detections.csv, which any tool may have written, and camera.csv."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from yolo_obb import config
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.inference.pipeline import class_numbers
from yolo_obb.inference.table import CORNER_COLUMNS, csv_cell
from yolo_obb.tracking.camera import Pose
from yolo_obb.tracking.ledger import Moment
from yolo_obb.tracking.spool import Spool
from yolo_obb.utils.errors import InputError

CAMERA_FILE = "camera.csv"
CAMERA_COLUMNS = ["source", "frame", "time_s", "width", "height", "shot", *(f"h{i}{j}" for i in "123" for j in "123")]
_RECTANGLE_COLUMNS = ["cx", "cy", "length", "width", "angle_deg"]
_BOX = np.dtype([("class", np.int64), ("score", np.float64), ("corners", np.float64, (4, 2))])
_FURTHEST = 1e7  # pixels, frames or seconds


def camera_line(moment: Moment) -> bytes:
    numbers = moment.frame, round(moment.seconds, 6), *moment.shape[::-1], moment.pose.shot
    cells = [csv_cell(moment.source), *map(str, numbers), *(f"{value:.10g}" for value in moment.pose.to_ground.flat)]
    return f"{','.join(cells)}\r\n".encode(errors="backslashreplace")


def read_moments(path: Path) -> Iterator[Moment]:
    last = -math.inf
    for line, row in _rows(path):
        frame, seconds, width, height, shot, *values = _numbers(row, CAMERA_COLUMNS[1:], path, line)
        matrix = np.reshape(values, (3, 3))
        if seconds <= last or np.linalg.matrix_rank(matrix) < 3:
            raise InputError(f"{path}:{line}: is not as `track` wrote it. Delete the file to follow the camera anew.")
        last = seconds
        yield Moment(_text(row, "source"), int(frame), seconds, (int(height), int(width)), Pose(matrix, int(shot)))


class SavedDetections:
    """The rows may come in any order. They wait on disk, indexed by source and frame."""

    def __init__(self, path: Path, settings: config.Track) -> None:
        self.path, self._spool, self._conf = path, Spool(_BOX), settings.conf
        self._runs: dict[str, dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        classes: dict[str, int] = {}
        pending: list[tuple] = []
        last = "", -1
        for line, row in _rows(path):
            shape = CORNER_COLUMNS if CORNER_COLUMNS[0] in row or "cx" not in row else _RECTANGLE_COLUMNS
            frame, score, *values = _numbers({"score": "1"} | row, ["frame", "score", *shape], path, line)
            if frame < 0 or frame % 1 or not 0 <= score <= 1:
                raise InputError(f"{path}:{line}: `frame` must be a whole number from 0, and `score` from 0 to 1")
            if (key := (_text(row, "source"), int(frame))) != last:
                self._store(*last, pending)
                last, pending = key, []
            corners = (values[:2], values[2:4], values[4:6], values[6:]) if len(values) == 8 else to_corners(values)[0]
            pending.append((classes.setdefault(_text(row, "class") or "vehicle", len(classes)), score, corners))
        self._store(*last, pending)
        self.names, self._names_in_table = list(classes) or ["vehicle"], dict[str, str]()
        self._classes = class_numbers(settings.classes or self.names, self.names)
        camera = path.with_name(CAMERA_FILE)
        # The files that `track` went through, if it wrote the table.
        self.followed = list(dict.fromkeys(one.source for one in read_moments(camera))) if camera.is_file() else []
        self._counts_by_file = False

    @property
    def stride(self) -> int:
        """The `vid_stride` with which the table was made."""
        frames = {frame for runs in self._runs.values() for frame in runs}
        return math.gcd(*frames) if len(frames) > 3 else 1

    def video_files(self) -> list[Path] | None:
        return [Path(name) for name in self.followed or self._runs if name] or None

    def bind(self, sources: Sequence[str], is_one_clip: bool) -> None:
        """Find each source's rows: by its path or its name; or for one clip, all those of a table of one."""
        by_base = defaultdict(list)
        for name in self._runs:
            by_base[base_name(name)].append(name)
        for source in sources:
            alike = [source] if source in self._runs else by_base[base_name(source)]
            if len(alike) > 1:
                raise InputError(
                    f"{self.path}: has rows for {' and for '.join(alike[:2])}. Give source= as it is there."
                )
            if alike:
                self._names_in_table[source] = alike[0]
        # `predict` counts each file's frames from 0, where `track` counts through a joined flight.
        self._counts_by_file = bool(self._names_in_table) and not self.followed
        if self._runs and not self._names_in_table:
            if not is_one_clip or len(self._runs) > 1:
                raise InputError(
                    f"{self.path}: has no rows for {sources[0]}. Its `source` column has {next(iter(self._runs))}."
                )
            self._names_in_table = dict.fromkeys(sources, next(iter(self._runs)))

    def boxes(self, source: str, frame: int, first_frame: int = 0) -> Boxes:
        """`first_frame` is where the source begins in a joined flight."""
        by_frame = self._runs[self._names_in_table[source]] if source in self._names_in_table else {}
        runs = by_frame.get(frame - first_frame * self._counts_by_file, [])
        records = np.concatenate([np.zeros(0, _BOX), *(self._spool.read(*run) for run in runs)])
        records = records[(records["score"] >= self._conf) & np.isin(records["class"], self._classes)]
        return Boxes.of(records["corners"], records["class"], records["score"])

    def close(self) -> None:
        self._spool.close()

    def _store(self, source: str, frame: int, records: list[tuple]) -> None:
        if records:
            self._runs[source].setdefault(frame, []).append((self._spool.count, self._spool.count + len(records)))
            self._spool.append(np.array(records, _BOX))


def base_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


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
                if any(cells[len(header) :]) or len(cells) < len(header) - header.count(""):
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
        if not abs(value) < _FURTHEST:
            raise InputError(f"{path}:{line}: `{name}` is '{row[name]:.40}', which is not a usable number")
    return values


def _text(row: dict[str, str], column: str) -> str:
    """Without the mark that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[-=+@])", "", row.get(column, "").strip())
