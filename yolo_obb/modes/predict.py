import os
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cv2

from yolo_obb import config, console, files
from yolo_obb.errors import InputError
from yolo_obb.inference.ahead import ahead
from yolo_obb.inference.outputs import Outputs
from yolo_obb.inference.results import Result
from yolo_obb.loader import Model, open_model, use_plugins
from yolo_obb.media.sources import Sources


def command(settings: config.Predict) -> dict[str, Any]:
    use_plugins(settings.plugins)
    job = Prediction(open_model(settings.model), settings, writes=True)
    frames = detections = 0
    started = time.perf_counter()
    with console.progress("predict", job.sources.expected_frames()) as update, closing(job.results()) as results:
        for frames, result in enumerate(results, 1):
            detections += len(result)
            update(frames, f"{detections:,} detections")
    seconds, runtime = time.perf_counter() - started, job.pipeline.backend.description
    console.say(f"{detections:,} detections in {frames:,} frames; {frames / seconds:.1f} frames a second on {runtime}")
    return {
        "frames": frames,
        "detections": detections,
        "seconds": seconds,
        "runtime": runtime,
        "capped_frames": job.pipeline.capped_frames,
        "save_dir": str(job.folder.path),
        "unreadable": job.sources.unreadable,
    }


class Prediction:
    """Checks the call at once; the work is done as `results()` is read."""

    def __init__(self, model: Model, settings: config.Predict, writes: bool) -> None:
        if settings.save_dota:  # a submission is scored, so it takes what `val` does
            settings = settings.model_copy(update={"conf": config.Val().conf} | config.given(settings))
        self.settings, self._writes = settings, writes
        self.sources = Sources(settings.source, settings.vid_stride)
        self.folder = files.ResultFolder(config.result_folder(settings, "predict"), settings.exist_ok)
        if writes and settings.exist_ok:
            _refuse_overwriting(self.sources.paths, config.result_folder(settings, "predict"))
        # Without a display, OpenCV's window toolkit aborts the whole process.
        if settings.show and sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
            raise InputError("show=True: there is no display")
        self.pipeline = model.pipeline(settings, for_scoring=settings.save_dota)
        self._features = None
        if settings.visualize:
            from yolo_obb.modes.visualize import FeatureMaps

            rows = settings.visualize if isinstance(settings.visualize, list) else []
            self._features = FeatureMaps(model.network, rows, self.pipeline)

    def results(self) -> Generator[Result, None, None]:
        settings, outputs = self.settings, None
        with ExitStack() as stack:
            results = self.pipeline(self.sources)
            # Drawing and encoding then overlap the network.
            for result in stack.enter_context(closing(ahead(results) if self._writes else results)):
                if self._writes:
                    if outputs is None:
                        names = self.pipeline.metadata.names
                        outputs = stack.enter_context(Outputs(self.folder.path, settings, names, self.pipeline.iou))
                    outputs.write(result)
                if self._features and result.frame == 0:
                    self._features.write(result.input, self.folder.path)
                if settings.show:
                    cv2.imshow("yolo-obb", result.plot(line_width=settings.line_width, labels=settings.show_labels))
                    cv2.waitKey(1 if result.input.timing else 500)
                yield result
        for problem in self.sources.unreadable:
            console.warn(problem)
        if outputs:
            console.say(f"Results are in {outputs.folder}")


def _refuse_overwriting(sources: list[str], folder: Path) -> None:
    for source in sources:
        if Path(source).resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{source}: lies in the result folder, where it could be overwritten. Choose another name=."
            )
