"""The crop classifier's part in the pipeline."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import boxes

from yolo_obb import YOLO
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.inference.classifier import ClassRefiner, cut_crops, relative_sizes
from yolo_obb.loader import runtimes
from yolo_obb.media.frames import Frame, Timing

NAMES = ["car", "van", "bus", "truck", "motorcycle"]
RED = np.full((200, 300, 3), (0, 0, 200), np.uint8)
TRUCK, BACKGROUND = [0.05, 0.05, 0.1, 0.8, 0, 0], [0.2, 0.016, 0, 0, 0, 0.784]
SCENE = Scene(5000, 384, 512).frame()[0]


class Answers:
    """A classifier that gives these probabilities at its calls, in turn, and then the last for good."""

    def __init__(self, *answers):
        self.answers, self.counts = answers, []

    def __call__(self, crops, sizes, half=None):
        self.counts.append(len(crops))
        return np.tile(self.answers[min(len(self.counts), len(self.answers)) - 1], (len(crops), 1))


def refined(answer, detections, groups=None, is_any_class=False, image=RED):
    return ClassRefiner(Answers(answer), NAMES).refine(Frame(image, ""), detections, groups, is_any_class)


def test_a_crop_is_centred_on_its_box_at_one_scale():
    image = np.zeros((200, 300, 3), np.uint8)
    image[40:60, 100:140] = image[100:140, 180:260] = 255
    for crop in cut_crops(image, boxes((120, 50, 40, 20, 0), (220, 120, 80, 40, 0)).corners):
        rows, columns = np.nonzero(crop[..., 0] > 127)
        assert (columns.mean(), rows.mean()) == pytest.approx((31.5, 31.5), abs=0.1)
        assert np.ptp(columns) + 1 == pytest.approx(64 / 1.3, abs=1)


def test_size_is_relative_to_the_neighbours():
    near, far = (boxes(*[(20 * n, y, size, size / 2, 0) for n in range(8)]).corners for y, size in ((500, 80), (0, 20)))
    sizes = relative_sizes(boxes((70, 490, 80, 40, 0), (70, 10, 40, 20, 0)).corners, np.vstack([near, far]))
    assert sizes == pytest.approx([0, np.log(2)])


def test_it_changes_the_class_and_lowers_the_score_of_background():
    car = boxes((100, 100, 40, 20, 0), scores=0.8)
    assert (refined(TRUCK, car).classes[0], refined(TRUCK, car).scores[0]) == (3, pytest.approx(0.8 * 0.8 ** (1 / 3)))
    assert refined(BACKGROUND, car, is_any_class=True).scores[0] == pytest.approx(0.8 * 0.216)


def test_in_scoring_each_box_keeps_its_class():
    both = boxes((100, 100, 40, 20, 0), (100, 100, 40, 20, 0), classes=[0, 3], scores=[0.5, 0.3])
    assert refined(TRUCK, both, np.eye(5)).classes.tolist() == [3, 0]


def test_thermal_pictures_and_tiny_boxes_are_left_alone():
    assert refined(TRUCK, boxes((100, 100, 40, 20, 0)), image=np.full_like(RED, 90)).classes[0] == 0
    assert refined(TRUCK, boxes((100, 100, 8, 4, 0))).classes[0] == 0


def test_in_video_an_object_is_looked_at_twice_a_second_and_remembered():
    answers = Answers(TRUCK, TRUCK, [0.7, 0, 0, 0.3, 0, 0])
    refiner, classes = ClassRefiner(answers, NAMES), []
    for index in range(12):
        frame = Frame(RED, "a.mp4", "a", index, Timing(index, 1, Fraction(1, 10)))
        classes += refiner.refine(frame, boxes((60 + 5 * index, 100, 40, 20, 0)), None, True).classes.tolist()
    assert classes == [3] * 12 and answers.counts == [1, 1, 1]


def test_classes_selects_after_it_and_the_key_turns_it_off(monkeypatch):
    monkeypatch.setattr(runtimes, "_classify", Answers([0, 0, 1, 0, 0, 0]))
    model = YOLO()
    assert len(model(SCENE, classes="bus")[0]) >= 10 and not len(model(SCENE, classes="car")[0])
    assert len(model(SCENE, classes="car", classifier=False)[0]) >= 5


def test_conf_keeps_exactly_the_boxes_that_score_more():
    model = YOLO()
    every = model(SCENE, conf=0.02, zoom=1)[0].obb.conf
    assert len(model(SCENE, conf=0.4, zoom=1)[0]) == (every > 0.4).sum() > 5


def test_both_runtimes_give_the_same_probabilities(monkeypatch):
    image, labels = Scene(5000, 384, 512).frame()
    crops = cut_crops(image, np.vstack([labels.corners] * 3))
    inputs = {"crops": crops, "sizes": np.zeros(len(crops), np.float32)}
    usual, in_float32 = (runtimes._classify(*inputs.values(), half) for half in (None, False))
    monkeypatch.setattr(runtimes, "find_spec", lambda name: None)
    in_onnx = runtimes._open_classifier.__wrapped__(None)(inputs)
    assert in_onnx == pytest.approx(usual, abs=0.05) and in_onnx == pytest.approx(in_float32, abs=1e-3)
    assert usual.sum(1) == pytest.approx(1, abs=0.02) and len(crops) > 32
