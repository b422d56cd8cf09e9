"""The bundled weights, and zoom=auto."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from flights import filmed, ground
from helpers import scored, write_video, write_yaml

from yolo_obb import YOLO, InputError
from yolo_obb.checkpoints.native import read_metadata
from yolo_obb.config import catalog
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media.images import write_image

SCENE, LABELS = Scene(5000, 384, 512).frame()
LABELS = LABELS.replace(classes=0 * LABELS.classes)


@pytest.fixture(scope="module")
def bundled():
    return YOLO()


@pytest.fixture
def passes(monkeypatch):
    """The shape of each input to the network."""
    shapes, pixels = [], Pipeline._pixels
    monkeypatch.setattr(
        Pipeline, "_pixels", lambda self, batch: shapes.append(batch[0][1].pixels.shape[:2]) or pixels(self, batch)
    )
    return shapes


def vehicle_ap(labels, result):
    return scored([(labels, result.detections.replace(classes=0 * result.detections.classes))]).map50


def enlarged(factor):
    return cv2.resize(
        SCENE, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    )


def test_they_are_small_and_are_used_when_no_model_is_named(command):
    names = catalog.BUNDLED_WEIGHTS, catalog.BUNDLED_CLASSIFIER
    assert sum((catalog.bundled("models") / name).stat().st_size for name in names) < 15e6
    write_image(Path("a.png"), SCENE)
    outcome = command("predict", source="a.png")
    assert "bundled weights" in outcome.err and "zoom=auto chose 1" in outcome.err
    assert outcome.summary["detections"] >= 0.8 * (~LABELS.ignored).sum()


@pytest.mark.parametrize("factor", [0.5, 1, 2, 4, 8])
def test_vehicles_are_found_at_any_size(factor, bundled):
    (result,) = bundled(enlarged(factor))
    assert vehicle_ap(LABELS.replace(corners=LABELS.corners * factor), result) > 0.8
    assert 0.4 < result.zoom * factor < 3.5  # at half size, the second pass may do the enlarging


def test_a_tilted_still_gets_a_second_pass_for_its_far_rows(bundled, passes):
    far, near = np.hstack([enlarged(0.5)] * 3), enlarged(1.5)
    (result,) = bundled(np.vstack([far, near]))
    assert result.zoom == 1 and len(passes) == 2 and passes[1][1] == 2 * 768 and passes[1][0] < 768
    tiles = [LABELS.replace(corners=LABELS.corners * 0.5 + (256 * n, 0)) for n in range(3)]
    labels = Boxes.join([*tiles, LABELS.replace(corners=LABELS.corners * 1.5 + (0, 192))])
    assert vehicle_ap(labels, result) > max(vehicle_ap(labels, bundled(np.vstack([far, near]), zoom=1)[0]), 0.8)


def test_the_old_class_vehicle_still_selects_and_scores(bundled):
    assert set(bundled.names.values()) == {"car", "van", "bus", "truck", "motorcycle"}
    (every,), (vehicles,) = bundled(SCENE), bundled(SCENE, classes="vehicle")
    assert len(vehicles) == (every.obb.cls < 4).sum() > 10
    write_image(Path("images/a.png"), SCENE)
    write_image(Path("images/empty.png"), np.full_like(SCENE, 90))
    write_labels(Path("labels/a.txt"), LABELS[~LABELS.ignored], 384, 512)
    assert bundled.val(data=write_yaml("data.yaml", val="images", names=["vehicle"])).map50 > 0.8


def test_the_right_scale_costs_one_pass(bundled, passes):
    bundled(enlarged(1.5))
    assert passes == [(576, 768)]


def test_an_empty_scene_stays_empty_and_is_not_enlarged(bundled, passes):
    (result,) = bundled(cv2.blur(ground(512, 640) // 4 + 80, (9, 9)))
    assert (len(result), result.zoom, max(passes)) == (0, 1, (512, 640))


def test_the_zoom_does_not_depend_on_conf_or_on_other_images(bundled):
    alone = [bundled(enlarged(factor))[0].zoom for factor in (4, 0.5)]
    for conf in (0.01, 0.6):
        results = bundled([enlarged(4), enlarged(0.5)], conf=conf)
        assert [result.zoom for result in results] == alone
        assert results[0].obb.conf.min() > conf


def test_a_video_copes_with_an_empty_start_and_follows_a_climb(bundled, passes):
    heights = np.geomspace(4, 1, 60)
    views = [affine.shift(512, 384) @ affine.stretch(factor, factor) @ affine.shift(-230, -290) for factor in heights]
    write_video(
        "clip.mp4",
        [np.full((768, 1024, 3), 90, np.uint8)] * 10 + [filmed(SCENE, view, (768, 1024)) for view in views],
        rate=10,
    )
    zooms = np.array([result.zoom for result in bundled("clip.mp4")])
    assert zooms[0] == 1 and zooms[12] <= 0.5 and zooms[-1] >= 2 * zooms[12]
    assert len(passes) < 1.4 * 70


def test_a_model_that_knows_no_size_says_so():
    with pytest.raises(InputError, match="does not record how large"):
        YOLO("fastdet.yaml")(SCENE, zoom="auto")


@pytest.mark.usefixtures("no_compiling")
def test_training_starts_from_them_when_no_model_is_named(command, scenes):
    outcome = command("train", data=scenes, epochs=1, val=False, plots=False)
    assert "not loaded: row 12 (detect): classes.0.2\n" in outcome.err
    assert outcome.summary["mAP50"] > 0.8
    assert read_metadata(Path(outcome.summary["model"])).zoom == 1
