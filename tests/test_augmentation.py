import cv2
import numpy as np
import pytest
from helpers import boxes, write_file, write_yaml

from yolo_obb import config
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.drawing import cut_out
from yolo_obb.training.augment import crop_labels
from yolo_obb.training.batches import Batches, BatchIndex
from yolo_obb.training.images import TrainingImages

GEOMETRY = {"mosaic": 0, "degrees": 180, "scale": 0.25, "flipud": 0.5}


@pytest.fixture
def batches(tmp_path):
    """Batches of one black image with two red boxes."""
    image, labels = np.zeros((300, 400, 3), np.uint8), boxes((100, 80, 60, 24, 30), (300, 200, 40, 20, -70))
    cv2.fillPoly(image, ((labels.corners - 0.5) * 16).round().astype(np.int32), (0, 0, 255), shift=4)
    write_file("images/a.png", cv2.imencode(".png", image)[1].tobytes())
    write_labels(tmp_path / "labels/a.txt", labels, 300, 400)
    split = load_split(read_dataset(write_yaml("data.yaml", train="images", names=["car"])), "train")

    def make(trim=False, **keys):
        settings = config.Train(**{"hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "batch": 40} | GEOMETRY | keys)
        metadata = Metadata(architecture={}, names=["car"], stride=32, inference={"padding": 0, "trim": trim})
        return Batches(TrainingImages(split, settings), settings, metadata)

    return make


@pytest.mark.parametrize("mosaic", [0, 1])
@pytest.mark.parametrize("size", [{"imgsz": 320}, {"imgsz": (256, 384)}, {"imgsz": "native", "crop": 128, "zoom": 1.2}])
def test_labels_follow_the_pixels(batches, size, mosaic):
    batch = batches(mosaic=mosaic, **size)[BatchIndex(0, 0)]
    targets, limits, fills = batch.targets, batch.images.shape[2:0:-1], []
    for index, image in enumerate(batch.images.numpy()):
        own = targets.where(targets.images == index)
        unexplained = image[..., 0].copy()
        for corners, ignored in zip(own.corners.numpy(), own.ignored, strict=True):
            cv2.fillPoly(unexplained, [corners.round().astype(np.int32)], 0)
            if not ignored and ((corners > 0) & (corners < limits)).all():
                assert np.linalg.norm(corners[1] - corners[0]) > np.linalg.norm(corners[2] - corners[1])
                fills.append(cut_out(image, corners)[..., 0].mean() / 255)
        assert (unexplained > 127).sum() < 330 + 100 * len(own.corners)  # a tenth of a box, and outlines
    assert len(fills) > 5
    assert np.median(fills) > 0.93
    assert min(fills) > (0.35 if mosaic else 0.9)  # a mosaic's window may cut a box


def test_cropping_never_bends_a_box():
    kept = crop_labels(boxes((-4, 100, 48, 20, 50), (4, 100, 48, 20, 50), (-40, 100, 48, 20, 50)), 200, 200, 0.4)
    assert to_rectangles(kept.corners) == pytest.approx(np.array([(-4, 100, 48, 20, 50), (4, 100, 48, 20, 50)]))
    assert kept.ignored.tolist() == [True, False]


def test_a_model_that_trims_learns_the_part_of_a_cut_object_that_shows(batches):
    labels = boxes((-4, 100, 48, 20, 0), (-18, 50, 48, 20, 0), (-40, 100, 48, 20, 0))
    kept = crop_labels(labels, 200, 200, 0.3, trims=True)
    assert to_rectangles(kept.corners)[:, :4] == pytest.approx(np.array([(10, 100, 20, 20), (3, 50, 20, 6)]))
    assert kept.ignored.tolist() == [False, True]
    keys = {"imgsz": "native", "crop": 64, "degrees": 0, "scale": 0, "background": 0}
    whole, cut = (batches(trim, **keys)[BatchIndex(0, 0)].targets.corners for trim in (False, True))
    assert whole.shape == cut.shape and (cut - 32).abs().mean() < (whole - 32).abs().mean()


def test_the_closing_epochs_ease_the_augmentation(batches):
    crops = batches(imgsz="native", crop=160, background=0, scale=0.5, mixup=1, shadow=1, close_augment=0)
    varied, plain = (crops[BatchIndex(0, 0, is_closing)] for is_closing in (False, True))
    assert len(set(to_rectangles(varied.targets.corners.numpy())[:, 2].round())) > 10
    assert set(to_rectangles(plain.targets.corners.numpy())[:, 2].round()) == {40, 60}
    assert plain.images.flatten(1).amax(1).min() == 255 > varied.images.flatten(1).amax(1).min()


def test_crops_are_at_native_size_and_mostly_near_objects(batches):
    def sample(background):
        return batches(imgsz="native", crop=96, scale=0, background=background, batch=100)[BatchIndex(0, 0)].targets

    assert set(to_rectangles(sample(0).corners.numpy())[:, 2].round()) == {40, 60}
    assert len(sample(0).images.unique()) == 100
    assert 5 < len(sample(1).images.unique()) < 60


def test_mixup_keeps_both_samples_labels(batches):
    batch = batches(imgsz=320, mixup=1, degrees=0, scale=0, translate=0)[BatchIndex(0, 0)]
    assert len(batch.targets.images) == 4 * 40
    assert ((batch.images[..., 0] > 90) & (batch.images[..., 0] < 165)).float().mean() > 0.015


def test_a_batch_depends_only_on_the_seed_and_its_place(batches):
    def pixels(place, seed=0):
        return batches(imgsz=96, seed=seed, batch=2, mosaic=0.5, hsv_v=0.5)[place].images

    assert pixels(BatchIndex(1, 2)).equal(pixels(BatchIndex(1, 2)))
    assert not any(
        pixels(BatchIndex(1, 2)).equal(other) for other in (pixels(BatchIndex(2, 2)), pixels(BatchIndex(1, 2), seed=1))
    )


def test_lodets_mixup_weighs_each_label_by_its_share(batches):
    targets = batches(imgsz=320, mixup=1, mixup_beta=1.5, mixup_weighted=True, degrees=0, scale=0, translate=0)[
        BatchIndex(0, 0)
    ].targets
    assert targets.weights.view(40, 4).sum(1).numpy() == pytest.approx(2)
    assert targets.weights.std() > 0.2


def test_multi_scale_redraws_the_size_every_ten_steps_and_scales_the_content(batches):
    made = batches(imgsz=400, multi_scale=(0.48, 0.96), batch=1, scale=0, degrees=0, translate=0)
    drawn = [made[BatchIndex(0, step)] for step in range(0, 200, 5)]
    widths = [batch.images.shape[2] for batch in drawn]
    assert widths[::2] == widths[1::2]
    assert {192, 384} <= set(widths) <= set(range(192, 385, 32))
    assert [to_rectangles(batch.targets.corners.numpy())[0, 2] for batch in drawn] == pytest.approx(
        [60 * w / 416 for w in widths]
    )
