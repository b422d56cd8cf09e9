import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import boxes, iou_matrix, run_python, write_file

from yolo_obb import YOLO, InputError
from yolo_obb.backends.onnx import OnnxBackend
from yolo_obb.datasets.synthetic import Scene, draw_vehicle, write_clip
from yolo_obb.export.checking import check, noise
from yolo_obb.loader import open_model
from yolo_obb.media.images import write_image
from yolo_obb.utils.errors import ExportError

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is for x86-64")
SCENE = Scene(900, 320, 448).frame()[0]
# Those of ours that ONNX-TensorRT's table lists as supported.
TENSORRT = """
Abs Add And ArgMax Atan AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv Cos Div Equal
Exp Expand Flatten Floor Gather GatherElements Gemm GlobalAveragePool Greater GreaterOrEqual HardSigmoid Identity
LayerNormalization LeakyRelu Less LessOrEqual MatMul MaxPool Mod Mul Neg NonZero Not PRelu Pad Pow Range ReduceMax
ReduceMean ReduceSum Relu Reshape Resize Shape Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose
Unsqueeze Where Xor
"""


@pytest.fixture(scope="module")
def bundled():
    return YOLO()


@pytest.fixture(scope="module")
def half_file(bundled, tmp_path_factory):
    return bundled.export(half=True, project=tmp_path_factory.mktemp("half"))


def pairs(first, second):
    """The rectangles of the sure boxes that both results have."""
    overlap = iou_matrix(first.obb.xyxyxyxy, second.obb.xyxyxyxy)[first.obb.conf > 0.5]
    assert len(overlap) > 5 and overlap.max(1).min() > 0.6
    return first.obb.xywhr[first.obb.conf > 0.5], second.obb.xywhr[overlap.argmax(1)]


@needs_openvino
def test_an_openvino_folder_works_as_a_model(bundled, command):
    folder = command("export", format="openvino", half=True).summary["file"]
    assert {path.name for path in Path(folder).iterdir()} == {"model.xml", "model.bin"}
    ours, theirs = pairs(bundled(SCENE, half=False)[0], YOLO(folder)(SCENE, half=False)[0])
    assert theirs[:, :4] == pytest.approx(ours[:, :4], abs=0.2)
    write_clip(Path("clip.mp4"), frames=12)
    assert command("track", model=folder, source="clip.mp4", save=False).summary["vehicles"] > 10
    assert "only with runtime=openvino" in command("predict", 2, model=folder, source="clip.mp4", runtime="onnx").err
    write_file(Path(folder, "model.bin"), Path(folder, "model.bin").read_bytes()[::-1])
    assert command("predict", 2, model=folder, source="clip.mp4").err.count("model.") == 1
    write_file(Path(folder, "model.bin"), Path(folder, "model.bin").read_bytes()[:-5000])
    assert "is not a whole OpenVINO model" in command("predict", 2, model=folder, source="clip.mp4").err


def test_a_damaged_onnx_file_is_refused(half_file, command):
    content = bytearray(Path(half_file).read_bytes())
    content[len(content) // 2] ^= 64
    write_image(Path("a.png"), SCENE)
    assert "checksum" in command("predict", 2, model=write_file("bad.onnx", content), source="a.png").err


def test_a_fixed_shape_takes_any_source(bundled):
    file = bundled.export(dynamic=False, imgsz=(320, 448), batch=2)
    assert [dim.dim_value for dim in onnx.load(file).graph.input[0].type.tensor_type.shape.dim] == [2, 320, 448, 3]
    *whole, part = YOLO(file)([SCENE, SCENE, SCENE[:200]], runtime="onnx")
    ours, theirs = pairs(bundled(SCENE, zoom=1, runtime="onnx")[0], whole[1])
    assert theirs == pytest.approx(ours, abs=0.01)
    assert 0 < len(part) < len(whole[0])
    with pytest.raises(InputError, match="takes only"):
        YOLO(file)(SCENE, imgsz=640)


@pytest.mark.parametrize("runtime", ["onnx file", "pytorch", pytest.param("openvino", marks=needs_openvino)])
def test_half_precision(runtime, bundled, half_file):
    model = YOLO(half_file) if runtime == "onnx file" else bundled
    keys = {"runtime": runtime.split()[0], "zoom": 1, "tile": 0}
    blank = np.full((96, 4096, 3), 90, np.uint8)
    image = blank.copy()
    for x in (4000.3, 4001.3):
        draw_vehicle(image, np.array([x, 48, 80, 32, 10]), "car", (45, 45, 200))
    (found,), (empty,) = model(image, half=True, **keys), model(blank, half=True, **keys)
    assert (len(found), len(empty)) == (1, 0)
    assert iou_matrix(found.obb.xyxyxyxy, boxes((4001, 48, 80, 32, 10)).corners)[0, 0] > 0.7
    assert found.obb.xywhr[0, :4] == pytest.approx(bundled(image, half=False, **keys)[0].obb.xywhr[0, :4], abs=0.4)


@pytest.mark.parametrize("kind", ["bundled", "model"])
def test_int8_keeps_boxes_in_float(kind, few_scenes, request):
    model = request.getfixturevalue(kind)
    file = model.export(int8=True, data=few_scenes)
    nodes = onnx.load(file).graph.node
    quantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    assert {node.op_type for node in nodes if quantised & set(node.input) and node.name.startswith("decode/")} == set()
    assert len(quantised) > 20
    for runtime in ("onnx", "auto"):
        exact, rough = pairs(model(SCENE, half=False, zoom=1)[0], YOLO(file)(SCENE, runtime=runtime, zoom=1)[0])
        assert np.median(np.abs((np.degrees(rough[:, 4] - exact[:, 4]) + 90) % 180 - 90)) < 2
        assert np.median(np.abs(rough[:, :4] - exact[:, :4])) < 0.5


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_graph_that_differs_is_refused(precision):
    model = open_model(None)
    backend = OnnxBackend(model.onnx_graph())
    with torch.no_grad():
        model.network.head.boxes[0][2].bias[0::7] += 4
    with pytest.raises(ExportError):
        check(lambda: backend, model.network, [noise(1, 64, 64)], precision)


def test_graphs_keep_to_tensorrts_operators(weights, half_file, command):
    graphs = [open_model(name).onnx_graph() for name in (None, weights, Path("lodet-0.5.yaml"), Path(half_file))]
    assert {node.op_type for graph in graphs for node in onnx.load_from_string(graph).graph.node} - {
        *TENSORRT.split()
    } == set()
    assert {
        next(node.op_type for node in onnx.load_from_string(graph).graph.node if "images" in node.input)
        for graph in graphs
    } == {"Cast"}
    assert "trtexec --onnx" in command("export", 2, format="engine").err


def test_the_manuals_example_needs_only_onnx_runtime(bundled, half_file):
    manual = (Path(__file__).parents[1] / "docs/exporting.md").read_text()
    write_file("model.onnx", Path(half_file).read_bytes())
    np.save("image.npy", SCENE[:300, :, ::-1])
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    printed = run_python(f"import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'\n{example}").splitlines()
    assert len(printed) == pytest.approx(len(bundled(SCENE[:300], zoom=1)[0]), abs=2)


def test_benchmark_times_and_scores_each_runtime(command, weights, few_scenes):
    write_image(Path("a.png"), SCENE[:64, :64])
    rows = command("benchmark", model=weights, data=few_scenes, source="a.png", seconds=0, device="cpu").summary[
        "runtimes"
    ]
    names = [row["runtime"] for row in rows]
    assert names[:2] == ["PyTorch float32 on cpu", "ONNX Runtime float32"] and names[-1].endswith("int8")
    assert [row["mAP50"] for row in rows] == pytest.approx([rows[0]["mAP50"]] * len(rows), abs=0.1)
    assert rows[0]["mAP50"] > 0.7
    assert 0 < rows[1]["memory_mb"] < rows[0]["memory_mb"]
