"""Identities, speeds and counts from known boxes, under a known camera."""

from pathlib import Path

import numpy as np
import pytest
from flights import column, drive, follow, identities, tilted_flight, together
from helpers import boxes, random_boxes

from yolo_obb import config
from yolo_obb.camera.ground import Pose, calibrate
from yolo_obb.geometry.rectangles import to_rectangles


def crossings(table):
    return [(row["gate"], row["direction"], row["count"]) for row in table("counts") if row["count"] != "0"]


def test_a_turning_box_with_swapped_sides_keeps_one_identity_and_a_smooth_angle():
    rows = follow([[(100, 100, 16, 40, 2 * n + 90) if n % 10 == 9 else (100, 100, 40, 16, 2 * n)] for n in range(180)])(
        "tracks"
    )
    assert (len(rows), identities(rows)) == (180, {"1"})
    assert (np.diff(column(rows, "angle_deg")) + 90) % 180 - 90 == pytest.approx(2, abs=0.5)


def test_a_square_does_not_jump_by_quarter_turns():
    rows = follow([[(100, 100, 30 + (-1) ** n, 30, n)] for n in range(120)])("tracks")
    assert (len(rows), identities(rows)) == (120, {"1"})
    assert (np.diff(column(rows, "angle_deg")) + 45) % 90 - 45 == pytest.approx(1, abs=0.5)


def test_headings_and_speeds():
    frames = [[(50 + 5 * n, 50, 40, 16, 0), (350 - 5 * n, 150, 40, 16, 0), (200, 300, 40, 16, 0)] for n in range(60)]
    table = follow(frames, gsd=0.1)
    east, west, parked = ([row for row in table("tracks") if row["cy"] == y] for y in ("50", "150", "300"))
    assert [{row["heading_deg"] for row in rows} for rows in (east, west, parked)] == [{"0.0"}, {"180.0"}, {""}]
    assert column(east + west, "speed_px_s") == pytest.approx(150)
    assert column(east + west, "speed_kmh") == pytest.approx(54)
    assert column(east, "x_m") == pytest.approx(5 + np.arange(60) / 2)
    assert [(row["state"], row["mean_speed_kmh"], row["length_class_estimate"]) for row in table("vehicles")] == [
        *[("moving", "54.0", "car")] * 2,
        ("parked", "0.0", "car"),
    ]


def test_without_a_scale_there_are_no_metres():
    rows = follow([[(50 + 5 * n, 50, 40, 16, 0)] for n in range(20)])("tracks")
    assert "speed_kmh" not in rows[0]


def test_the_scale_from_cars_and_length_classes_of_ones_own():
    frames = [[(60, 50, 45, 18, 0), (60, 150, 45, 18, 0), (160, 250, 120, 25, 0)]] * 20
    vehicles = follow(frames, gsd="auto", length_classes={"long": 20, "short": 6})("vehicles")
    assert [(row["length_m"], row["length_class_estimate"]) for row in vehicles] == [("4.5", "short")] * 2 + [
        ("12.0", "long")
    ]


def test_a_parked_vehicles_speed_is_as_measured():
    jitter = np.random.default_rng(0).normal(0, 1, (90, 2))
    rows = follow([[(100 + x, 100 + y, 40, 16, 0)] for x, y in jitter])("tracks")
    assert 0 < np.median(column(rows, "speed_px_s")) < 3
    assert {row["heading_deg"] for row in rows} == {""}


@pytest.mark.parametrize("rate", [2, 10, 30, 60])
def test_boxes_that_never_overlap_are_one_vehicle(rate):
    rows = follow([[(30 + 50 * n, 100, 40, 16, 0)] for n in range(20)], rate, shape=(200, 1100))("tracks")
    assert (len(rows), identities(rows)) == (20, {"1"})
    assert column(rows, "speed_px_s") == pytest.approx(50 * rate)


def test_a_track_has_one_class_and_a_second_box_gives_no_second_track():
    def frame(n):
        own = boxes(
            (50 + 3 * n, 100, 40, 16, 0),
            (51 + 3 * n, 100, 42, 16, 0),
            classes=[n % 4 == 0, n % 4 != 0],
            scores=[0.9, 0.6],
        )
        return own if n % 2 else own[:1]

    rows = follow(map(frame, range(60)), names=("car", "van"))("tracks")
    assert {(row["track_id"], row["class"], row["length"]) for row in rows} == {("1", "car", "40")}


def test_weak_boxes_carry_a_track_on_but_confirm_none():
    frames = [
        boxes((50 + 2 * n, 100, 40, 16, 0), (99, 300, 40, 16, 0), scores=[0.9 if n < 15 else 0.2, 0.2])
        for n in range(150)
    ]
    rows = follow(frames)("tracks")
    assert (len(rows), identities(rows)) == (150, {"1"})


def test_a_gap_is_filled_with_rows_that_have_no_score():
    rows = follow([[] if 20 <= n < 80 else [(30 + 3 * n, 100, 40, 16, 0)] for n in range(110)])("tracks")
    assert identities(rows) == {"1"}
    assert column(rows, "cx") == pytest.approx(30 + 3 * np.arange(110))
    assert np.flatnonzero(np.isnan(column(rows, "score"))).tolist() == list(range(20, 80))


def test_one_that_leaves_the_picture_is_not_the_next_to_arrive():
    leaving, arriving = drive([(200, 100), (420, 100)], 5), drive([(400, 140), (200, 140)], 5, start=70)
    assert len(follow(together(leaving, arriving))("vehicles")) == 2


def test_a_box_that_the_edge_cuts_gives_the_true_speed():
    fronts = 13 + 4 * np.arange(40)
    rows = follow([[(max(x - 80, 0) / 2 + x / 2, 100, min(x, 80), 30, 0)] for x in fronts])("tracks")
    assert identities(rows) == {"1"}
    assert column(rows, "speed_px_s") == pytest.approx(120, rel=0.02)
    assert column(rows, "cx") == pytest.approx(fronts[fronts >= 20] - 40, abs=1)


def test_paths_run_on_unbroken_through_a_long_clip():
    turns = np.arange(400) / 50
    circle = [[(200 + 150 * np.cos(t), 200 + 150 * np.sin(t), 40, 16, np.degrees(t) + 90)] for t in turns]
    rows = follow(circle, rate=10)("tracks")
    assert column(rows, "frame").tolist() == list(range(400))
    assert column(rows, "speed_px_s") == pytest.approx(30, rel=0.01)


def test_2000_vehicles_keep_their_identities():
    grid = np.array([(30 + 50 * x, 20 + 22 * y, 40, 16, 0) for x in range(40) for y in range(50)], float)
    table = follow([grid + np.array([2 * n, 0, 0, 0, 0]) for n in range(10)], shape=(1200, 2100))
    assert len(table("vehicles")) == 2000
    assert column(table("tracks"), "speed_px_s") == pytest.approx(60)


def test_scattered_false_alarms_give_no_tracks():
    assert (
        follow([to_rectangles(random_boxes(3, 2000, seed).corners) for seed in range(100)], shape=(2000, 2000))(
            "tracks"
        )
        == []
    )


def test_touching_a_gate_or_passing_beside_it_is_no_crossing():
    gates = {"g": [0, 100, 200, 100]}
    assert crossings(follow([[(100, y, 40, 16, 90)] for y in (90, 90, 101, 90, 90)], gates=gates)) == []
    both = [[(100, y, 40, 16, 90), (300, y, 40, 16, 90)] for y in range(50, 151, 5)]
    assert crossings(follow(both, gates=gates)) == [("g", "down", "1")]


@pytest.mark.parametrize(("step", "direction"), [(1, "down"), (-1, "up")])
def test_a_gate_near_the_edge_counts(step, direction):
    frames = [[(100, y, 40, 16, 90)] for y in range(4, 61, 4)][::step]
    assert crossings(follow(frames, gates={"g": [0, 10, 400, 10]})) == [("g", direction, "1")]


def test_a_junctions_movements():
    gates = {"N": [130, 100, 270, 100], "S": [130, 300, 270, 300], "W": [100, 130, 100, 270], "E": [300, 130, 300, 270]}
    left_turn = drive([(20, 220), (220, 220), (220, 20)], 10)
    u_turn = drive([(240, 380), (240, 240), (200, 210), (160, 240), (160, 380)], 8, start=50)
    hidden = {
        frame: box for frame, box in drive([(20, 230), (380, 230)], 6, start=120).items() if not 140 <= frame < 160
    }
    jitter = np.random.default_rng(0).normal(0, 1.5, 900)
    queuing = {n: (380 - 4 * n, 170, 40, 16, 0) for n in range(20)}
    queuing |= {20 + n: (300 + x, 170, 40, 16, 0) for n, x in enumerate(jitter)}
    queuing |= {920 + n: (300 - 4 * n, 170, 40, 16, 0) for n in range(70)}
    parking = {200 + n: (150, min(20 + 4 * n, 135), 40, 16, 90) for n in range(200)}
    table = follow(together(left_turn, u_turn, hidden, queuing, parking), rate=10, gates=gates)
    assert [(row["from_gate"], row["to_gate"], row["status"], row["count"]) for row in table("movements")] == [
        ("E", "W", "matched", "1"),
        ("N", "", "unmatched entry", "1"),
        ("S", "S", "matched", "1"),
        ("W", "E", "matched", "1"),
        ("W", "N", "matched", "1"),
    ]
    assert sum(int(count) for *_, count in crossings(table)) == 9


def test_intervals_lie_on_the_clock_and_partial_ones_are_marked():
    vehicles = [drive([(100, 20), (100, 380)], 20, start) for start in (0, 100, 130)]
    frames = together(*vehicles) + [[]] * 52
    counts = follow(frames, rate=2, gates={"g": [0, 200, 400, 200]}, interval=1, start="7:59:30")("counts")
    assert [(row["interval_start"], row["count"], row["observed_s"], row["partial"]) for row in counts[::2]] == [
        ("07:59:00", "1", "30.0", "True"),
        ("08:00:00", "2", "60.0", "False"),
        ("08:01:00", "0", "10.0", "True"),
    ]


def test_names_stay_text():
    gates = {"<b>": [0, 100, 400, 100], "=1+1": [0, 300, 400, 300]}
    table = follow(together(drive([(100, 20), (100, 380)], 8)), names=("<script>",), gates=gates)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<th>&lt;b&gt;</th>" in page
    assert "http" not in page.split("base64,")[0].replace("http-equiv", "")
    assert table("movements")[0]["to_gate"] == "'=1+1"


@pytest.mark.parametrize("rate", [2, 10, 30])
@pytest.mark.parametrize("spacing", [(50, 0), (0, 22)], ids=["kerb", "bays"])
def test_a_row_of_parked_cars_with_missed_boxes_stays_parked(rate, spacing):
    for seed in range(6):
        random, row = np.random.default_rng(seed), 100 + np.arange(16)[:, None] * spacing
        frames = [
            [(*place + random.normal(0, 1, 2), 40, 16, 0) for place in row if random.random() > 0.1] for _ in range(25)
        ]
        assert [one["state"] for one in follow(frames, rate, shape=(500, 1000))("vehicles")] == ["parked"] * 16


def test_a_vehicle_that_starts_weakly_is_counted_and_a_doubtful_fixture_is_not():
    scores = [0.55] + [0.25] * 120 + [0.6] * 30
    frames = [boxes((30 + 2 * n, 100, 40, 16, 0), (99, 300, 40, 16, 0), scores=score) for n, score in enumerate(scores)]
    assert [(row["state"], row["first_time_s"]) for row in follow(frames)("vehicles")] == [("moving", "0.0")]


@pytest.mark.parametrize("rate", [5, 10, 30])
@pytest.mark.parametrize("pause", [0.2, 0.4])
def test_an_oncoming_car_at_the_edge_is_another_vehicle(rate, pause):
    def shown(x, y):
        left, right = x - 20, min(x + 20, 400)
        return [((left + right) / 2, y, right - left, 16, 0)] * int(right - left > 12)

    times = np.arange(0, 5, 1 / rate)
    frames = [shown(260 + 74 * t, 100) + shown(408 - 74 * (t - 2 - pause), 130) for t in times]
    assert len(follow(frames, rate)("vehicles")) == 2


@pytest.mark.parametrize("rate", [10, 30])
def test_a_queued_car_that_is_hidden_as_it_pulls_away(rate):
    times = np.arange(0, 9, 1 / rate)
    frames = [[(50 + 9 * max(t - 4, 0) ** 2, 100, 40, 16, 0)] * int(not 4.3 < t < 5.6) for t in times]
    assert len(follow(frames, rate)("vehicles")) == 1


def test_a_crawl_has_its_distance_and_speed():
    (row,) = follow([[(50 + n, 100, 40, 16, 0)] for n in range(151)], rate=5)("vehicles")
    assert (row["state"], row["distance_px"], row["mean_speed_px_s"]) == ("moving", "150.0", "5.0")


@pytest.mark.parametrize("speed", [14, -14], ids=["forwards", "backwards"])
def test_a_tilted_camera_that_flies_far_from_its_first_frame(speed):
    escort, oncoming, parked = (3, 40, speed), (-3, 40 + 60 * speed, -speed), (8, 40 + 45 * speed, 0)
    seen, poses = tilted_flight(speed, [escort, oncoming, parked], 550)
    table = follow([list(frame.values()) for frame in seen], rate=10, poses=poses)
    assert [row["state"] for row in table("vehicles")] == ["moving", "moving", "parked"]
    for number, vehicle in enumerate(table("vehicles")):
        rows = [row for row in table("tracks") if row["track_id"] == vehicle["track_id"]]
        truth = np.array([frame[number] for frame in seen if number in frame])
        assert column(rows, "cy") == pytest.approx(truth[:, 1], abs=2)
        assert column(rows, "length") == pytest.approx(truth[:, 2], rel=0.1)


def test_boxes_grow_with_a_vehicle_that_nears():
    lengths = 12 * 1.015 ** np.arange(110)
    rows = follow([[(200, 5 * length, length, length / 2, 90)] for length in lengths])("tracks")
    assert identities(rows) == {"1"}
    assert column(rows, "length") == pytest.approx(lengths, rel=0.02)


def test_a_nearly_square_box_whose_angle_flips_keeps_its_envelope():
    def box(n):
        degrees = (0, 35, -40, 80, 20)[n % 5]
        side = 30 / (abs(np.cos(np.radians(degrees))) + abs(np.sin(np.radians(degrees))))
        return 50 + 2 * n, 100, side + 0.5, side - 0.5, degrees

    rows = follow([[box(n)] for n in range(100)])("tracks")
    assert (len(rows), identities(rows)) == (100, {"1"})
    for axis in "xy":
        assert np.ptp([column(rows, f"{axis}{i}") for i in "1234"], axis=0) == pytest.approx(30, rel=0.1)


@pytest.mark.parametrize(("shift", "count"), [(0, 3), (50, 6)], ids=["dark ground", "cut"])
def test_identities_outlast_a_lost_camera_but_not_a_cut(shift, count):
    frames = [[(40 + 3 * n, y + shift * (n >= 40), 40, 16, 0) for y in (50, 150, 250)] for n in range(80)]
    rows = follow(frames, poses=[Pose(np.eye(3), int(n >= 40)) for n in range(80)])("tracks")
    assert (len(rows), len(identities(rows))) == (240, count)
    assert column(rows, "speed_px_s") == pytest.approx([90] * 120 + [np.nan] * 120, nan_ok=True)


def test_a_track_reaches_back_over_its_weak_boxes():
    frames = [boxes((30 + 2 * n, 100, 40, 16, 0), scores=0.2 if n < 60 else 0.8) for n in range(120)]
    assert column(follow(frames)("tracks"), "frame").tolist() == list(range(120))


def test_a_low_score_is_enough_for_one_that_drives():
    frames = [boxes((30 + 2 * n, 100, 40, 16, 0), (99, 300, 40, 16, 0), scores=0.35) for n in range(120)]
    assert [(row["state"], row["first_time_s"]) for row in follow(frames)("vehicles")] == [("moving", "0.0")]


def test_a_brief_box_is_a_false_alarm_unless_the_clip_ends_on_it():
    frames = [[(100, 100, 40, 16, 0)] * (10 <= n < 18) + [(300, 300, 40, 16, 0)] * (n >= 52) for n in range(60)]
    assert column(follow(frames)("tracks"), "cx").tolist() == [300] * 8


def test_near_and_whole_views_decide_the_class():
    def frame(n):
        length = 12 * 1.015 ** min(n, 110)  # and then it waits, half out of the picture
        place = (200, 6 * length, length) if n < 110 else (200, 400 - length / 3, length / 1.5)
        return boxes((*place, length / 2, 90), classes=int(75 <= n < 110), scores=0.9)

    table = follow(map(frame, range(200)), names=("car", "truck"))
    assert {row["class"] for row in table("tracks")} == {"truck"}
    assert [row["class"] for row in table("vehicles")] == ["truck"]


def test_one_that_turns_along_the_edge_stays_one_vehicle():
    path = drive([(60, 200), (60, 8), (380, 8)], 3)
    rows = follow([[path[n]] if n % 7 else [] for n in path])("tracks")
    assert identities(rows) == {"1"}


def test_a_weak_box_on_a_road_marking_does_not_hold_a_car_that_crosses_it():
    def frame(n):
        both = boxes((30 + 3 * n, 100, 40, 16, 0), (206, 105, 44, 16, 0), scores=[0.9, 0.2])
        return both[1:] if 56 <= n < 66 else both

    rows = follow(map(frame, range(110)))("tracks")
    assert identities(rows) == {"1"}
    assert column(rows, "cx") == pytest.approx(30 + 3 * np.arange(110), abs=10)


def test_a_track_does_not_begin_on_the_clutter_that_was_there_before():
    frames = [boxes((100, 100, 40, 16, 0), scores=0.2 if n < 120 else 0.9) for n in range(300)]
    assert column(follow(frames)("tracks"), "frame")[[0, -1]] == pytest.approx([120, 299], abs=1)


@pytest.mark.parametrize("others", ["car", "vehicle"])
def test_gsd_auto_is_not_misled_by_motorcycles(others):
    lengths, names = np.array([20.0, 20, 20, 45, 45]), ["motorcycle"] * 3 + [others] * 2
    assert calibrate(config.Calibration(gsd="auto"), lengths, names).metres_a_pixel == pytest.approx(0.1)
