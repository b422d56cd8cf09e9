"""The files of one tracked clip: some grow a frame at a time, and the rest are made from the ledger at its end."""

from contextlib import closing
from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.table import GrowingTable
from yolo_obb.media.images import write_image
from yolo_obb.tracking.evidence import vehicles_of
from yolo_obb.tracking.ledger import Ledger, Moment
from yolo_obb.tracking.overlay import gridded
from yolo_obb.tracking.report import write_report
from yolo_obb.tracking.saved import CAMERA_COLUMNS, CAMERA_FILE, camera_line
from yolo_obb.tracking.survey import Survey
from yolo_obb.tracking.tables import write_totals, write_tracks
from yolo_obb.tracking.tracker import Tracker
from yolo_obb.tracking.traffic import Traffic
from yolo_obb.utils import console, files
from yolo_obb.utils.errors import InputError

BACKGROUND_FILE, FLIGHT_FILE = "background.jpg", "flight.yaml"
FLIGHT_KEYS = {"gsd", "start", "interval", "join", "fps", "vid_stride", "stabilize"}


class Record:
    def __init__(self, folder: Path, settings: config.Track, survey: Survey, names: list[str], detector: str) -> None:
        if settings.detections and settings.detections.resolve().parent == folder.resolve():
            raise InputError(
                f"{settings.detections}: lies in the result folder, and would be overwritten. Choose another name=."
            )
        files.write_yaml(folder / FLIGHT_FILE, settings.model_dump(mode="json", include=FLIGHT_KEYS))
        self._least_score = settings.track_conf
        self._folder, self._survey, self._names, self._detector = folder, survey, names, detector
        self._ledger, self._camera = Ledger(), GrowingTable(folder / CAMERA_FILE, CAMERA_COLUMNS)
        self._first_frame: Array | None = None
        self._shot: int | None = None

    def add(self, moment: Moment, detections: Array, image: Array | None) -> None:
        if self._first_frame is None and image is not None and not moment.pose.shot:
            self._first_frame = image
            write_image(self._folder / BACKGROUND_FILE, image)
            write_image(self._folder / "first_frame.jpg", gridded(image, self._survey.gates))
        if moment.pose.shot and not self._shot:
            console.warn(
                f"{moment.source}: frame {moment.frame} ({moment.seconds:.1f} s) cannot be tied to the first frame, as "
                "after a cut. Speeds are left empty, and nothing is counted, until that ground is seen again. "
                "If the camera is fixed, give stabilize=False."
            )
        self._shot = moment.pose.shot
        self._camera.add(camera_line(moment))
        self._ledger.add(moment, detections)

    def finish(self, tracker: Tracker) -> dict[str, Any]:
        """Write the tables and the report, and return the clip's summary."""
        self._camera.close()
        with closing(self._ledger) as ledger:
            if not len(steps := ledger.steps()):
                return {}
            tracks, claims = tracker.finish()
            vehicles = vehicles_of(tracks, ledger.detections(claims), steps, len(self._names))
            # Twice through the paths: a row needs the scale, and whether its vehicle ever moves.
            for stretch in ledger.stretches(vehicles, claims):
                for vehicle, path in stretch:
                    in_shot = steps["shot"][path["step"]] == vehicle.shot
                    vehicle.follow(path, in_shot, [] if vehicle.shot else self._survey.gates)
            for vehicle in vehicles.values():
                vehicle.finish()
            vehicles = {key: one for key, one in vehicles.items() if one.is_real(self._least_score)}
            traffic = Traffic(self._survey, list(vehicles.values()), self._names, steps)
            write_tracks(self._folder / "tracks.csv", ledger.stretches(vehicles, claims), traffic, list(ledger.sources))
        write_totals(self._folder, traffic)
        write_report(self._folder / "report.html", traffic, self._first_frame, list(ledger.sources), self._detector)
        return self._summary(traffic)

    def _summary(self, traffic: Traffic) -> dict[str, Any]:
        moving, scale = sum(one.has_moved for one in traffic.vehicles), traffic.metres_a_pixel
        crossings = sum(len(one.crossings) for one in traffic.vehicles)
        console.say(f"{len(traffic.vehicles):,} vehicles, of which {moving:,} moved; {crossings:,} crossings of gates")
        if not scale:
            console.say(
                "Speeds are in pixels a second. For km/h, give gsd=METRES_A_PIXEL in the first frame, or gsd=auto."
            )
        elif self._survey.gsd == "auto":
            console.say(f"gsd=auto: estimated {scale:.4g} metres a pixel, from the length of a usual car")
        if not self._survey.gates:
            console.say(f"To count traffic, read gates off {self._folder / 'first_frame.jpg'}, and give gates=FILE.")
        return {
            "source": next(iter(self._ledger.sources)),
            "vehicles": len(traffic.vehicles),
            "moving": moving,
            "crossings": crossings,
            "gsd": scale,
            "camera_lost": traffic.lost_spans,
            "report": str(self._folder / "report.html"),
        }
