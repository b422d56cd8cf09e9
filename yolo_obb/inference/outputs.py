"""The files that `predict` writes, a frame at a time."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from yolo_obb import config
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import to_corners, to_rectangles, upright_hulls
from yolo_obb.inference.results import Result
from yolo_obb.inference.submission import Submission
from yolo_obb.inference.table import COLUMNS, DetectionTable, header_line
from yolo_obb.media.drawing import cut_out
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.media.listing import suffix
from yolo_obb.media.rasters import Raster, metres_apart
from yolo_obb.media.video import VideoWriter
from yolo_obb.utils import distributed, files


class Outputs:
    """Writes the files of `predict`. As a context manager, it leaves the table and video usable however a run ends."""

    def __init__(
        self, folder: Path, settings: config.SourceRun, names: list[str], iou: float | None = None, rank: int = 0
    ) -> None:
        """With the NMS threshold `iou`, DOTA's submission files are written too. Each `rank` writes its own tables."""
        self.folder, self.settings = folder, settings
        self._crop_folders = [files.file_name(name) for name in names]
        self._tables = _table_folder(folder, rank)
        self._table = DetectionTable(self._tables, names)
        self._video: VideoWriter | None = None
        self._video_name = ""
        self._submission = None if iou is None else Submission(names, iou)
        self._features: list[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with ExitStack() as closers:
            closers.callback(self._table.close)
            closers.callback(self._close_video)
            if self._submission:
                closers.callback(self._submission.write, self.folder / "dota")
            if self._features is not None:
                closers.callback(_write_geojson, self._tables / "detections.geojson", self._features)

    def write(self, result: Result, shown: Result | None = None, name: str = "") -> None:
        """Write one frame. `shown` replaces the result in the picture, and `name` replaces the frame's output name."""
        frame, boxes, settings = result.input, result.detections, self.settings
        self._table.add_frame(result.path, result.frame, result.time_s, boxes)
        frame = replace(frame, output_name=name or frame.output_name)
        stem = f"{frame.output_name}_{frame.index}" if frame.timing else frame.output_name
        if frame.raster:
            self._features = self._features or []
            self._features += _geojson_features(result, frame.raster)
        if settings.save_txt:
            write_labels(self.folder / "labels" / f"{stem}.txt", boxes, *result.orig_shape, settings.save_conf)
        if self._submission:
            self._submission.add(Path(stem).name, boxes, *result.orig_shape)
        if settings.save_crop:
            for number, (corners, index) in enumerate(zip(boxes.corners, boxes.classes, strict=True)):
                class_folder = self.folder / "crops" / self._crop_folders[index]
                write_image(class_folder / f"{stem}_{number}.jpg", _crop(frame, corners))
        if settings.save:
            shown = result if shown is None else shown
            self._save_picture(frame, shown.plot(line_width=settings.line_width, labels=settings.show_labels))

    def _save_picture(self, frame: Frame, drawn: Array) -> None:
        if frame.timing is None:
            ending = ".png" if suffix(frame.source) == ".png" else ".jpg"
            write_image(self.folder / (frame.output_name + ending), drawn)
            return
        if self._video is None or self._video_name != frame.output_name:
            self._close_video()
            height, width = drawn.shape[:2]
            self._video = VideoWriter(self.folder / f"{frame.output_name}.mp4", height, width, frame.timing)
            self._video_name = frame.output_name
        self._video.write(drawn, frame.timing)

    def _close_video(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()


def _table_folder(folder: Path, rank: int) -> Path:
    return folder / f"tables.rank{rank}" if rank else folder


def join_tables(folder: Path) -> None:
    """Add the other ranks' rows to rank 0's tables. They are sent as messages, since machines may share no disk."""
    rank_folder = _table_folder(folder, distributed.rank())
    paths = rank_folder / "detections.csv", rank_folder / "detections.geojson"
    contents = [path.read_bytes() if path.exists() else b"" for path in paths]
    tables, collections = zip(*distributed.all_gather(contents), strict=True)

    def write() -> None:
        files.write(paths[0], header_line(COLUMNS) + b"".join(content.partition(b"\n")[2] for content in tables))
        if any(collections):
            lines = [line for content in collections for line in content.decode().splitlines()[1:-1] if line]
            _write_geojson(paths[1], [line.rstrip(",") for line in lines])

    distributed.on_rank_zero(write)
    if distributed.rank() and rank_folder.exists():
        shutil.rmtree(rank_folder)


def _crop(frame: Frame, corners: Array) -> Array:
    """Cut out one box. A raster is read again at full resolution, since the frame holds only its overview."""
    if not frame.raster:
        return cut_out(frame.image, corners)
    hull = (upright_hulls(corners[None])[0] + (-1, -1, 2, 2)).astype(int).clip(0, frame.shape[::-1] * 2)
    left, top, right, bottom = hull.tolist()
    has_area = right > left and bottom > top
    pixels = frame.window((left, top, right, bottom), bottom - top, right - left) if has_area else None
    return cut_out(np.zeros((1, 1, 3), np.uint8) if pixels is None else pixels, corners - (left, top))


def _geojson_features(result: Result, raster: Raster) -> list[str]:
    """Return a GeoJSON feature for each detection. RFC 7946 asks for closed, anticlockwise rings in WGS84."""
    boxes = result.detections
    rings = raster.to_degrees(to_corners(to_rectangles(boxes.corners)))
    sides = np.sort(metres_apart(rings[:, :2], rings[:, 1:3]), axis=1)
    (east, north), (next_east, next_north) = (rings[:, 1] - rings[:, 0]).T, (rings[:, 2] - rings[:, 1]).T
    is_clockwise = east * next_north < north * next_east
    rings[is_clockwise] = rings[is_clockwise, ::-1]
    columns = rings[:, [0, 1, 2, 3, 0]].round(8), boxes.classes, boxes.scores.round(5), sides.round(2)
    lines = []
    for ring, index, score, (width, length) in zip(*(column.tolist() for column in columns), strict=True):
        sizes = {"length_m": length, "width_m": width}
        properties = {"source": result.path, "class": result.names[index], "score": score, **sizes}
        geometry = {"type": "Polygon", "coordinates": [ring]}
        lines.append(json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}))
    return lines


def _write_geojson(path: Path, features: list[str]) -> None:
    files.write(path, '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n")
