import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import boxes, iou_matrix, run_python, write_file
from safetensors.numpy import save_file

from yolo_obb import YOLO
from yolo_obb.backends.onnx import OnnxBackend
from yolo_obb.backends.pytorch import PyTorchBackend
from yolo_obb.checkpoints.native import load_network, read_metadata
from yolo_obb.datasets.synthetic import Scene, draw_vehicle
from yolo_obb.utils import files
from yolo_obb.utils.cache import Cache

RUNTIMES = ["pytorch", "onnx", *(["openvino"] if find_spec("openvino") else [])]


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return Path(model.export(format="onnx", project=tmp_path_factory.mktemp("export")))


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("size", [(256, 256), (192, 448)])
def test_onnx_matches_pytorch(batch, size, exported, weights):
    images = np.stack([Scene(900 + seed, *size).frame()[0][..., ::-1] for seed in range(batch)])
    expected = PyTorchBackend(load_network(weights), torch.device("cpu"))(images, 0.25)
    found = OnnxBackend(exported.read_bytes())(images, 0.25)
    assert set(found.images) == set(range(batch))
    assert found.images.tolist() == expected.images.tolist()
    assert np.abs(found.corners - expected.corners).max() < 0.1
    assert np.abs(found.scores - expected.scores).max() < 0.001


def test_the_exported_file_is_standard_and_works_as_a_model(exported, model, scenes):
    graph = onnx.load(exported)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    assert not graph.functions
    assert YOLO(exported).names == {0: "car", 1: "truck"}
    assert YOLO(exported).val(data=scenes, half=False).map50 == pytest.approx(model.val(half=False).map50, abs=1e-3)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_runtime_scores_as_pytorch_does(runtime, model):
    reference, metrics = model.val(runtime="pytorch", device="cpu", half=False), model.val(runtime=runtime, half=False)
    assert metrics["runtime"].lower().startswith(runtime)
    assert (metrics.map50, metrics.map) == pytest.approx((reference.map50, reference.map), abs=0.002)
    assert model.val(runtime=runtime, half=True).map50 == pytest.approx(reference.map50, abs=0.02)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_2000_vehicles_in_one_frame_all_come_back(runtime, model):
    image = np.full((40 * 40 + 32, 50 * 48 + 32, 3), (92, 90, 88), np.uint8)
    rectangles = [(40 + 48 * column, 36 + 40 * row, 30, 14, 20) for row in range(40) for column in range(50)]
    for rectangle in rectangles:
        draw_vehicle(image, np.array(rectangle), "car", (45, 45, 200))
    (result,) = model(image, runtime=runtime)
    assert (iou_matrix(boxes(*rectangles).corners, result.obb.xyxyxyxy).max(1) > 0.5).sum() == 2000


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_many_shapes_and_empty_frames(runtime, weights):
    blanks = [np.full((side, 64, 3), 90, np.uint8) for side in (1, 64, 96, 128, 160)]
    *empty, scene = YOLO(weights)([*blanks, Scene(900).frame()[0]], runtime=runtime, conf=0.4)
    assert [result.obb.xywhr.shape for result in empty] == [(0, 5)] * 5
    assert len(scene) > 3


def test_a_cached_model_runs_without_torch(weights, scenes):
    image = str(scenes.parent / "images/val/0200.jpg")
    expected = len(YOLO(weights)(image, device="cpu")[0])
    code = f"""
import sys, yolo_obb
print(len(yolo_obb.YOLO({str(weights)!r})({image!r}, device="cpu")[0]), "torch" in sys.modules)
"""
    assert run_python(code).split() == [str(expected), "False"]


def test_the_cache_survives_damage_and_being_unwritable(monkeypatch):
    monkeypatch.setenv("YOLO_OBB_CACHE", "cache")
    assert [Cache("key").get("name", make) for make in (lambda: b"first", lambda: b"second")] == [b"first", b"first"]
    assert Cache("other").get("name", lambda: b"other") == b"other"
    for entry in (files.cache_folder() / "entries").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert Cache("key").get("name", lambda: b"again") == b"again"
    monkeypatch.setenv("YOLO_OBB_CACHE", str(write_file("a_file", "")))
    assert Cache("key").get("name", lambda: b"in memory") == b"in memory"


def test_files_that_are_not_our_weights_are_refused_by_name(command, weights, exported):
    write_file("cut.safetensors", weights.read_bytes()[:-100])
    write_file("cut.onnx", exported.read_bytes()[:5000])
    save_file({"x": np.zeros(1)}, "foreign.safetensors")
    newer = read_metadata(weights).model_dump() | {"format_version": 99}
    save_file({"x": np.zeros(1)}, "newer.safetensors", {"yolo_obb": json.dumps(newer)})
    causes = {
        "cut.safetensors": "is not a whole",
        "cut.onnx": "is not a whole",
        "foreign.safetensors": "was not written by yolo-obb",
        "newer.safetensors": "has format version 99",
    }
    for name, cause in causes.items():
        assert f"{name}: {cause}" in command("export", 2, model=name).err


def test_ctrl_c_still_works_after_models_are_freed_in_the_order_that_they_were_opened():
    code = """
import gc, signal, numpy, yolo_obb
signal.signal(signal.SIGINT, lambda *_: print("handled"))
models = [yolo_obb.YOLO() for _ in range(3)]
for model in models:
    model(numpy.zeros((64, 64, 3), "uint8"), runtime="openvino", zoom=1)
del model
while models:
    del models[0]
    gc.collect()
    signal.raise_signal(signal.SIGINT)
"""
    assert run_python(code).split() == ["handled"] * 3
