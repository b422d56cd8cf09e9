import numpy as np
import pytest
from helpers import boxes, random_boxes, scored, shapely_iou

from yolo_obb.evaluation.matching import probiou
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import to_corners

CAR, FAR, NOTHING = (100, 100, 40, 16, 0), (300, 300, 40, 16, 0), Boxes.of()


@pytest.mark.parametrize("near_miss", [(100, 106, 40, 16, 0), (100, 100, 64, 25.6, 0)])
def test_a_near_miss_scores_nothing(near_miss):
    assert scored([(boxes(CAR), boxes(near_miss))]).map50 == 0
    assert scored([(boxes(CAR), boxes(near_miss))], overlap="probiou").map50 == 1


@pytest.mark.parametrize("form", ["all-points", "11-point"])
def test_perfect_predictions_score_exactly_one(form):
    labels = random_boxes(50, 500, classes=2)
    summary = scored([(labels, labels)], "ab", ap=form).summary()
    assert [summary[key] for key in ("mAP50", "mAP50-95", "precision", "recall")] == [1, 1, 1, 1]


def test_a_class_with_no_prediction_scores_zero_and_one_with_no_label_is_left_out():
    metrics = scored([(boxes(CAR, FAR, classes=[0, 1]), boxes(CAR, FAR, classes=[0, 2]))], "abc")
    assert {name: row["AP50"] for name, row in metrics["classes"].items()} == {"a": 1, "b": 0}
    assert metrics.map50 == 0.5


def test_a_detection_in_an_image_without_labels_counts_against_it():
    assert scored([(boxes(CAR), boxes(CAR, scores=0.8)), (NOTHING, boxes(CAR, scores=0.9))]).map50 == 0.5


def test_eleven_points():
    labels = boxes(*[(100 * i, 0, 40, 16, 0) for i in range(10)])
    found = Boxes.join([labels[:3], boxes(FAR), labels[3:4]]).replace(scores=np.linspace(0.9, 0.5, 5))
    assert scored([(labels, found)]).map50 == pytest.approx((3 + 0.8) / 10)
    assert scored([(labels, found)], ap="11-point").map50 == pytest.approx((4 + 0.8) / 11)


def test_an_ignored_label_is_neither_hit_nor_miss():
    labels = boxes(CAR, FAR, (500, 500, 40, 16, 0), ignored=[False, True, True])
    metrics = scored([(labels, boxes(FAR, FAR, CAR, scores=[0.9, 0.8, 0.7]))])
    assert (metrics.map, metrics["classes"]["car"]["labels"]) == (1, 1)
    assert metrics.confusion.tolist() == [[1, 0], [0, 0]]


def test_confusion_matrix():
    labels = boxes(CAR, FAR, (500, 0, 40, 16, 0), classes=[0, 0, 1])
    found = boxes(CAR, CAR, FAR, (500, 0, 40, 16, 0), classes=[0, 0, 1, 1], scores=[0.9, 0.8, 0.7, 0.1])
    assert scored([(labels, found)], "ab").confusion.tolist() == [[1, 0, 1], [1, 0, 0], [0, 1, 0]]


def naive_ap(images, wanted, threshold):
    verdicts, total = [], 0
    for labels, found in images:
        labels, found = labels[labels.classes == wanted], found[found.classes == wanted]
        table, taken = shapely_iou(found.corners, labels.corners), set()
        total += len(labels)
        for i in np.argsort(-found.scores):
            best = table[i].argmax()
            is_hit = table[i, best] >= threshold and best not in taken
            taken |= {best} if is_hit else set()
            verdicts.append((found.scores[i], is_hit))
    hits = np.array([is_hit for _, is_hit in sorted(verdicts, reverse=True)])
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return sum(precision[i:].max() for i in np.flatnonzero(hits)) / total


def test_crowded_scenes_score_as_a_naive_voc_does():
    random, images = np.random.default_rng(0), []
    for seed in range(4):
        labels = random_boxes(40, 150, seed, classes=2)
        found = labels[random.integers(40, size=70)]
        corners = found.corners + random.normal(0, 1.5, (70, 1, 2)) + random.normal(0, 0.5, (70, 4, 2))
        images.append((labels, found.replace(corners=corners, scores=random.random(70))))
    metrics = scored(images, "ab")
    for index, name in enumerate("ab"):
        expected = [naive_ap(images, index, threshold) for threshold in np.linspace(0.5, 0.95, 10)]
        assert metrics.classes[name].ap == pytest.approx(expected)
    assert 0.1 < metrics.map < metrics.map50 < 0.9


def test_probiou_is_ultralytics():
    import torch

    import yolo_obb.utils.upstream  # noqa: F401 (imports Ultralytics quietly)

    # isort: split
    from ultralytics.utils.metrics import probiou as theirs

    first, second = np.random.default_rng(0).uniform((0, 0, 30, 10, -90), (9, 9, 50, 20, 90), (2, 30, 5))
    expected = theirs(*(torch.tensor(side * (1, 1, 1, 1, np.pi / 180)) for side in (first, second)))
    assert probiou(to_corners(first), to_corners(second)) == pytest.approx(expected.flatten().numpy(), abs=1e-4)
