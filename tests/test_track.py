"""`track` on video: the camera, joined files, saved tables, and the ends of a run."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from flights import column, filmed, ground, identities, tilted_flight, write_flight
from helpers import read_table, write_file, write_video, write_yaml

from yolo_obb import YOLO, InputError, config
from yolo_obb.camera.ground import FrameInfo
from yolo_obb.camera.registration import Camera
from yolo_obb.datasets.synthetic import Scene, write_clip
from yolo_obb.flight.inputs import SavedDetections, read_camera_table
from yolo_obb.flight.result import FlightRecorder
from yolo_obb.geometry import affine
from yolo_obb.reporting.folder import FlightWriter

GROUND = ground(720, 1500)
NOTHING = np.zeros((0, 4, 2))
OUT = Path("runs/track/exp")


@pytest.fixture
def crossing():
    """A fixed camera, and a vehicle that goes east at 90 px/s."""
    return write_flight("a", [GROUND[:240, :320].copy()] * 90, [[(25 + 3 * n, 120, 40, 16, 0)] for n in range(90)])


def test_the_camera_does_not_drift_over_many_passes():
    camera, errors, corners = Camera(), [], np.array([(0, 0), (320, 0), (320, 240), (0, 240)])
    for frame in range(400):
        t = frame / 20
        pose = affine.turn(20 * np.sin(0.7 * t)) @ affine.stretch(*[1 - 0.15 * np.sin(0.4 * t)] * 2)
        to_frame = affine.shift(160, 120) @ pose @ affine.shift(-700 - 330 * np.sin(t), -360 - 90 * np.sin(1.3 * t))
        found = camera.locate(filmed(GROUND, to_frame), NOTHING, t)
        truth = affine.shift(-540, -240) @ np.linalg.inv(to_frame)
        errors.append(np.abs(affine.project(found.to_reference, corners) - affine.project(truth, corners)).max())
        assert found.shot == 0
    assert max(errors) < 1


def test_a_tilting_camera_and_a_change_of_exposure():
    camera, tilt = Camera(), np.eye(3)
    for frame in range(20):
        tilt[2, 1] = 2e-5 * frame
        image = cv2.warpPerspective(GROUND, tilt @ affine.shift(-100, -100), (320, 240))
        found = camera.locate(cv2.convertScaleAbs(image, alpha=1 - 0.02 * frame), NOTHING, frame / 30)
    assert affine.project(found.to_reference @ tilt, np.array([300.0, 220])) == pytest.approx([300, 220], abs=0.5)


def test_a_pan_over_a_parked_vehicle_that_leaves_the_view_and_returns(command):
    pans = [*range(0, 900, 30), *[900] * 130, *range(900, -1, -30)]
    images = [GROUND[:240, x : x + 320].copy() for x in pans]
    keys = write_flight("a", images, [[(290 - x, 120, 40, 16, 0)] if x < 290 else [] for x in pans])
    summary = command("track", gates=write_yaml("gates.yaml", g=[160, 0, 160, 240]), **keys).summary
    rows = read_table(OUT / "tracks.csv")
    assert (len(rows), identities(rows), {row["heading_deg"] for row in rows}) == (20, {"1"}, {""})
    assert column(rows, "speed_px_s").max() < 0.5 * 30
    assert (summary["vehicles"], summary["moving"], summary["crossings"]) == (1, 0, 0)
    assert float(read_table(OUT / "counts.csv")[0]["observed_s"]) == pytest.approx(12 / 30, abs=0.04)


@pytest.mark.parametrize("other", [ground(240, 320, seed=1), np.zeros((240, 320, 3), np.uint8)], ids=["cut", "blank"])
def test_a_cut_is_reported_and_leaves_speeds_empty(other, command):
    images = [other if 30 <= n < 60 else GROUND[:240, :320].copy() for n in range(120)]
    outcome = command("track", **write_flight("a", images, [[(25 + 2 * n, 120, 40, 16, 0)] for n in range(120)]))
    ((start, end),) = outcome.summary["clips"][0]["camera_lost"]
    assert "frame 30 (1.0 s) cannot be tied" in outcome.err
    assert start == 1 and 2 <= end <= 3
    rows = read_table(OUT / "tracks.csv")
    speeds, is_lost = (
        column(rows, "speed_px_s"),
        (column(rows, "time_s") >= start) & (column(rows, "time_s") < end - 0.01),
    )
    assert is_lost.sum() >= 30 and np.isnan(speeds[is_lost]).all()
    assert speeds[~is_lost] == pytest.approx(60, abs=1)
    assert "could not be tied" in (OUT / "report.html").read_text()


def test_three_files_joined_equal_the_whole_clip(command, crossing):
    Path("parts").mkdir()
    for number in (9, 10, 11):
        write_video(f"parts/part{number}.mp4", [GROUND[:240, :320].copy()] * 30, 30)
    keys = {"gates": write_yaml("gates.yaml", g=[160, 0, 160, 240]), "start": "08:00"}
    command("track", name="whole", **crossing | keys)
    command("track", name="joined", join=True, **crossing | keys | {"source": "parts", "save": True})
    whole, joined = (read_table(f"runs/track/{name}/tracks.csv") for name in ("whole", "joined"))
    for name in ("frame", "time_s", "track_id", "cx"):
        assert column(joined, name) == pytest.approx(column(whole, name), abs=0.05)
    assert [Path(row["source"]).stem for row in joined[::30]] == ["part9", "part10", "part11"]
    assert read_table("runs/track/joined/counts.csv") == read_table("runs/track/whole/counts.csv")
    assert sum(int(row["count"]) for row in read_table("runs/track/joined/counts.csv")) == 1
    with av.open("runs/track/joined/part9.mp4") as video:
        assert video.streams.video[0].frames == 90

    for name, keys in {"replayed": {}, "redrawn": {"save": True}}.items():
        command("track", name=name, detections="runs/track/joined/detections.csv", gates="gates.yaml", **keys)
        assert read_table(f"runs/track/{name}/counts.csv") == read_table("runs/track/whole/counts.csv")
    rows = [f"parts/part10.mp4,{n},50,50,40,16,0" for n in range(10, 30)]
    by_file = write_file("by_file.csv", "\n".join(["source,frame,cx,cy,length,width,angle_deg", *rows]))
    command("track", name="by_file", source="parts", join=True, detections=by_file, save=False)
    assert column(read_table("runs/track/by_file/tracks.csv"), "frame").tolist() == list(range(40, 60))

    write_file("parts/part10.mp4", Path("parts/part10.mp4").read_bytes()[:3000])
    summary = command("track", 1, join=True, **crossing | {"source": "parts"}).summary
    assert summary["frames"] == 30
    assert "part11.mp4: is left out" in summary["unreadable"][1]


def test_without_a_scale_the_user_is_told_how_to_give_one(command, crossing):
    assert "gsd=" in command("track", **crossing).err


def test_moving_a_gate_needs_no_video(command, crossing):
    assert command("track", gates=write_yaml("gates.yaml", g=[5, 0, 5, 240]), **crossing).summary["crossings"] == 0
    assert cv2.imread(str(OUT / "first_frame.jpg")).shape == (240, 320, 3)
    Path("a.mp4").unlink()
    again = command("track", detections=OUT / "detections.csv", gates=write_yaml("gates.yaml", g=[160, 0, 160, 240]))
    assert again.summary["crossings"] == 1
    before, after = read_table(OUT / "tracks.csv"), read_table("runs/track/exp2/tracks.csv")
    assert column(after, "speed_px_s") == pytest.approx(column(before, "speed_px_s"), abs=0.02)
    assert "overwritten" in command("track", 2, detections=OUT / "detections.csv", exist_ok=True).err


@pytest.mark.parametrize("separator", [b",", b";", b"\t"])
def test_rows_may_come_in_any_order_and_as_rectangles(separator, command, crossing):
    lines = [f"{n},{25 + 3 * n},120,40,16,0" for n in np.random.default_rng(0).permutation(90)]
    write_file("a.csv", "\ufeffFrame, cx, cy, length, width, angle_deg\r\n" + "\r\n".join(lines) + "\r\n\r\n")
    write_file("a.csv", Path("a.csv").read_bytes().replace(b",", separator))
    command("track", **crossing)
    assert column(read_table(OUT / "tracks.csv"), "speed_px_s") == pytest.approx([90] * 90, abs=0.5)


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("gates", "a: [1, 2, 3]", "write 'a' as"),
        ("gates", "a: [0, 0, 9, 9]\na: [0, 5, 9, 5]", "bad:2: not valid YAML: 'a' is given twice"),
        ("gates", "a: [0.1, 0.2, 0.9, 0.2]", "Give pixels"),
        ("length_classes", "car: long", "write 'car' as"),
        ("detections", "a title\nframe,cx\n0,1", "first line must name each column"),
        ("detections", "frame,x1\n0,1", "has no column `y1`"),
        ("detections", "frame,cx,cy,length,width,angle_deg\n0,1,nan,3,4,5", "bad:2: `cy` is 'nan'"),
        (
            "detections",
            "source,frame,cx,cy,length,width,angle_deg\nb,0,1,2,3,4,5\nc,0,1,2,3,4,5",
            "has no rows for a.mp4",
        ),
    ],
)
def test_a_bad_file_is_named_before_anything_is_written(key, content, message, command, crossing):
    assert message in command("track", 2, **crossing | {key: write_file("bad", content)}).err
    assert not Path("runs").exists()


def test_the_bundled_weights_follow_rendered_traffic():
    write_clip(Path("clip.mp4"), frames=50)
    results = YOLO().track("clip.mp4")
    scene, matched = Scene(2**32, 384, 640), []
    for index in (10, 30, 49):
        truth, found = scene.frame(index)[1], results[index].obb
        centres = truth[~truth.ignored].corners.mean(1)
        # One that has just driven in has no identity yet.
        apart = np.linalg.norm(centres[affine.within(centres, (640, 384), 45), None] - found.xywhr[:, :2], axis=2)
        matched.append((apart.min(1) < 6).mean())
    assert min(matched) > 0.9
    assert len({number for result in results for number in result.obb.id}) < 1.5 * len(results[-1])
    assert results[-1].to_ultralytics().obb.id.tolist() == results[-1].obb.id.tolist()
    assert [path.name for path in Path().iterdir()] == ["clip.mp4"]


def test_boxes_on_every_third_frame(command, crossing):
    write_file(
        "a.csv",
        "frame,cx,cy,length,width,angle_deg\n" + "".join(f"{n},{25 + 3 * n},99,40,16,0\n" for n in range(0, 90, 3)),
    )
    assert command("track", **crossing).summary["frames"] == 30
    assert column(read_table(OUT / "tracks.csv"), "speed_px_s") == pytest.approx([90] * 30, abs=0.5)


def test_each_video_gets_a_folder_and_stills_need_a_rate(command):
    for name in ("a", "b"):
        write_clip(Path(f"in/{name}.mp4"), frames=10, height=128, width=160)
    for index in range(6):
        cv2.imwrite(f"in/{index}.png", Scene(1).frame(index)[0])
    summary = command("track", source="in").summary
    assert [Path(clip["report"]) for clip in summary["clips"]] == [OUT / "a/report.html", OUT / "b/report.html"]
    assert (OUT / "b/b.mp4").is_file()
    assert "fps=" in command("track", 2, source="in/*.png").err
    assert command("track", source="in/*.png", fps=5).summary["vehicles"] > 3


def test_an_interrupt_leaves_a_playable_video_and_whole_tables(command, crossing, monkeypatch):
    add = FlightRecorder.add

    def interrupted(recorder, tracked, *rest):
        if tracked.frame.number == 40:
            raise KeyboardInterrupt
        add(recorder, tracked, *rest)

    monkeypatch.setattr(FlightRecorder, "add", interrupted)
    command("track", 130, **crossing | {"save": True})
    with av.open(str(OUT / "a.mp4")) as video:
        assert len(list(video.decode(video=0))) == 41
    assert column(read_table(OUT / "tracks.csv"), "speed_px_s") == pytest.approx([90] * 40, abs=0.5)
    assert len(read_table(OUT / "vehicles.csv")) == 1
    assert (OUT / "report.html").is_file()


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL")
def test_after_a_kill_the_video_plays_and_the_tables_can_be_rebuilt(command):
    keys = write_flight("a", [GROUND[:96, :128].copy()] * 1500, [[(60, 50, 40, 16, 0)]] * 1500, rate=10)
    process = subprocess.Popen([sys.executable, "-m", "yolo_obb", "track", "source=a.mp4", "detections=a.csv"])
    while process.poll() is None and (
        not (OUT / "camera.csv").exists() or (OUT / "camera.csv").read_bytes().count(b"\n") < 100
    ):
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    with av.open(str(OUT / "a.mp4")) as video:
        assert len(list(video.decode(video=0))) >= 40
    summary = command("track", **keys | {"detections": OUT / "detections.csv"}).summary
    assert (summary["vehicles"], summary["frames"]) == (1, len(read_table(OUT / "camera.csv")))


def test_the_camera_table_of_a_long_tilted_flight_can_be_read_back():
    pose = tilted_flight(1000, [(0, 40, 0)], 100)[1][-1]
    writer = FlightWriter(Path(), config.Track(), [])
    writer.add_frame(FrameInfo("a.mp4", 0, 0, (400, 400), pose), None)
    writer.close()
    (frame,) = read_camera_table(Path("camera.csv"))
    assert frame.pose.to_reference == pytest.approx(pose.to_reference)


def test_a_trail_does_not_reach_into_another_shot(command):
    pans = [GROUND[:240, 3 * n : 320 + 3 * n].copy() for n in range(40)]
    images = pans + [np.zeros((240, 320, 3), np.uint8)] * 5
    keys = write_flight("a", images, [[(25 + 2 * n, 120, 40, 16, 0)] for n in range(45)])
    command("track", **keys | {"save": True})
    with av.open(str(OUT / "a.mp4")) as video:
        last = list(video.decode(video=0))[-1].to_ndarray(format="bgr24")
    assert last[110:130, 90:136].max() > 100  # the box
    assert last[116:124, :80].max() < 50


def test_classes_of_a_saved_table_go_by_name(capsys):
    table = write_file(
        "boxes.csv", "frame,class,cx,cy,length,width,angle_deg\n0,truck,50,50,60,20,0\n0,car,150,50,40,16,0\n"
    )
    saved = SavedDetections(table, classes=["bus", "car"])
    saved.bind(["a.mp4"], True)
    assert [saved.names[index] for index in saved.boxes("a.mp4", 0).classes] == ["car"]
    assert "has no such box" in capsys.readouterr().err
    with pytest.raises(InputError, match="give names"):
        SavedDetections(table, classes=["0"])
