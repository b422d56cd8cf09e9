"""`Flight`, the result of tracking one clip, and the recorder that makes every flight, live or from saved tables."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, Unpack

from yolo_obb import config
from yolo_obb.analytics import tables
from yolo_obb.analytics.traffic import CountingRules, Traffic, measure_traffic
from yolo_obb.config import hints
from yolo_obb.flight import inputs
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.table import DetectionTable
from yolo_obb.media.images import read_image
from yolo_obb.reporting.folder import BACKGROUND_FILE, CAMERA_FILE, FlightWriter, write_table, write_tracks
from yolo_obb.reporting.report import write_report
from yolo_obb.tracking.paths import History, Paths
from yolo_obb.tracking.tracker import TrackedFrame, Tracker
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Flight:
    """One tracked clip, with its tables. Get one from `YOLO.track_flight` or `Flight.load`.

    A table is a list of rows. Each row is a dict with the columns of the CSV file of that name, so `pandas.DataFrame`
    takes a table as it is. A number that is not known is None. Columns in metres and km/h need `gsd`.

    Example:
        flight = YOLO().track_flight("flight.mp4", gsd="auto")
        flight.recount(gates="gates.yaml").save("survey")
    """

    paths: Paths
    settings: config.Track
    rules: CountingRules
    detector: str  # the name of the weights or table that gave the boxes
    background: Array | None  # the first frame

    @staticmethod
    def load(folder: str | Path, **keys: Unpack[hints.TrackKeys]) -> "Flight":
        """Open a folder that `track` or `save` wrote, even if the run was killed. It needs no video and no model.

        The saved boxes are tracked again, as by `yolo-obb track detections=`. The folder remembers `gsd`, `start` and
        `interval`. Give `gates`, `length_classes`, `conf` and `track_conf` again if you used them. Keys that are about
        the video or the model have no effect.

        Example:
            flight = Flight.load("runs/track/exp", gates="gates.yaml")
        """
        return replay(config.Track.parse({**keys, "detections": Path(folder, "detections.csv")}))

    def recount(self, **keys: Unpack[hints.RecountKeys]) -> Self:
        """Return the same paths with other `gates`, `gsd`, `length_classes`, `interval` or `start`.

        Example:
            counts = flight.recount(gates={"bridge": [0, 300, 900, 300]}, interval=5).counts
        """
        if others := keys.keys() - hints.RecountKeys.__annotations__.keys():
            raise InputError(f"{min(others)}=: a recount takes only {', '.join(hints.RecountKeys.__annotations__)}")
        settings = self.settings.model_copy(update=config.given(config.Track.parse(keys)))
        return replace(self, settings=settings, rules=inputs.read_rules(config.Counting.select(settings)))

    @cached_property
    def traffic(self) -> Traffic:
        """The measured vehicles and the map to the ground, from which every table is made.

        Example:
            print(flight.traffic.ground.metres_a_pixel, flight.traffic.lost_spans)
        """
        calibration = config.Calibration.select(self.settings)
        return measure_traffic(self.paths, self.rules, calibration, self.settings.track_conf)

    @cached_property
    def vehicles(self) -> tables.Table:
        """A row for each vehicle: its class, times, first and last gate, size, distance and speeds.

        Example:
            speeds = [row["mean_speed_kmh"] for row in flight.vehicles if row["state"] == "moving"]
        """
        return tables.vehicle_table(self.traffic)

    @cached_property
    def counts(self) -> tables.Table:
        """Crossings by interval, gate, direction and class, with the zeros.

        Example:
            north = sum(row["count"] for row in flight.counts if row["gate"] == "north")
        """
        return tables.count_table(self.traffic)

    @cached_property
    def movements(self) -> tables.Table:
        """Movements from gate to gate, by interval and class.

        Example:
            turns = [(row["from_gate"], row["to_gate"], row["count"]) for row in flight.movements]
        """
        return tables.movement_table(self.traffic)

    def tracks(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each vehicle in each frame. There may be millions, so they are made as you read them.

        Example:
            speeds = [(row["time_s"], row["speed_kmh"]) for row in flight.tracks() if row["track_id"] == 7]
        """
        for chunk in filter(None, self.paths.chunks(self.traffic.vehicles)):
            columns = tables.track_columns(self.traffic, chunk, self.paths.sources, self.paths.names)
            rows = zip(*([cell if cell == cell else None for cell in one.tolist()] for one in columns), strict=True)
            yield from tables.Table(tables.track_header(self.traffic), rows)

    def report(self, folder: str | Path) -> Path:
        """Write report.html and the four tables as CSV files into `folder`, and return the path of the page.

        Example:
            webbrowser.open(flight.report("survey").resolve().as_uri())
        """
        traffic, sources, page = self.traffic, self.paths.sources, Path(folder, "report.html")
        write_tracks(Path(folder, "tracks.csv"), traffic, self.paths)
        for name, table in {"vehicles": self.vehicles, "counts": self.counts, "movements": self.movements}.items():
            write_table(Path(folder, f"{name}.csv"), table)
        write_report(page, traffic, self.background, list(map(inputs.base_name, sources)), self.detector)
        return page

    def save(self, folder: str | Path) -> None:
        """Write all that `track` writes but the video. It refuses the folder that the boxes were loaded from.

        Example:
            flight.save("survey")
            again = Flight.load("survey")
        """
        writer = FlightWriter(Path(folder), self.settings, self.rules.gates)
        with closing(writer), closing(DetectionTable(Path(folder), self.paths.names)) as table:
            for frame, boxes in self.paths.detected_boxes():
                table.add_frame(frame.source, frame.number, frame.seconds, boxes)
                writer.add_frame(frame, self.background)
        self.report(folder)


class FlightRecorder(History):
    """Collects the frames that `tracker` has tracked, and makes a `Flight` of them."""

    def __init__(self, tracker: Tracker, background: Array | None = None) -> None:
        super().__init__()
        self.tracker, self._background, self._shot = tracker, background, 0

    def add(self, tracked: TrackedFrame, image: Array | None = None) -> None:
        """Keep a frame, and warn if the camera has just been lost. The first image of shot 0 is the background."""
        frame, shot = tracked.frame, tracked.frame.pose.shot
        if self._background is None and not shot:
            self._background = image
        if shot and not self._shot:
            console.warn(
                f"{frame.source}: frame {frame.number} ({frame.seconds:.1f} s) cannot be tied to the first frame, as "
                "after a cut. Speeds are left empty, and nothing is counted, until that ground is seen again. "
                "If the camera is fixed, give stabilize=False."
            )
        self._shot = shot
        super().add(tracked)

    def finish(self, settings: config.Track, rules: CountingRules, names: list[str], detector: str) -> Flight:
        return Flight(Paths(self, self.tracker, names), settings, rules, detector, self._background)


def replay(call: config.Track) -> Flight:
    """Track the boxes of `detections=` again. The camera.csv and background.jpg beside it stand in for the video."""
    assert call.detections
    settings, camera = inputs.with_saved_keys(call), call.detections.with_name(CAMERA_FILE)
    rules, picture = inputs.read_rules(config.Counting.select(settings)), camera.with_name(BACKGROUND_FILE)
    saved = inputs.SavedDetections(call.detections, settings.conf, settings.classes)
    if not saved.tracked_files:
        raise InputError(f"{camera}: is missing or has no frames. Run `track` on the video.")
    saved.bind(saved.tracked_files, is_one_clip=True)
    recorder = FlightRecorder(Tracker(settings.track_conf), read_image(picture) if picture.is_file() else None)
    for frame in inputs.read_camera_table(camera):
        recorder.add(recorder.tracker.update(frame, saved.boxes(frame.source, frame.number)))
    return recorder.finish(settings, rules, saved.names, saved.path.name)
