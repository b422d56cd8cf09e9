"""Writes the tables of a `track` folder, and the files from which its flight can be loaded again."""

import csv
import io
from pathlib import Path

from yolo_obb import config
from yolo_obb.analytics.gates import Gate
from yolo_obb.analytics.tables import Table, track_columns, track_header
from yolo_obb.analytics.traffic import Traffic
from yolo_obb.camera.ground import FrameInfo
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.table import GrowingTable, csv_cell, csv_lines, header_line
from yolo_obb.media.images import write_image
from yolo_obb.reporting.overlay import draw_grid
from yolo_obb.tracking.paths import Paths
from yolo_obb.utils import files
from yolo_obb.utils.errors import InputError

CAMERA_FILE, BACKGROUND_FILE, FLIGHT_FILE = "camera.csv", "background.jpg", "flight.yaml"
CAMERA_COLUMNS = ["source", "frame", "time_s", "width", "height", "shot", *(f"h{i}{j}" for i in "123" for j in "123")]


class FlightWriter(GrowingTable):
    """Writes flight.yaml, the first frame's pictures and camera.csv as the frames come, so that a kill loses none."""

    def __init__(self, folder: Path, settings: config.Track, gates: list[Gate]) -> None:
        if (table := settings.detections) and table.resolve().parent == folder.resolve():
            raise InputError(f"{table}: lies in the result folder, and would be overwritten. Choose another name=.")
        files.write_yaml(folder / FLIGHT_FILE, settings.model_dump(mode="json", include=config.FLIGHT_KEYS))
        super().__init__(folder / CAMERA_FILE, CAMERA_COLUMNS)
        self._folder, self._gates, self._has_background = folder, gates, False

    def add_frame(self, frame: FrameInfo, background: Array | None) -> None:
        """Add a frame's row. `background` is the first frame's pixels, once they are known."""
        if background is not None and not self._has_background:
            self._has_background = True
            write_image(self._folder / BACKGROUND_FILE, background)
            write_image(self._folder / "first_frame.jpg", draw_grid(background, self._gates))
        numbers = frame.number, round(frame.seconds, 6), *frame.shape[::-1], frame.pose.shot
        cells = csv_cell(frame.source), *map(str, numbers), *(f"{value:.10g}" for value in frame.pose.to_reference.flat)
        self.add(f"{','.join(cells)}\r\n".encode(errors="backslashreplace"))


def write_tracks(path: Path, traffic: Traffic, paths: Paths) -> None:
    """Write tracks.csv, a chunk at a time."""
    source_cells, class_cells = list(map(csv_cell, paths.sources)), list(map(csv_cell, traffic.names))
    with files.replacing(path) as file:
        file.write(header_line(track_header(traffic)))
        for chunk in filter(None, paths.chunks(traffic.vehicles)):
            file.write(csv_lines(track_columns(traffic, chunk, source_cells, class_cells)))


def write_table(path: Path, table: Table) -> None:
    text = io.StringIO()
    rows = ([files.table_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in table)
    csv.writer(text).writerows([table.columns, *rows])
    files.write(path, text.getvalue())
