"""The files that `predict` writes, a frame at a time."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from yolo_obb import config
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import upright_hulls
from yolo_obb.inference import geojson
from yolo_obb.inference.results import Result
from yolo_obb.inference.submission import Submission
from yolo_obb.inference.table import COLUMNS, DetectionTable, header_line
from yolo_obb.media.drawing import cut_out
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.media.listing import suffix
from yolo_obb.media.video import VideoWriter
from yolo_obb.utils import distributed, files


class Outputs:
    """A context manager: however the run ends, the table and the video are closed and usable."""

    def __init__(
        self, folder: Path, settings: config.SourceRun, names: list[str], iou: float | None = None, rank: int = 0
    ) -> None:
        """With the NMS threshold `iou`, DOTA's submission files are written too. A `rank` has tables of its own."""
        self.folder, self.settings = folder, settings
        self._crop_folders = [files.file_name(name) for name in names]
        self._tables = _tables_of(folder, rank)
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
                closers.callback(geojson.write_collection, self._tables / "detections.geojson", self._features)

    def write(self, result: Result, shown: Result | None = None, name: str = "") -> None:
        """`shown` is what the picture shows, if not the result itself; `name` replaces the frame's output name."""
        frame, boxes, settings = result.input, result.detections, self.settings
        self._table.add_frame(result.path, result.frame, result.time_s, boxes)
        frame = replace(frame, output_name=name or frame.output_name)
        stem = f"{frame.output_name}_{frame.index}" if frame.timing else frame.output_name
        if frame.raster:
            self._features = self._features or []
            self._features += geojson.features(result, frame.raster)
        if settings.save_txt:
            write_labels(self.folder / "labels" / f"{stem}.txt", boxes, *result.orig_shape, settings.save_conf)
        if self._submission:
            self._submission.add(Path(stem).name, boxes, *result.orig_shape)
        if settings.save_crop:
            for number, (corners, index) in enumerate(zip(boxes.corners, boxes.classes, strict=True)):
                write_image(
                    self.folder / "crops" / self._crop_folders[index] / f"{stem}_{number}.jpg", _crop(frame, corners)
                )
        if settings.save:
            shown = result if shown is None else shown
            self._save(frame, shown.plot(line_width=settings.line_width, labels=settings.show_labels))

    def _save(self, frame: Frame, drawn: Array) -> None:
        if frame.timing is None:
            write_image(
                self.folder / (frame.output_name + (".png" if suffix(frame.source) == ".png" else ".jpg")), drawn
            )
            return
        if self._video is None or self._video_name != frame.output_name:
            self._close_video()
            self._video = VideoWriter(
                self.folder / f"{frame.output_name}.mp4", len(drawn), drawn.shape[1], frame.timing
            )
            self._video_name = frame.output_name
        self._video.write(drawn, frame.timing)

    def _close_video(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()


def _tables_of(folder: Path, rank: int) -> Path:
    return folder / f"tables.rank{rank}" if rank else folder


def join_tables(folder: Path) -> None:
    """Rank 0 adds the other ranks' rows to its own. They travel by message, since machines may share no disk."""
    own = _tables_of(folder, distributed.rank())
    paths = own / "detections.csv", own / "detections.geojson"
    tables, collections = zip(
        *distributed.all_gather([path.read_bytes() if path.exists() else b"" for path in paths]), strict=True
    )

    def write() -> None:
        files.write(paths[0], header_line(COLUMNS) + b"".join(one.partition(b"\n")[2] for one in tables))
        if any(collections):
            lines = [line.rstrip(",") for one in collections for line in one.decode().splitlines()[1:-1] if line]
            geojson.write_collection(paths[1], lines)

    distributed.on_rank_zero(write)
    if distributed.rank() and own.exists():
        shutil.rmtree(own)


def _crop(frame: Frame, corners: Array) -> Array:
    if not frame.raster:
        return cut_out(frame.image, corners)
    hull = (upright_hulls(corners[None])[0] + (-1, -1, 2, 2)).astype(int).clip(0, frame.shape[::-1] * 2)
    left, top, right, bottom = hull.tolist()
    pixels = (
        frame.window((left, top, right, bottom), bottom - top, right - left) if (hull[2:] > hull[:2]).all() else None
    )
    return cut_out(frame.image[:1, :1] * 0 if pixels is None else pixels, corners - (left, top))
