"""What `predict` and `track` share: the checks before a run, the window, the progress bar and the summary."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import cv2

from yolo_obb import config
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.inference.results import Result
from yolo_obb.media.sources import Sources
from yolo_obb.utils import console, distributed, files
from yolo_obb.utils.errors import InputError


class SourceRun(ABC):
    """A run over a source. The call is checked at once, and the work is done as `results()` is read."""

    pipeline: Pipeline | None = None

    def __init__(self, mode: str, settings: config.SourceRun, sources: Sources, writes: bool) -> None:
        self._mode, self.settings, self.sources, self.writes = mode, settings, sources, writes
        self.folder = files.ResultFolder(config.result_folder(settings, mode), settings.exist_ok)
        for source in sources.paths if writes and settings.exist_ok else []:
            if Path(source).resolve().is_relative_to(self.folder.wanted.resolve()):
                problem = "lies in the result folder, and could be overwritten"
                raise InputError(f"{source}: {problem}. Choose another name=.")
        if distributed.world_size() > 1 and writes:
            if sources.is_live or sources.is_joined:
                raise InputError("a live source, or files that make one clip, cannot be shared among devices")
            self.folder = files.ResultFolder(distributed.on_rank_zero(lambda: self.folder.path), exist_ok=True)
            sources.items = sources.items[distributed.rank() :: distributed.world_size()]
        # Without a display, OpenCV's window toolkit aborts the whole process.
        if settings.show and sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            raise InputError("show=True: there is no display")

    @abstractmethod
    def _results(self) -> Generator[Result, None, None]: ...

    def results(self) -> Generator[Result, None, None]:
        """Yield each frame's result, and show it if `show=True`. Unreadable inputs are reported at the end."""
        settings = self.settings
        with closing(self._results()) as results:
            for result in results:
                if settings.show:
                    cv2.imshow("yolo-obb", result.plot(line_width=settings.line_width, labels=settings.show_labels))
                    cv2.waitKey(1 if result.input.timing else 500)  # milliseconds
                yield result
        for problem in self.sources.unreadable:
            console.warn(problem)
        if self.writes:
            console.say(f"Results are in {self.folder.path}")

    def run(self) -> dict[str, Any]:
        """Do all the work, and return its summary."""
        frames = detections = 0
        started, pipeline = time.perf_counter(), self.pipeline
        with console.progress(self._mode, self.sources.expected_frames) as update, closing(self.results()) as results:
            for frames, result in enumerate(results, 1):
                detections += len(result)
                update(frames, f"{detections:,} detections")
        seconds, runtime = time.perf_counter() - started, pipeline.backend.description if pipeline else "saved boxes"
        console.say(f"{detections:,} detections in {frames:,} frames; {frames / seconds:.1f} a second, from {runtime}")
        if zooms := dict(pipeline.zooms.most_common()) if pipeline else {}:
            console.say(
                "zoom=auto chose "
                + ", ".join(f"{zoom:g} for {n / frames:.0%}" for zoom, n in zooms.items())
                + " of the frames"
            )
        return {
            "frames": frames,
            "detections": detections,
            "seconds": seconds,
            "runtime": runtime,
            "zooms": zooms,
            "capped_frames": pipeline.capped_frames if pipeline else 0,
            "save_dir": str(self.folder.path) if self.writes else None,
            "unreadable": self.sources.unreadable,
        }


def joined_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Combine the summaries of all ranks. Counts are added, lists are joined, and the time is the longest."""
    total, *others = distributed.all_gather(summary)
    for other in others:
        total |= {key: total[key] + value for key, value in other.items() if isinstance(value, int | list)}
        total["seconds"] = max(total["seconds"], other["seconds"])
        total["zooms"] = dict(Counter(total["zooms"]) + Counter(other["zooms"]))
    return total
