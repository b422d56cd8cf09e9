import math
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.inference.outputs import Outputs
from yolo_obb.inference.results import Result
from yolo_obb.loader import Model, open_model, open_pipeline, use_plugins
from yolo_obb.media.clips import Clips
from yolo_obb.modes.launching import is_needed, launch
from yolo_obb.modes.replaying import can_replay, carried_over, replay
from yolo_obb.modes.source_run import SourceRun, joined_summary
from yolo_obb.tracking.follower import Follower, Step
from yolo_obb.tracking.record import Record
from yolo_obb.tracking.saved import SavedDetections
from yolo_obb.tracking.survey import Survey
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.prefetch import prefetch


def command(settings: config.Track) -> dict[str, Any]:
    return launch("track", settings) if is_needed(settings) else rank_command(settings)


def rank_command(settings: config.Track) -> dict[str, Any]:
    if settings.detections and settings.model:
        raise InputError("give model= or detections=, not both")
    use_plugins(settings.plugins)
    if can_replay(settings):
        started, summary = time.perf_counter(), replay(carried_over(settings))
    else:
        job = Tracking(None if settings.detections else open_model(settings.model), settings, writes=True)
        started, summary = time.perf_counter(), job.run() | {"clips": job.clips}
    totals = {key: sum(clip[key] for clip in summary["clips"]) for key in ("vehicles", "moving", "crossings")}
    return joined_summary(summary | totals | {"seconds": time.perf_counter() - started})


class Tracking(SourceRun):
    settings: config.Track
    sources: Clips

    def __init__(self, model: Model | None, settings: config.Track, writes: bool) -> None:
        settings = carried_over(settings)
        self._survey, self.clips = Survey.of(settings), list[dict[str, Any]]()
        self._saved = saved = SavedDetections(settings.detections, settings) if settings.detections else None
        source, stride = settings.source, settings.vid_stride
        if saved:  # frames that were never looked at are not empty
            source, stride = saved.video_files() if source is None else source, math.lcm(stride, saved.stride)
        super().__init__("track", settings, Clips(source, stride, settings.join, settings.fps), writes)
        if saved:
            saved.bind([item.label for item in self.sources.items], self.sources.is_one_clip)
            self._names, self._detector = saved.names, saved.path.name
        else:
            assert model
            self.pipeline = open_pipeline(model, settings)
            self._names, self._detector = model.metadata.names, model.name.name

    def _results(self) -> Generator[Result, None, None]:
        overlaps, name = not self.sources.is_live, None
        with ExitStack() as stack:
            clip = stack.enter_context(ExitStack())  # closed last, when the threads have stopped
            detected = stack.enter_context(closing(prefetch(self._detected()) if overlaps else self._detected()))
            steps = self._followed(detected)
            for follower, step in stack.enter_context(closing(prefetch(steps) if overlaps else steps)):
                if self.writes and name != step.detected.input.output_name:
                    clip.close()
                    name = step.detected.input.output_name
                    folder = self.folder.path if self.sources.is_one_clip else self.folder.path / name
                    record = self._record(folder, follower, clip)
                    outputs = clip.enter_context(Outputs(folder, self.settings, self._names))
                if self.writes:
                    outputs.write(step.detected, step.tracked, Path(name or "").name)
                    record.add(step.moment, step.detections, step.detected.orig_img)
                yield step.tracked

    def _detected(self) -> Generator[Result, None, None]:
        if self.pipeline:
            yield from self.pipeline(self.sources, self.sources.is_live)
        elif self._saved:
            with closing(self._saved) as saved:
                for frame in self.sources:
                    first = self.sources.first_frames.get(frame.source, 0)
                    yield Result(frame, saved.boxes(frame.source, frame.index, first), self._names)

    def _followed(self, results: Iterator[Result]) -> Generator[tuple[Follower, Step], None, None]:
        name = None
        for result in results:
            if name != result.input.output_name:
                name, follower = result.input.output_name, Follower(self.settings, self._survey)
            yield follower, follower.follow(result)

    def _record(self, folder: Path, follower: Follower, closers: ExitStack) -> Record:
        record = Record(folder, self.settings, self._survey, self._names, self._detector)
        closers.callback(lambda: self.clips.extend(filter(None, [record.finish(follower.tracker)])))
        return record
