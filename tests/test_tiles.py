import zipfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from helpers import boxes, iou_matrix, random_boxes, scored

from yolo_obb.datasets.synthetic import Scene
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.overlap import nms
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.geometry.tiles import merge_tiles, tile_windows
from yolo_obb.inference.submission import Submission
from yolo_obb.inference.views import Scaling
from yolo_obb.media.images import write_image

TWO_TILES = tile_windows(1024, 1848, 1024, 200)


def seen_through(labels, window):
    """What a perfect detector finds in a tile: each object's visible part, with fragments scored highest."""
    parts = shapely.intersection(shapely.polygons(labels.corners), shapely.box(*window))
    shares = shapely.area(parts) / shapely.area(shapely.polygons(labels.corners))
    visible = np.flatnonzero(shares > 0.05)
    corners = [to_corners(to_rectangles(shapely.get_coordinates(parts[index])[None]))[0] for index in visible]
    return Boxes.of(corners, labels.classes[visible], np.where(shares[visible] < 0.999, 0.9, 0.8))


def test_windows():
    assert tile_windows(900, 2000, 1024, 200).tolist() == [[0, 0, 1024, 900], [824, 0, 1848, 900], [976, 0, 2000, 900]]
    assert Scaling("native").windows(1080, 1920).tolist() == [[0, 0, 1920, 1080]]
    assert Scaling("native").windows(2160, 3840).tolist()[-1] == [1820, 980, 3840, 2160]
    assert Scaling(512, tile=1024).scaled(600, 1024) == (300, 512)


def test_a_scenes_labels_survive_tiling_and_merging():
    labels = random_boxes(4000, 3900, classes=2)
    labels = nms(labels.replace(corners=labels.corners + 50), 0, across_classes=True)
    windows = tile_windows(4000, 4000, 1024, 200)
    merged = merge_tiles([seen_through(labels, window) for window in windows], windows, 0.5)
    assert len(merged) == len(labels) > 2000
    assert scored([(labels, merged)], "ab").map == 1


def test_long_neighbours_on_a_seam_both_survive():
    step = 14 / np.sqrt(2)
    pair = boxes((1000, 500, 120, 12, 45), (1000 + step, 500 - step, 120, 12, 45))
    assert len(nms(pair, 0.1)) == 2
    merged = merge_tiles([seen_through(pair, window) for window in TWO_TILES], TWO_TILES, 0.1)
    assert len(merged) == 2
    assert iou_matrix(pair.corners, merged.corners).max(1).min() > 0.99


@pytest.mark.parametrize("fragment_class", [0, 1])
def test_a_whole_box_beats_a_better_scored_fragment(fragment_class):
    truth = boxes((1020, 500, 120, 30, 0), scores=0.8)
    merged = merge_tiles([boxes((991, 500, 62, 30, 0), classes=fragment_class, scores=0.9), truth], TWO_TILES, 0.5)
    assert iou_matrix(merged.corners, truth.corners).tolist() == [[pytest.approx(1)]]


@pytest.mark.parametrize("rectangle", [(924, 500, 500, 60, 0), (924, 924, 700, 50, 30), (1400, 500, 1500, 80, 10)])
def test_an_object_longer_than_the_overlap_comes_back_once_and_whole(rectangle):
    truth, windows = boxes(rectangle), tile_windows(1848, 2672, 1024, 200)
    merged = merge_tiles([seen_through(truth, window) for window in windows], windows, 0.5)
    assert iou_matrix(merged.corners, truth.corners).tolist() == [[pytest.approx(1, abs=0.1)]]


def test_a_small_object_inside_a_large_one_stays():
    harbour, ship = boxes((1100, 500, 300, 200, 0), classes=1), boxes((1010, 500, 26, 10, 0))
    assert len(merge_tiles([ship, harbour], TWO_TILES, 0.5)) == 2


@pytest.mark.parametrize("batch", [1, 4])
def test_a_tiled_scene_scores_as_the_whole_one_does(model, batch):
    image, labels = Scene(77, 600, 700).frame()
    whole, tiled = (
        scored([(labels, model(image, conf=0.05, runtime="onnx", **keys)[0].detections)], "ab").map50
        for keys in ({"tile": 0}, {"tile": 192, "tile_overlap": 72, "batch": batch})
    )
    assert tiled > max(whole - 0.03, 0.8)


def test_a_submission_names_the_scene_and_places_the_box_in_it(tmp_path):
    submission = Submission(["small vehicle", "ship"], 0.5)
    submission.add("P0001__1__824___0", boxes((100, 100, 40, 16, 0), scores=0.9), 1024, 1024)
    submission.add("P0001__1__0___0", boxes((924, 100, 40, 16, 0), scores=0.8), 1024, 1024)
    submission.write(tmp_path)
    assert (
        Path("Task1_small-vehicle.txt").read_text() == "P0001 0.90000 904.0 92.0 944.0 92.0 944.0 108.0 904.0 108.0\n"
    )
    assert Path("Task2_small-vehicle.txt").read_text() == "P0001 0.90000 904.0 92.0 944.0 108.0\n"
    assert zipfile.ZipFile("Task1.zip").namelist() == ["Task1_small-vehicle.txt", "Task1_ship.txt"]


def test_predict_writes_a_submission_for_whole_scenes(command, weights):
    image, labels = Scene(77, 300, 500).frame()
    write_image(Path("scenes/P0002.png"), image)
    command("predict", model=weights, source="scenes", tile=256, save_dota=True, save=False)
    rows = [line.split() for line in Path("runs/predict/exp/dota/Task1_car.txt").read_text().splitlines()]
    values = np.array([row[1:] for row in rows], float)
    assert {row[0] for row in rows} == {"P0002"}
    assert values[:, 0].min() < 0.25
    assert scored([(labels[labels.classes == 0], Boxes.of(values[:, 1:], 0, values[:, 0]))]).map50 > 0.8
