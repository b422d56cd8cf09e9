"""Ultralytics' models here, against Ultralytics itself. This is also the contract test of each name that we import."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import calibrate, random_boxes, targets_of, write_file

import yolo_obb.utils.upstream  # noqa: F401 (imports Ultralytics offline)
from yolo_obb import YOLO, config
from yolo_obb.checkpoints.native import read_tensors
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.loader import open_model, open_pipeline

FAMILIES = ["yolov8n-obb", "yolo11n-obb", "yolo26n-obb"]
IMAGES = np.random.default_rng(0).integers(256, size=(2, 96, 160, 3), dtype=np.uint8)
PLANES = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255


def their_checkpoint(name):
    """Written by Ultralytics, with random weights."""
    import ultralytics

    torch.manual_seed(0)
    theirs = ultralytics.YOLO(f"{name}.yaml")
    calibrate(theirs.model, torch.rand(4, 3, 96, 160))
    theirs.save("theirs.pt")  # not one of their own names, which they would try to download
    return Path("theirs.pt"), ultralytics.YOLO("theirs.pt").model


@pytest.mark.parametrize("name", [*FAMILIES, "yolo11m-obb"])
def test_an_imported_checkpoint_gives_their_boxes(name):
    path, theirs = their_checkpoint(name)
    theirs.end2end = False
    expected = theirs(PLANES[:1])[0][0].T.detach().numpy()
    found = open_pipeline(open_model(path), config.Predict(runtime="onnx")).backend(IMAGES[:1], -1)
    corners = to_corners(np.column_stack([expected[:, :4], np.degrees(expected[:, -1])]))
    assert corners.std(0).min() > 10
    assert np.abs(found.corners - corners).max() < 0.1
    assert np.abs(found.scores - expected[:, 4:-1]).max() < 1e-3


@pytest.mark.parametrize("name", ["yolov8n-obb", "yolo26n-obb"])
def test_our_loss_is_theirs(name):
    from ultralytics.utils.loss import v8OBBLoss

    path, theirs = their_checkpoint(name)
    network, labels = open_model(path).network, [random_boxes(12, 96, seed, classes=80) for seed in (0, 1)]
    labels = [boxes.replace(scores=np.ones(12)) for boxes in labels]
    targets, rectangles = targets_of(labels, network.head.nc), to_rectangles(Boxes.join(labels).corners)
    rectangles[:, 4] = np.radians((rectangles[:, 4] + 45) % 180 - 45)
    batch = {
        "batch_idx": targets.images,
        "cls": targets.classes,
        "bboxes": torch.tensor(rectangles / (160, 96, 160, 96, 1)).float(),
    }
    theirs.args = SimpleNamespace(box=1, cls=1, dfl=1, angle=1)
    predictions = theirs(PLANES)[1]
    expected = v8OBBLoss(theirs).loss(predictions.get("one2many", predictions), batch)[0] / 2
    found = network.head.loss(network.maps(torch.from_numpy(IMAGES)), targets)
    assert [found[term].item() for term in ("box", "cls", "dfl", "angle")] == pytest.approx(expected.tolist(), rel=0.02)


def test_a_checkpoint_converts_to_our_format(command):
    path, _ = their_checkpoint("yolo26n-obb")
    converted = command("export", model=path, format="safetensors").summary["file"]
    first, second = (YOLO(model)(IMAGES[0], conf=0, imgsz=160, runtime="pytorch")[0] for model in (path, converted))
    assert len(first) > 9
    assert np.array_equal(first.obb.xyxyxyxy, second.obb.xyxyxyxy)


def test_an_upright_checkpoint_gives_mldet_its_backbone(command, few_scenes):
    path, theirs = their_checkpoint("yolov5s")
    assert "It can still serve as pretrained=" in command("info", 2, model=path).err
    keys = {"epochs": 1, "imgsz": 64, "batch": 2, "lr0": 1e-12, "warmup_bias_lr": 0, "plots": False}
    outcome = command("train", model="mldet.yaml", pretrained=path, data=few_scenes, **keys)
    ours = read_tensors(Path(outcome.summary["model"]))
    for layer in ("0.conv", "6.m.2.cv2.conv", "9.cv2.conv"):
        torch.testing.assert_close(ours[f"rows.{layer}.weight"], theirs.state_dict()[f"model.{layer}.weight"])
    assert "not loaded: row 7 (down5): all" in outcome.err


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("it_ran",)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_a_file_whose_unpickling_would_run_code_is_refused(is_zipped, command, few_scenes):
    torch.save({"model": MakesAFolder()}, "model.pt", _use_new_zipfile_serialization=is_zipped)
    write_file("runs/train/exp/weights/resume.pt", Path("model.pt").read_bytes())
    assert "model.pt" in command("info", 2, model="model.pt").err
    for model in ("mldet-tiny.yaml", "lodet-0.5.yaml"):
        assert "model.pt" in command("train", 2, model=model, pretrained="model.pt", data=few_scenes).err
    assert "resume.pt" in command("train", 2, resume=True, name="exp").err
    assert not Path("it_ran").exists()


def test_a_damaged_file_with_the_name_of_one_of_theirs_is_left_alone(command):
    write_file("yolo11n-obb.pt", "cut off")
    assert "yolo11n-obb.pt: is damaged" in command("info", 2, model="yolo11n-obb.pt").err
    assert Path("yolo11n-obb.pt").read_text() == "cut off"
