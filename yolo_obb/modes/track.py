import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from yolo_obb import config, console, ranks
from yolo_obb.errors import InputError
from yolo_obb.inference.ahead import ahead
from yolo_obb.inference.outputs import Outputs
from yolo_obb.inference.pipeline import class_numbers
from yolo_obb.inference.results import Result
from yolo_obb.inference.table import DetectionTable
from yolo_obb.loader import Model, open_model, use_plugins
from yolo_obb.media.clips import Clips
from yolo_obb.modes.annotating import Annotation, joined_summary
from yolo_obb.modes.launching import is_needed, launch
from yolo_obb.structures import Boxes
from yolo_obb.tracking.follower import Follower, Step
from yolo_obb.tracking.record import Record
from yolo_obb.tracking.saved import CAMERA_FILE, SavedDetections, base_name, read_moments
from yolo_obb.tracking.survey import Survey

# With any of these, the frames are needed, or are not those that the earlier run followed.
_NEED_THE_VIDEO = ("save", "save_txt", "save_crop", "show", "vid_stride", "stabilize", "fps")


def command(settings: config.Track) -> dict[str, Any]:
    return launch("track", settings) if is_needed(settings) else rank_command(settings)


def rank_command(settings: config.Track) -> dict[str, Any]:
    if settings.detections and settings.model:
        raise InputError("give model= or detections=, not both")
    use_plugins(settings.plugins)
    job = Tracking(None if settings.detections else open_model(settings.model), settings, writes=True)
    started = time.perf_counter()
    summary = job.replay() if job.can_replay() else job.run()
    totals = {key: sum(clip[key] for clip in job.clips) for key in ("vehicles", "moving", "crossings")}
    return joined_summary(summary | totals | {"seconds": time.perf_counter() - started, "clips": job.clips})


class Tracking(Annotation):
    settings: config.Track
    sources: Clips

    def __init__(self, model: Model | None, settings: config.Track, writes: bool) -> None:
        self._survey, self.clips = Survey.of(settings), list[dict[str, Any]]()
        self._saved = SavedDetections(settings.detections) if settings.detections else None
        source = settings.source
        if source is None and self._saved and any(self._saved.sources):
            source = list(map(Path, self._saved.sources))
        super().__init__("track", settings, Clips(source, settings.vid_stride, settings.join, settings.fps), writes)
        if self._saved:
            self._saved.check_sources([item.label for item in self.sources.items], self.sources.is_one_clip)
            self._names, self._detector = self._saved.names, self._saved.path.name
            self._classes = None if settings.classes is None else class_numbers(settings.classes, self._names)
        else:
            assert model
            self.pipeline = model.pipeline(settings)
            self._names, self._detector = model.metadata.names, model.name.name

    def _results(self) -> Generator[Result, None, None]:
        overlaps, name = not self.sources.is_live, None
        with ExitStack() as stack:
            clip = stack.enter_context(ExitStack())  # closed last, when the threads have stopped
            detected = stack.enter_context(closing(ahead(self._detected()) if overlaps else self._detected()))
            steps = self._followed(detected)
            for follower, step in stack.enter_context(closing(ahead(steps) if overlaps else steps)):
                if self.writes and name != step.detected.input.output_name:
                    clip.close()
                    name = step.detected.input.output_name
                    folder = self.folder.path if self.sources.is_one_clip else self.folder.path / name
                    record = self._record(folder, follower, clip)
                    outputs = clip.enter_context(Outputs(folder, self.settings, self._names))
                if self.writes:
                    outputs.write(step.detected, step.tracked, Path(name or "").name)
                    record.add(step.moment, step.sightings, step.detected.orig_img)
                yield step.tracked

    def _detected(self) -> Generator[Result, None, None]:
        if self.pipeline:
            yield from self.pipeline(self.sources, self.sources.is_live)
        else:
            for frame in self.sources:
                yield Result(frame, self._saved_boxes(frame.source, frame.index), self._names)

    def _followed(self, results: Iterator[Result]) -> Generator[tuple[Follower, Step], None, None]:
        name = None
        for result in results:
            if name != result.input.output_name:
                name, follower = result.input.output_name, Follower(self.settings, self._survey)
            yield follower, follower.follow(result)

    def _saved_boxes(self, source: str, frame: int) -> Boxes:
        assert self._saved
        boxes = self._saved.boxes(source, frame, self.sources.is_one_clip)
        boxes = boxes[boxes.scores >= self.settings.conf]
        return boxes if self._classes is None else boxes[(boxes.classes[:, None] == self._classes).any(1)]

    def _record(self, folder: Path, follower: Follower, closers: ExitStack) -> Record:
        if self._saved and (folder / "detections.csv").resolve() == self._saved.path.resolve():
            raise InputError(f"{self._saved.path}: would be overwritten. Choose another name=.")
        record = Record(folder, self._survey, self._names, self._detector)
        closers.callback(lambda: self.clips.extend(filter(None, [record.finish(follower.tracker)])))
        return record

    def can_replay(self) -> bool:
        """Whether an earlier run's camera.csv stands in for the video."""
        if (
            ranks.count() > 1
            or not self._saved
            or not self.sources.is_one_clip
            or not self._saved.path.with_name(CAMERA_FILE).is_file()
        ):
            return False
        given = config.given(self.settings)
        if any(given[key] or key == "stabilize" for key in given.keys() & _NEED_THE_VIDEO):
            return False
        followed = {base_name(moment.source) for moment in read_moments(self._saved.path.with_name(CAMERA_FILE))}
        return followed == {base_name(item.label) for item in self.sources.items}

    def replay(self) -> dict[str, Any]:
        assert self._saved
        camera, follower = self._saved.path.with_name(CAMERA_FILE), Follower(self.settings, self._survey)
        console.say(f"Reusing the camera's path in {camera}. For an annotated video as well, give save=True.")
        frames = detections = 0
        with ExitStack() as closers:
            record, first_frame = self._record(self.folder.path, follower, closers), None
            table = closers.enter_context(closing(DetectionTable(self.folder.path, self._names)))
            for moment in read_moments(camera):
                if first_frame is None and not moment.pose.shot:
                    first_frame = next((one.image for one in self.sources if one.index == moment.frame), None)
                    if first_frame is None or first_frame.shape[:2] != moment.shape:
                        raise InputError(f"{camera}: is of another video. Delete it, to follow the camera anew.")
                boxes = self._saved_boxes(moment.source, moment.frame)
                table.add_frame(moment.source, moment.frame, moment.seconds, boxes)
                record.add(moment, follower.identify(moment, boxes)[0], first_frame)
                frames, detections = frames + 1, detections + len(boxes)
        console.say(f"Results are in {self.folder.path}")
        return {"frames": frames, "detections": detections, "save_dir": str(self.folder.path), "unreadable": []}
