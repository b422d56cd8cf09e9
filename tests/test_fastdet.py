from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import boxes, iou_matrix, random_boxes, targets_of, write_yaml

from yolo_obb import YOLO, config
from yolo_obb.checkpoints.native import read_metadata
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.export.checking import noise
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.overlap import areas, nms, trim_to_frame
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.geometry.tiles import visible_fractions
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.loader import open_model
from yolo_obb.media.images import write_image
from yolo_obb.nn.deploy import Decode
from yolo_obb.nn.heads import direct_coder
from yolo_obb.nn.heads.direct import DirectOBB
from yolo_obb.nn.losses import aligned_iou
from yolo_obb.training.appearance import photometric_augment
from yolo_obb.training.augment import Sample, paste_object
from yolo_obb.training.images import TrainingImages
from yolo_obb.training.mining import HardNegatives
from yolo_obb.training.muon import Muon
from yolo_obb.training.schedule import Schedule
from yolo_obb.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_compiling")
IN_RADIANS = np.array([1, 1, 1, 1, np.pi / 180])


@pytest.mark.parametrize("length", [2, 2.01, 2.5, 6, 40])
def test_the_box_code_is_exact_and_has_no_jump(length):
    rectangles = np.array([(5.2, 3.1, length, 2, degrees) for degrees in range(-180, 181)])
    cells = torch.tensor([[4.0, 3]])
    codes = direct_coder.encode(torch.tensor(rectangles * IN_RADIANS), cells)
    decoded = direct_coder.decode(codes, cells).numpy() / IN_RADIANS
    assert iou_matrix(to_corners(rectangles), to_corners(decoded)).diagonal() == pytest.approx(1, abs=1e-4)
    assert codes.diff(dim=0).abs().max() < 0.11


def test_the_smooth_iou_follows_the_exact_one():
    random = np.random.default_rng(0)
    labels = to_rectangles(random_boxes(300, 5000).corners)
    found = labels + random.normal(0, (1, 1, 2, 1, 3), labels.shape)
    found[::2] = found[::2, [0, 1, 3, 2, 4]] + (0, 0, 0, 0, 90)
    smooth = aligned_iou(torch.tensor(found * IN_RADIANS), torch.tensor(labels * IN_RADIANS)).numpy()
    exact = iou_matrix(to_corners(found), to_corners(labels)).diagonal()
    assert np.abs(smooth - exact).mean() < 0.06
    assert np.corrcoef(smooth, exact)[0, 1] > 0.9


@pytest.mark.parametrize("split", [1, 2, 4])
def test_each_part_of_a_cell_decodes_the_box_that_it_learnt(split):
    torch.manual_seed(0)
    head, labels = DirectOBB([16], [8], 1, split=split), boxes((18, 12, 7, 3.5, 90), (22, 12, 7, 3.5, 90))
    feature_map = torch.randn(1, 16, 3, 5, requires_grad=True)
    optimiser = torch.optim.Adam([feature_map, *head.parameters()])
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / 200)
        optimiser.zero_grad()
        sum(head.loss([feature_map], targets_of([labels])).values()).backward()
        optimiser.step()
    with torch.no_grad():
        _, corners, _ = Decode(head)(torch.tensor(0.5), *head([feature_map])[0])
    overlaps = iou_matrix(labels.corners, corners.numpy())
    assert overlaps.max(1).min() > 0.9 and overlaps.max(0).min() > 0.9


def test_voting_averages_close_boxes_and_keeps_rectangles():
    found = boxes((0, 0, 40, 16, 89), (3, 0, 16, 44, 3), (0, 18, 40, 16, 90), scores=[0.8, 0.4, 0.3])
    (corners,) = nms(found, 0.3, vote=True).corners
    assert to_rectangles(corners[None])[0] == pytest.approx([1, 0, 41.3, 16, -89.6], abs=0.1)
    assert (corners[1] - corners[0]) @ (corners[2] - corners[1]) == pytest.approx(0, abs=1e-9)


def test_trimming_keeps_the_angle_and_all_that_shows():
    found = boxes((5, 50, 40, 16, 0), (50, 50, 40, 16, 30), (-4, 100, 48, 20, 50), (-99, 0, 40, 16, 0))
    cut = trim_to_frame(found.corners, 200, 200)
    assert to_rectangles(cut[:2]) == pytest.approx(np.array([(12.5, 50, 25, 16, 0), (50, 50, 40, 16, 30)]))
    shown = [visible_fractions(corners, (0, 0, 200, 200)) * areas(corners) for corners in (found.corners, cut)]
    assert shown[1] == pytest.approx(shown[0])
    assert to_rectangles(cut)[2, 4] == pytest.approx(50)
    assert areas(cut)[2] < 0.7 * 48 * 20


@pytest.mark.parametrize("shape", [(24, 8, 3, 3), (48, 16, 1, 1)])
def test_muon_takes_pytorchs_steps(shape):
    torch.manual_seed(0)
    kernel = torch.randn(shape).to(memory_format=torch.channels_last)
    start, matrix = kernel.clone(), kernel.flatten(1).clone()
    ours = Muon([{"params": [kernel], "weight_decay": 0.1}], 0.05, 0.9, torch.float32)
    theirs = torch.optim.Muon([matrix], 0.05, 0.1, 0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step(), theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.04 * (kernel - start).norm()


def test_an_overflow_in_float16_skips_both_optimisers():
    settings = config.Train(optimizer="Muon", amp=False, nbs=1)
    trainer = Trainer(open_model(Path("fastdet.yaml")).network, settings, config.LossGains(), torch.device("cpu"))
    trainer._scaler = torch.amp.GradScaler("cpu")
    before = [tensor.clone() for tensor in trainer.network.parameters()]
    trainer.accumulate_gradients(
        torch.from_numpy(noise(2, 64, 64)), targets_of([boxes((30, 30, 40, 16, 0))] * 2), (1, 1)
    )
    next(trainer.network.parameters()).grad[0] = torch.nan
    trainer.update(Schedule(settings, 16, 1))
    torch.testing.assert_close(list(trainer.network.parameters()), before, atol=0, rtol=0)


def test_a_pasted_object_lies_in_its_label_and_covers_no_other():
    source, label = np.zeros((100, 100, 3), np.uint8), boxes((50, 50, 40, 16, 30))
    cv2.fillConvexPoly(source, ((label.corners[0] - 0.5) * 16).astype(np.int32), (255, 255, 255), shift=4)
    for seed in range(10):
        sample = Sample(np.zeros((256, 256, 3), np.uint8), boxes((128, 128, 200, 40, 0)))
        pixels, labels = paste_object(
            sample, source, label, config.Train(degrees=180, scale=0.2), np.random.default_rng(seed)
        )
        lit = to_corners(
            to_rectangles(
                cv2.convexHull(cv2.findNonZero((pixels[..., 0] > 128).astype(np.uint8))).reshape(1, -1, 2) + 0.5
            )
        )
        assert iou_matrix(labels.corners[1:], np.concatenate([lit, labels.corners[:1]]))[0] == pytest.approx(
            [1, 0], abs=0.15
        )


@pytest.mark.parametrize("name", ["shadow", "grey", "invert", "contrast", "blur", "noise", "jpeg"])
def test_each_change_of_appearance_moves_nothing(name):
    image = Scene(1).frame()[0]
    image = image[..., [1, 1, 1]].copy() if name == "invert" else image
    changed = photometric_augment(image, config.Train(hsv=0, **{name: 1}), np.random.default_rng(1))[..., ::-1]
    assert (changed != image).mean() > 0.05
    edges = [np.abs(cv2.Laplacian(cv2.blur(one.mean(2), (5, 5)), -1)) for one in (image, changed)]
    assert cv2.phaseCorrelate(*edges)[0] == pytest.approx((0, 0), abs=0.6)


def test_mining_keeps_false_alarms_and_no_labelled_object(few_scenes):
    images = TrainingImages(load_split(read_dataset(few_scenes), "train"), config.Train(imgsz="native"))

    class SeesEveryLabel(Backend):
        def __call__(self, pixels, conf):
            index = next(n for n in range(4) if np.array_equal(images.image(n)[..., ::-1], pixels[0]))
            corners = Boxes.join([images.labels(index), boxes((-50, 10 * index, 20, 8, 0))]).corners
            return Candidates(np.zeros(len(corners), int), corners, np.full((len(corners), 1), 0.9))

    alarms, random = HardNegatives(images, 0), np.random.default_rng(0)
    for expected in (2, 4, 4):
        alarms.search(SeesEveryLabel(), open_model(None).metadata, 1.5 * 160**2)
        assert len(alarms) == expected
    assert {(index, *point.round()) for index, point in (alarms.draw(random) for _ in range(50))} == {
        (n, -50, 10 * n) for n in range(4)
    }


def test_it_learns_mixed_sizes_of_image_and_a_rare_large_class_with_no_other_key():
    for seed in range(70):
        image, labels = Scene(seed, *[(128, 160), (256, 256), (192, 400)][seed % 3]).frame()
        labels = labels[~labels.ignored].replace(classes=np.zeros((~labels.ignored).sum(), int))
        if seed % 6 == 1:
            ship = boxes((128, 128, 150, 44, 37 * seed), classes=1)
            cv2.fillConvexPoly(image, ship.corners[0].astype(np.int32), (255, 0, 255))
            labels = Boxes.join([labels[iou_matrix(labels.corners, ship.corners)[:, 0] == 0], ship])
        split = "train" if seed < 56 else "val"
        write_image(Path(f"images/{split}/{seed}.png"), image)
        write_labels(Path(f"labels/{split}/{seed}.txt"), labels, *image.shape[:2])
    data = write_yaml("data.yaml", train="images/train", val="images/val", names=["vehicle", "ship"])
    metrics = YOLO("fastdet.yaml").train(data=data, epochs=8, val=False, plots=False)
    assert min(scores.ap[0] for scores in metrics.classes.values()) > 0.8


def test_huge_objects_are_trained_on_smaller(few_scenes):
    for name in ("train", "val"):
        split = load_split(read_dataset(few_scenes), name)
        for index in range(len(split)):
            write_image(Path(f"images/{name}/{index}.jpg"), cv2.resize(split.image(index), None, fx=6, fy=6))
            write_labels(Path(f"labels/{name}/{index}.txt"), split.labels(index), 160, 160)
    data = write_yaml("data.yaml", train="images/train", val="images/val", names=["car", "truck"])
    metadata = read_metadata(Path(YOLO("fastdet.yaml").train(data=data, epochs=1, plots=False)["model"]))
    assert (metadata.zoom, metadata.object_length) == (0.25, pytest.approx(46, abs=5))
