import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from helpers import boxes, read_table, write_file, write_yaml

from yolo_obb import YOLO, config
from yolo_obb.backends.onnx import import_onnxruntime
from yolo_obb.checkpoints.native import read_metadata, read_tensors
from yolo_obb.config import catalog
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.media.images import write_image
from yolo_obb.training.cpu import mixed_precision
from yolo_obb.training.loop import TrainingLoop
from yolo_obb.training.records import load_state
from yolo_obb.training.schedule import Schedule
from yolo_obb.training.stitching import choose_grids, stitch, unstitch

pytestmark = pytest.mark.usefixtures("no_compiling")
LAST = Path("runs/train/exp/weights/last.safetensors")


@pytest.fixture
def brief(few_scenes):
    """The keys of a run that takes a moment."""
    return {"model": "mldet-tiny.yaml", "data": few_scenes, "crop": 64, "batch": 4, "plots": False, "device": "cpu"}


def test_it_learns_rendered_scenes(trained, model):
    metrics = model.val()
    assert metrics.map50 > 0.9
    assert metrics.map > 0.45
    assert [row["epoch"] for row in read_table(trained / "results.csv")] == [str(n) for n in range(1, 11)]
    for name in ("results.png", "curves.png", "confusion_matrix.png", "train_batch0.jpg", "val_predictions.jpg"):
        assert cv2.imread(str(trained / name)).std() > 5


@pytest.mark.parametrize(("name", "epochs"), [("mldet-tiny.yaml", 12), ("fastdet.yaml", 8)])
def test_it_learns_the_angle_of_squares(name, epochs, tmp_path):
    random = np.random.default_rng(0)
    for number in range(110):
        centres = np.array([(32, 32), (96, 32), (32, 96), (96, 96)]) + random.uniform(-8, 8, (4, 2))
        labels = boxes(*[(x, y, 30, 30, random.uniform(0, 90)) for x, y in centres])
        image = random.integers(60, size=(128, 128, 3), dtype=np.uint8)
        cv2.fillPoly(image, ((labels.corners - 0.5) * 16).astype(np.int32), (230, 230, 230), cv2.LINE_AA, 4)
        split = "train" if number < 100 else "val"
        write_image(tmp_path / f"images/{split}/{number}.png", image)
        write_labels(tmp_path / f"labels/{split}/{number}.txt", labels, 128, 128)
    data = write_yaml("data.yaml", train="images/train", val="images/val", names=["square"])
    metrics = YOLO(name).train(data=data, crop=96, epochs=epochs, scale=0, val=False, plots=False)
    # IoU 0.8 allows 16 degrees at most, so guessing the angle would give a third of the hits, and AP near 0.1.
    assert metrics.classes["square"].ap[6] > 0.6


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"model": "fastdet.yaml"},
        {"model": "paper.yaml", "crop": None, "imgsz": 96, "batch": 2, "mosaic": 0.5, "close_mosaic": 1},
    ],
)
def test_two_epochs_and_two_resumed_equal_four_straight(recipe, command, brief, monkeypatch):
    write_file("paper.yaml", "base: mldet.yaml\nwidth_multiple: 0.25")
    command("train", epochs=4, name="straight", **brief | recipe)
    train_epoch = TrainingLoop._train_epoch

    def interrupted_in_the_third(loop, folder):
        losses = train_epoch(loop, folder)
        if len(loop.history) == 2:
            raise KeyboardInterrupt
        return losses

    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "_train_epoch", interrupted_in_the_third)
        command("train", 130, epochs=4, **brief | recipe)
    assert len(read_table("runs/train/exp/results.csv")) == 2
    assert "keeps its lr0" in command("train", 2, resume=True, lr0=0.5).err
    assert "trains another model" in command("train", 2, resume=True, model="yolov5s-obb.yaml").err
    assert "no training run under typo" in command("train", 2, resume=True, project="typo").err
    command("train", resume=True)
    straight = read_tensors(Path("runs/train/straight/weights/last.safetensors"))
    torch.testing.assert_close(read_tensors(LAST), straight, atol=0, rtol=0)
    assert len(read_table("runs/train/exp/results.csv")) == 4
    assert "has finished" in command("train", 2, resume=True, model=LAST).err


def test_a_full_disk_leaves_the_previous_checkpoint_whole(command, brief, monkeypatch):
    command("train", epochs=1, **brief)
    before = {path: path.read_bytes() for path in LAST.parent.iterdir()}
    sync = os.fsync

    def full_for_large_files(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full_for_large_files)
    assert ".safetensors: No space left" in command("train", 2, resume=True, epochs=2).err
    assert {path: path.read_bytes() for path in LAST.parent.iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL")
def test_a_kill_during_a_save_leaves_the_previous_checkpoint_whole(command, brief):
    command("train", epochs=1, **brief)
    before = LAST.read_bytes()
    code = """
import os, signal
from yolo_obb.cli import main
def die_halfway(descriptor):
    if os.fstat(descriptor).st_size > 100_000:
        os.truncate(descriptor, 50_000)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = die_halfway
main(["train", "resume=True", "epochs=2"])
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    assert LAST.read_bytes() == before
    command("train", resume=True, epochs=2)
    assert len(load_state(LAST.parents[1])["history"]) == 2


@pytest.mark.parametrize(
    "victim", ["yolo_obb.training.loop.TrainingLoop._train_epoch", "yolo_obb.modes.train.score_split"]
)
def test_a_run_that_ends_before_its_first_epoch_or_after_its_last_resumes(victim, command, brief, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(victim, interrupt)
        command("train", 130, epochs=2, **brief)
    command("train", resume=True)
    assert len(read_table("runs/train/exp/results.csv")) == 2
    assert Path("runs/train/exp/metrics.json").is_file()


def test_a_loss_that_is_not_finite_stops_the_run_with_a_cause(command, brief):
    message = command("train", 2, epochs=3, optimizer="sgd", lr0=1e30, **brief).err
    assert "not finite" in message
    assert "lower lr0" in message


def test_patience(command, brief):
    command("train", epochs=30, patience=2, lr0=1e-12, **brief)
    assert 3 <= len(read_table("runs/train/exp/results.csv")) < 30


def test_time_ends_the_run_with_the_schedule_complete(command, brief):
    command("train", time=1 / 3600, epochs=10**6, **brief)
    last = read_table("runs/train/exp/results.csv")[-1]
    assert float(last["lr"]) == pytest.approx(0.004 * 0.02)
    assert last["mAP50"] != ""


def test_the_papers_schedule():
    recipe = yaml.safe_load((catalog.bundled("models") / "mldet.yaml").read_text())["recipe"]
    start, warm, middle, end = (
        Schedule(config.Train(**recipe), recipe["batch"], 300, steps) for steps in (0, 999, 22_500, 45_000)
    )
    assert (start.warmup_fraction, start.accumulation, warm.warmup_fraction, warm.accumulation) == (0.001, 1, 1, 8)
    assert (start.lr, middle.lr, end.lr) == pytest.approx((0.01, 0.006, 0.002))
    short = Schedule(config.Train(**recipe | {"epochs": 2}), recipe["batch"], 300, 60)
    assert (short.warmup_fraction, short.accumulation) == (1, 1)


def test_fine_tuning_on_other_classes_keeps_all_but_the_class_layer(command, brief, weights):
    data = write_yaml(
        "data.yaml", path=str(brief["data"].parent), train="images/val", val="images/val", names=list("xyz")
    )
    outcome = command("train", epochs=1, lr0=1e-9, **brief | {"model": weights, "data": data})
    assert "not loaded: row 35 (detect): levels.0.classes, levels.1.classes, levels.2.classes\n" in outcome.err
    assert read_metadata(LAST).names == ["x", "y", "z"]
    assert set(read_metadata(weights).trained_on.split()) <= set(read_metadata(LAST).trained_on.split())
    for name in ("rows.0.conv.weight", "rows.35.levels.0.angles.weight", "rows.35.anchors"):
        torch.testing.assert_close(read_tensors(LAST)[name], read_tensors(weights)[name])


def test_pretrained_finds_the_layers_behind_an_inserted_row(command, brief, weights):
    edited = yaml.safe_load((catalog.bundled("models") / "mldet.yaml").read_text())
    edited["backbone"].insert(2, [-1, 1, "Conv", [64, 1]])
    edited["backbone"][3] = edited["backbone"][3]["c2"]  # found without its name, too
    write_yaml("edited.yaml", width_multiple=0.25, **edited)
    outcome = command(
        "train", epochs=1, lr0=1e-9, warmup_bias_lr=0, pretrained=weights, **brief | {"model": "edited.yaml"}
    )
    assert [line for line in outcome.err.splitlines() if "not loaded" in line] == ["  not loaded: row 2 (Conv): all"]
    torch.testing.assert_close(
        read_tensors(LAST)["rows.3.cv3.conv.weight"], read_tensors(weights)["rows.2.cv3.conv.weight"]
    )


def test_loader_threads_change_nothing(command, brief):
    import_onnxruntime()  # after which workers are not forked
    command("train", epochs=1, workers=3, cache=False, name="other", **brief)
    command("train", epochs=1, **brief)
    other = read_tensors(Path("runs/train/other/weights/last.safetensors"))
    torch.testing.assert_close(read_tensors(LAST), other, atol=0, rtol=0)


def test_crop_with_a_resized_input_is_refused_before_anything_is_written(command, brief):
    assert "crop=64 needs imgsz=native" in command("train", 2, imgsz=320, **brief).err
    assert not Path("runs").exists()


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "shape",
    [
        {"kernel_size": 3, "dilation": 2, "groups": 32},
        {"kernel_size": 3, "stride": 2, "groups": 32},
        {"kernel_size": 3, "groups": 32},
        {"kernel_size": (5, 1), "groups": 32},
        {"kernel_size": 3},
        {"kernel_size": 6, "stride": 2},
        {"kernel_size": 1},
    ],
)
def test_mixed_precision_gives_true_gradients_on_large_maps(shape, batch):
    layer = torch.nn.Conv2d(32, 32, padding=2, **shape).to(memory_format=torch.channels_last)
    x = torch.randn(batch, 32, 96, 112).to(memory_format=torch.channels_last).requires_grad_()
    expected = torch.autograd.grad(layer(x).square().sum(), [x, layer.weight])
    [torch.full((10**power,), 1e30) for power in range(2, 7)]  # leaves junk for a kernel that reads before it writes
    with mixed_precision(torch.device("cpu"), torch.bfloat16):
        output = layer(x.bfloat16())
    for ours, true in zip(torch.autograd.grad(output.float().square().sum(), [x, layer.weight]), expected, strict=True):
        assert (ours - true).abs().max() < 0.03 * true.abs().max()


@pytest.mark.parametrize(("batch", "expected"), [(16, [(2, 2), (4, 4)]), (24, [(2, 3), (3, 4)]), (7, [(1, 1)])])
def test_stitching_keeps_each_crops_cells(batch, expected):
    crops = torch.rand(batch, 8, 12, 3)
    assert choose_grids(batch, 160) == expected
    assert choose_grids(batch, 640) == [(1, 1)]
    for grid in expected:
        maps = torch.nn.functional.max_pool2d(stitch(crops, *grid).permute(0, 3, 1, 2), 4)
        assert maps.shape[2:] == (2 * grid[0], 3 * grid[1])
        assert unstitch(maps, *grid).equal(torch.nn.functional.max_pool2d(crops.permute(0, 3, 1, 2), 4))


def test_an_image_damaged_in_the_middle_costs_only_itself(command, brief):
    shutil.copytree(brief["data"].parent, "data")
    for path in (Path("data/images/train/0000.jpg"), Path("data/images/val/0004.jpg")):
        encoded = cv2.imencode(".png", cv2.imread(str(path)))[1]
        encoded[3000:4000] = 0
        path.unlink()
        path.with_suffix(".png").write_bytes(encoded)
    summary = command("train", 1, epochs=2, **brief | {"data": "data/data.yaml"}).summary
    assert [Path(problem.split(": ")[0]).name for problem in summary["unreadable"]] == ["0000.png", "0004.png"]
