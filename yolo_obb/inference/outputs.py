"""The files that `predict` writes, a frame at a time."""

import csv
from pathlib import Path
from typing import Self

import numpy as np

from yolo_obb import config
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.files import file_name, table_text
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.inference.results import Result
from yolo_obb.inference.submission import Submission
from yolo_obb.media.drawing import cut_out
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.media.listing import suffix
from yolo_obb.media.video import VideoWriter
from yolo_obb.structures import Array

COLUMNS = [
    *("source", "frame", "time_s", "class", "score", "cx", "cy", "length", "width", "angle_deg"),
    *(f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"),
]


class Outputs:
    """A context manager: however the run ends, the table and the video are closed and usable."""

    def __init__(self, folder: Path, settings: config.Predict, names: list[str], iou: float) -> None:
        self.folder, self.settings = folder, settings
        self._names = [table_text(name) for name in names]
        self._crop_folders = [file_name(name) for name in names]
        self._file = (folder / "detections.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace")
        self._table = csv.writer(self._file)
        self._table.writerow(COLUMNS)
        self._video: VideoWriter | None = None
        self._video_name = ""
        self._submission = Submission(names, iou) if settings.save_dota else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._file:
            self._close_video()
        if self._submission:
            self._submission.write(self.folder / "dota")

    def write(self, result: Result) -> None:
        frame, boxes, settings = result.input, result.detections, self.settings
        self._add_rows(result)
        stem = f"{frame.output_name}_{frame.index}" if frame.timing else frame.output_name
        if settings.save_txt:
            write_labels(self.folder / "labels" / f"{stem}.txt", boxes, *result.orig_shape, settings.save_conf)
        if self._submission:
            self._submission.add(Path(stem).name, boxes, *result.orig_shape)
        if settings.save_crop:
            for number, (corners, index) in enumerate(zip(boxes.corners, boxes.classes, strict=True)):
                path = self.folder / "crops" / self._crop_folders[index] / f"{stem}_{number}.jpg"
                write_image(path, cut_out(frame.image, corners))
        if settings.save:
            self._save(frame, result.plot(line_width=settings.line_width, labels=settings.show_labels))

    def _add_rows(self, result: Result) -> None:
        boxes = result.detections
        start = table_text(result.path), result.frame, "" if result.time_s is None else round(result.time_s, 6)
        geometry = np.hstack([to_rectangles(boxes.corners), boxes.corners.reshape(-1, 8)]).round(2)
        geometry[geometry[:, 4] == 90, 4] = -90  # rounding must not leave the range
        rows = zip(boxes.classes.tolist(), boxes.scores.round(5).tolist(), geometry.tolist(), strict=True)
        self._table.writerows((*start, self._names[index], score, *values) for index, score, values in rows)

    def _save(self, frame: Frame, drawn: Array) -> None:
        if frame.timing is None:
            write_image(
                self.folder / (frame.output_name + (".png" if suffix(frame.source) == ".png" else ".jpg")), drawn
            )
            return
        if self._video is None or self._video_name != frame.output_name:
            self._close_video()
            path = self.folder / f"{frame.output_name}.mp4"
            self._video, self._video_name = (
                VideoWriter(path, len(drawn), drawn.shape[1], frame.timing),
                frame.output_name,
            )
        self._video.write(drawn, frame.timing)

    def _close_video(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()
