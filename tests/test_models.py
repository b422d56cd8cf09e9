"""What holds for every bundled model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import boxes, calibrate, random_boxes, targets_of, write_file

from yolo_obb import YOLO
from yolo_obb.backends.onnx import OnnxBackend
from yolo_obb.backends.pytorch import PyTorchBackend
from yolo_obb.config import catalog
from yolo_obb.config.architecture import read_architecture
from yolo_obb.export.onnx import to_onnx
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.loader import describe
from yolo_obb.nn.deploy import fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.training.cpu import mixed_precision

BUNDLED = sorted(path.name for path in catalog.bundled("models").glob("*.yaml"))
BUNDLED += ["yolov8n-obb.yaml", "yolo11n-obb.yaml", "yolo26n-obb.yaml"]
OPTIONS = "base: lodet-0.5.yaml\nvariables: {experts: 3, learned_dilation: true, form: four-value, squash: ideal}"
EACH_HEAD = [
    "fastdet-s.yaml",
    "mldet-tiny.yaml",
    "lodet-0.5.yaml",
    "lodet-hbb.yaml",
    OPTIONS,
    "yolov8n-obb.yaml",
    "yolo26n-obb.yaml",
]
TABLE_A1 = [
    *(3520, 18560, 18816, 73984, 115712, 295424, 625152, 51762, 1051648, 656896, 131584, 0, 0, 361984, 33024, 0, 0),
    *(61252, 147712, 0, 176776, 1638912, 0, 963856, 33862, 276992, 0, 0, 460288, 8742, 68864, 0, 0, 123648, 2326),
    512430,
]


def build(name):
    torch.manual_seed(0)
    path = write_file("options.yaml", name) if name == OPTIONS else Path(name)
    return Network(read_architecture(path).model_copy(update={"nc": 3}))


def noise(batch, height, width):
    return torch.randint(256, (batch, height, width, 3), dtype=torch.uint8)


def test_mldet_has_the_papers_size(command):
    summary = command("info", model="mldet.yaml", nc=5).summary
    assert summary["parameters"] == 7_913_726
    assert [row["parameters"] for row in summary["rows"]] == TABLE_A1
    # 19.69 for the 2-D convolutions; the rest is the involution.
    assert summary["gflops"] == pytest.approx(19.69, abs=0.1)
    assert YOLO("mldet.yaml").info(nc=15)["parameters"] == 7_940_696


@pytest.mark.parametrize(
    ("name", "nc", "parameters"),
    [
        ("lodet.yaml", 15, 6_811_387),
        ("lodet-hbb.yaml", 20, 6_811_387),
        ("lodet-0.5.yaml", 15, 3_908_987),
        ("lodet-0.75.yaml", 15, 5_188_155),
        ("lodet-1.5.yaml", 15, 11_090_043),
        ("yolov5s-obb.yaml", 5, 7_518_574),
        ("mldet-step1.yaml", 5, 9_759_086),
        ("mldet-step2.yaml", 5, 8_499_104),
        ("mldet-step3.yaml", 5, 7_868_796),
    ],
)
def test_parameter_counts(name, nc, parameters):
    assert YOLO(name).info(nc=nc, imgsz=64)["parameters"] == parameters


@pytest.mark.parametrize("name", [*BUNDLED, OPTIONS])
def test_every_parameter_gets_a_gradient(name):
    network = build(name)
    calibrate(network, noise(2, 64, 64))  # also lifts the zeros that timm starts a residual branch with
    labels = boxes(*[(90, 50, length, length / 2, 30) for length in (20, 45, 90, 150)], classes=1)
    labels = Boxes.join([labels, boxes((100, 60, 600, 500, 10))])
    sum(network.head.loss(network.maps(noise(2, 96, 256)), targets_of([labels, labels], 3)).values()).backward()
    assert [name for name, tensor in network.named_parameters() if tensor.grad is None or not tensor.grad.any()] == []


@pytest.mark.parametrize("half", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", EACH_HEAD)
def test_odd_labels_keep_the_loss_finite(half, name):
    network = build(name)
    odd = [boxes((30, 30, *sides, 20), (12, 44, *sides, 0)) for sides in [(1, 1), (3, 0.5), (40, 0), (900, 4)]]
    network.head.adapt(Boxes.join(odd).corners)  # so that the labels are matched if they can be
    for labels in [*odd, Boxes.of()]:
        network.zero_grad()
        with mixed_precision(torch.device("cpu"), half):
            maps = network.maps(noise(2, 64, 64))
        loss = sum(network.head.loss(maps, targets_of([labels, Boxes.of()], 3)).values())
        (loss / 64).backward()  # as the loss scaler would, for float16's range
        assert loss.isfinite()
        assert all(tensor.grad.isfinite().all() for tensor in network.parameters())


@pytest.mark.parametrize("name", [*BUNDLED, OPTIONS])
def test_folding_and_onnx_keep_the_results(name):
    network = build(name)
    calibrate(network, noise(2, 96, 160))
    with torch.no_grad():
        images = noise(2, 96, 160)
        for plain, fast in zip(network.eval()(images), fold_for_inference(network)(images), strict=True):
            torch.testing.assert_close(fast.scores, plain.scores, atol=1e-3, rtol=0)
    graph = to_onnx(network, describe(network, list("abc")))
    assert {node.domain for node in onnx.load_from_string(graph).graph.node} == {""}
    expected = PyTorchBackend(network, torch.device("cpu"))(images.numpy(), -1)
    found = OnnxBackend(graph)(images.numpy(), -1)
    assert OnnxBackend(graph)(images.numpy(), 1).scores.shape == (0, 3)
    assert np.abs(found.scores - expected.scores).max() < 1e-3
    assert (np.abs(found.corners - expected.corners) < 0.1).mean() > 0.99


@pytest.mark.parametrize("name", EACH_HEAD)
def test_a_crowded_image_needs_under_twice_the_memory(name):
    def peak_bytes(count):
        network, images = build(name), noise(4, 384, 384)
        targets = targets_of([random_boxes(count, 384), *(random_boxes(20, 384, seed) for seed in (1, 2, 3))], 3)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            sum(network.head.loss(network.maps(images), targets).values()).backward()
        events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()

    assert 10**7 < peak_bytes(2000) < 2 * peak_bytes(20)
