"""`track`: follows vehicles through video, or counts again from the tables of an earlier run."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.camera.ground import FrameInfo, Pose
from yolo_obb.camera.registration import Camera
from yolo_obb.flight.inputs import SavedDetections, base_name, read_camera_table, read_rules, with_saved_keys
from yolo_obb.flight.result import Flight, FlightRecorder, replay
from yolo_obb.geometry import affine
from yolo_obb.inference.outputs import Outputs
from yolo_obb.inference.results import Result
from yolo_obb.loader import Model, open_model, open_pipeline, use_plugins
from yolo_obb.media.clips import Clips
from yolo_obb.modes.launching import is_needed, launch
from yolo_obb.modes.source_run import SourceRun, joined_summary
from yolo_obb.reporting.folder import CAMERA_FILE, FlightWriter
from yolo_obb.reporting.overlay import MotionTrails, TrackedResult
from yolo_obb.tracking.tracker import TrackedFrame, Tracker
from yolo_obb.utils import console, distributed, files
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.prefetch import prefetch

_NEED_PIXELS, _CHOOSE_FRAMES = ("save", "save_txt", "save_crop", "show"), ("vid_stride", "stabilize", "fps", "join")


def command(settings: config.Track) -> dict[str, Any]:
    return launch("track", settings) if is_needed(settings) else rank_command(settings)


def rank_command(settings: config.Track) -> dict[str, Any]:
    if settings.detections and settings.model:
        raise InputError("give model= or detections=, not both")
    use_plugins(settings.plugins)
    if camera := _reusable_camera_table(settings):
        console.say(f"Reusing the camera's path in {camera}. For an annotated video as well, give save=True.")
        started, flight = time.perf_counter(), replay(settings)
        flight.save(folder := files.ResultFolder(config.result_folder(settings, "track"), settings.exist_ok).path)
        summary: dict[str, Any] = {"frames": len(flight.paths.frames), "detections": flight.paths.history.identified}
        summary |= {"save_dir": str(folder), "unreadable": [], "clips": [summarize(flight, folder)]}
        console.say(f"Results are in {folder}")
    else:
        job = Tracking(None if settings.detections else open_model(settings.model), settings, writes=True)
        started, summary = time.perf_counter(), job.run() | {"clips": job.clips}
    totals = {key: sum(clip[key] for clip in summary["clips"]) for key in ("vehicles", "moving", "crossings")}
    return joined_summary(summary | totals | {"seconds": time.perf_counter() - started})


def _reusable_camera_table(settings: config.Track) -> Path | None:
    """Return the camera.csv beside `detections=`, unless the call needs pixels, other frames or other videos."""
    camera = settings.detections.with_name(CAMERA_FILE) if settings.detections else None
    if distributed.world_size() > 1 or not camera or not camera.is_file():
        return None
    given, before = config.given(settings), with_saved_keys(config.Track(detections=settings.detections))
    has_other_frames = any(given[key] != getattr(before, key) for key in given.keys() & _CHOOSE_FRAMES)
    if has_other_frames or any(map(given.get, _NEED_PIXELS)):
        return None
    if settings.source is None:
        return camera
    videos = {base_name(item.label) for item in Clips(settings.source, fps=before.fps).items}
    return camera if videos == {base_name(frame.source) for frame in read_camera_table(camera)} else None


def summarize(flight: Flight, folder: Path) -> dict[str, Any]:
    """Tell the user what a clip's folder holds and what to do next, and return its part of the JSON summary."""
    vehicles, ground = flight.traffic.vehicles.values(), flight.traffic.ground
    moving, crossings = sum(one.has_moved for one in vehicles), sum(len(one.crossings) for one in vehicles)
    console.say(f"{len(vehicles):,} vehicles, of which {moving:,} moved; {crossings:,} crossings of gates")
    if not ground.metres_a_pixel:
        console.say("Speeds are in pixels a second. For km/h, give gsd=METRES_A_PIXEL in the first frame, or gsd=auto.")
    elif ground.is_estimate:
        console.say(f"gsd=auto: estimated {ground.metres_a_pixel:.4g} metres a pixel, from the length of a usual car")
    if not flight.rules.gates:
        console.say(f"To count traffic, read gates off {folder / 'first_frame.jpg'}, and give gates=FILE.")
    totals = {"source": flight.paths.sources[0], "vehicles": len(vehicles), "moving": moving, "crossings": crossings}
    camera = {"gsd": ground.metres_a_pixel, "camera_lost": flight.traffic.lost_spans}
    return totals | camera | {"report": str(folder / "report.html")}


class Tracking(SourceRun):
    """A run over video. Detection, tracking and writing each have a thread, unless the source is live.

    A clip is recorded, and becomes a `Flight` at its end, only if the run `writes` files or the caller `wants_flight`.
    """

    settings: config.Track
    sources: Clips
    flight: Flight  # of the last clip that has ended

    def __init__(self, model: Model | None, settings: config.Track, writes: bool, wants_flight: bool = False) -> None:
        settings = with_saved_keys(settings)
        self._rules, self.clips = read_rules(config.Counting.select(settings)), list[dict[str, Any]]()
        self._records = writes or wants_flight
        source, stride, table = settings.source, settings.vid_stride, settings.detections
        self._saved = saved = SavedDetections(table, settings.conf, settings.classes) if table else None
        if saved:  # frames that were never looked at are not empty
            source, stride = saved.video_files if source is None else source, math.lcm(stride, saved.stride)
        super().__init__("track", settings, Clips(source, stride, settings.join, settings.fps), writes)
        if wants_flight and not self.sources.is_one_clip:
            raise InputError("source= holds several videos. Give one, or give join=True if they are one flight.")
        if saved:
            saved.bind([item.label for item in self.sources.items], self.sources.is_one_clip)
            self._names, self._detector = saved.names, saved.path.name
        else:
            assert model
            self.pipeline = open_pipeline(model, settings)
            self._names, self._detector = model.metadata.names, model.name.name

    def _results(self) -> Generator[Result, None, None]:
        overlaps, recorder = not self.sources.is_live, None
        with ExitStack() as stack:
            clip = stack.enter_context(ExitStack())  # closed last, when the threads have stopped
            detections = stack.enter_context(closing(prefetch(self._detect()) if overlaps else self._detect()))
            frames = prefetch(self._track(detections)) if overlaps else self._track(detections)
            for tracker, detected, tracked, result in stack.enter_context(closing(frames)):
                if self._records and (not recorder or recorder.tracker is not tracker):
                    clip.close()
                    recorder, name = FlightRecorder(tracker), detected.input.output_name
                    clip.callback(self._finish_clip, recorder, subfolder := "" if self.sources.is_one_clip else name)
                    if self.writes:
                        folder = self.folder.path / subfolder
                        writer = clip.enter_context(closing(FlightWriter(folder, self.settings, self._rules.gates)))
                        outputs = clip.enter_context(Outputs(folder, self.settings, self._names))
                if self.writes:
                    outputs.write(detected, result, Path(name).name)
                    writer.add_frame(tracked.frame, None if tracked.frame.pose.shot else detected.orig_img)
                if recorder:
                    recorder.add(tracked, detected.orig_img)
                yield result

    def _finish_clip(self, recorder: FlightRecorder, subfolder: str) -> None:
        """Make the flight and write its tables, however the clip ended."""
        if recorder.frames.count:
            self.flight = recorder.finish(self.settings, self._rules, self._names, self._detector)
            if self.writes:
                self.clips.append(summarize(self.flight, self.flight.report(self.folder.path / subfolder).parent))

    def _detect(self) -> Generator[Result, None, None]:
        if self.pipeline:
            yield from self.pipeline(self.sources, self.sources.is_live)
        elif self._saved:
            for frame in self.sources:
                first = self.sources.first_frames.get(frame.source, 0)
                yield Result(frame, self._saved.boxes(frame.source, frame.index, first), self._names)

    def _track(self, results: Iterator[Result]) -> Generator[tuple[Tracker, Result, TrackedFrame, Result], None, None]:
        """Yield for each frame its clip's tracker, its detections, what the tracker made of them, and what to show."""
        for _, clip in groupby(results, key=lambda result: result.input.output_name):
            camera, tracker, first_shape = Camera(), Tracker(self.settings.track_conf), None
            trails = MotionTrails(config.Calibration.select(self.settings), self._names)
            for result in clip:
                boxes, seconds, (height, width) = result.detections, result.time_s or 0.0, result.orig_shape
                if self.settings.stabilize:
                    pose = camera.locate(result.orig_img, boxes.corners, seconds)
                else:  # a stream may change its size
                    first_shape = first_shape or result.orig_shape
                    pose = Pose(affine.stretch(first_shape[1] / width, first_shape[0] / height), 0)
                tracked = tracker.update(FrameInfo(result.path, result.frame, seconds, result.orig_shape, pose), boxes)
                motion = trails.update(tracked, tracker.tracks.key)
                yield tracker, result, tracked, TrackedResult(result, tracked, self._rules.gates, motion)
