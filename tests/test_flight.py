"""`Flight`: a clip's tables in Python, and saving, loading and counting it again."""

import inspect
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from flights import ground, write_flight
from helpers import read_table

from yolo_obb import YOLO, Flight, InputError
from yolo_obb.camera.ground import GroundMap
from yolo_obb.geometry import affine

GATES = {"west": [100, 0, 100, 240], "east": [220, 0, 220, 240]}
TABLES = ("tracks", "vehicles", "counts", "movements")


@pytest.fixture
def clip():
    """A vehicle that goes east at 90 px/s and is missed in frame 20, and a parked one."""
    frames = [[(25 + 3 * n, 120, 40, 16, 0)] * (n != 20) + [(60, 40, 40, 16, 0)] for n in range(90)]
    return write_flight("a", [ground(240, 320)] * 90, frames)


def test_speeds_counts_and_vehicles_come_with_no_files(clip):
    flight = YOLO().track_flight(**clip, gsd=0.1, gates=GATES)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "a.mp4"]
    assert [(row["state"], row["mean_speed_kmh"]) for row in flight.vehicles] == [("moving", 32.4), ("parked", 0)]
    assert [(row["gate"], row["count"]) for row in flight.counts if row["count"]] == [("west", 1), ("east", 1)]
    assert [(row["from_gate"], row["to_gate"], row["count"]) for row in flight.movements] == [("west", "east", 1)]
    rows = [row for row in flight.tracks() if row["track_id"] == 1]
    assert [row["speed_kmh"] for row in rows] == pytest.approx([32.4] * 90, abs=0.05)
    assert [row["frame"] for row in rows if row["score"] is None] == [20]


def test_a_recount_is_a_new_flight_that_keeps_the_other_keys(clip):
    flight = YOLO().track_flight(**clip, start="08:00")
    again = flight.recount(gates=GATES).recount(gsd=0.2)
    assert (flight.counts, flight.counts.columns[0], "length_m" in flight.vehicles[0]) == ([], "gate", False)
    assert (again.vehicles[0]["length_m"], again.vehicles[0]["first_seen"]) == (8, "08:00:00")
    assert sum(row["count"] for row in again.counts) == 2
    for keys, message in [({"conf": 0.5}, "a recount takes only"), ({"gates": {"a": [1]}}, "write 'a' as")]:
        with pytest.raises(InputError, match=message):
            flight.recount(**keys)


def test_a_saved_flight_is_what_track_writes_and_loads_again(clip):
    flight = YOLO().track_flight(**clip, gsd=0.1, gates=GATES, project="runs", name="live")
    flight.save("saved")
    assert {path.name: path.read_bytes() for path in Path("saved").iterdir()} == {
        path.name: path.read_bytes() for path in Path("runs/live").iterdir()
    }
    Path("a.mp4").unlink()
    loaded = Flight.load("saved", gates=GATES)
    assert (loaded.vehicles, loaded.counts, loaded.movements) == (flight.vehicles, flight.counts, flight.movements)
    assert loaded.report("report") == Path("report/report.html")
    for name in TABLES:
        assert read_table(f"report/{name}.csv") == read_table(f"saved/{name}.csv")
    assert list(next(loaded.tracks())) == list(read_table("saved/tracks.csv")[0])
    with pytest.raises(InputError, match="overwritten"):
        loaded.save("saved")


def test_a_folder_that_is_no_flight_and_several_videos_are_refused(clip):
    with pytest.raises(InputError, match=r"detections\.csv"):
        Flight.load("nowhere")
    Path("a.csv").rename("detections.csv")
    with pytest.raises(InputError, match=r"camera\.csv"):
        Flight.load(".")
    Path("b.mp4").write_bytes(Path("a.mp4").read_bytes())
    with pytest.raises(InputError, match="join=True"):
        YOLO().track_flight(["a.mp4", "b.mp4"], detections="detections.csv")


def test_each_public_method_shows_an_example():
    members = inspect.getmembers(Flight, lambda one: inspect.isfunction(one) or isinstance(one, cached_property))
    for name, member in [*members, ("track_flight", YOLO.track_flight)]:
        assert name.startswith("_") or f".{name}" in inspect.getdoc(member).partition("Example:")[2]


def test_the_ground_map_has_the_local_scale_of_a_tilted_view():
    matrix, at = np.array([[0.1, 0, 0], [0, 0.1, 0], [0, 1e-3, 1]]), np.array([50.0, 300])
    origin, *steps = affine.project(matrix, at + 1e-3 * np.array([(0, 0), (1, 0), (0, 1)]))
    area = np.linalg.det((steps - origin) / 1e-3)
    assert GroundMap(matrix, 0.1, False).lengths(1, at) == pytest.approx(np.sqrt(area), rel=1e-4)
