"""`track detections=` on an earlier run's folder, whose tables stand in for the video."""

from contextlib import closing
from typing import Any

from yolo_obb import config
from yolo_obb.inference.table import DetectionTable
from yolo_obb.media.clips import Clips
from yolo_obb.media.images import read_image
from yolo_obb.tracking.follower import Follower
from yolo_obb.tracking.record import BACKGROUND_FILE, FLIGHT_FILE, FLIGHT_KEYS, Record
from yolo_obb.tracking.saved import CAMERA_FILE, SavedDetections, base_name, read_moments
from yolo_obb.tracking.survey import Survey
from yolo_obb.utils import console, distributed, files
from yolo_obb.utils.reading import read_yaml

_NEED_PIXELS = ("save", "save_txt", "save_crop", "show")
_CHOOSE_FRAMES = ("vid_stride", "stabilize", "fps", "join")


def carried_over(settings: config.Track) -> config.Track:
    """With what the run that wrote `detections=` was told of the flight, under the caller's keys."""
    if not settings.detections or not (path := settings.detections.with_name(FLIGHT_FILE)).is_file():
        return settings
    told = {key: value for key, value in read_yaml(path).items() if key in FLIGHT_KEYS}
    return settings.model_copy(update=config.given(config.Track.parse(told, path)) | config.given(settings))


def can_replay(settings: config.Track) -> bool:
    if (
        distributed.world_size() > 1
        or not settings.detections
        or not settings.detections.with_name(CAMERA_FILE).is_file()
    ):
        return False
    given, before = config.given(settings), carried_over(config.Track(detections=settings.detections))
    if any(map(given.get, _NEED_PIXELS)) or any(
        given[key] != getattr(before, key) for key in given.keys() & _CHOOSE_FRAMES
    ):
        return False
    if settings.source is None:
        return True
    followed = {base_name(moment.source) for moment in read_moments(settings.detections.with_name(CAMERA_FILE))}
    return followed == {base_name(item.label) for item in Clips(settings.source, fps=before.fps).items}


def replay(settings: config.Track) -> dict[str, Any]:
    assert settings.detections
    survey, camera = Survey.of(settings), settings.detections.with_name(CAMERA_FILE)
    background = read_image(path) if (path := camera.with_name(BACKGROUND_FILE)).is_file() else None
    console.say(f"Reusing the camera's path in {camera}. For an annotated video as well, give save=True.")
    follower, frames, detections = Follower(settings, survey), 0, 0
    with closing(SavedDetections(settings.detections, settings)) as saved:
        saved.bind(saved.followed, is_one_clip=True)
        folder = files.ResultFolder(config.result_folder(settings, "track"), settings.exist_ok).path
        record = Record(folder, settings, survey, saved.names, saved.path.name)
        try:
            with closing(DetectionTable(folder, saved.names)) as table:
                for moment in read_moments(camera):
                    boxes = saved.boxes(moment.source, moment.frame)
                    table.add_frame(moment.source, moment.frame, moment.seconds, boxes)
                    found, shown = follower.identify(moment, boxes)
                    record.add(moment, found, background)
                    frames, detections = frames + 1, detections + len(shown)
        finally:
            clip = record.finish(follower.tracker)
    console.say(f"Results are in {folder}")
    return {
        "frames": frames,
        "detections": detections,
        "save_dir": str(folder),
        "unreadable": [],
        "clips": [clip] if clip else [],
    }
