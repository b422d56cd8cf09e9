"""Files that earlier versions wrote. Each number in a fixture's name is a format version."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import read_table, write_yaml

from yolo_obb import YOLO, Flight

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        ("format1.safetensors", "pytorch"),
        ("format2.safetensors", "pytorch"),
        ("format2.onnx", "onnx"),
        pytest.param(
            "format2_openvino_model",
            "openvino",
            marks=pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO"),
        ),
    ],
)
def test_weights_and_exports_give_the_boxes_that_they_always_did(name, runtime):
    expected = json.loads((FIXTURES / f"{name[:7]}.json").read_text())
    (result,) = YOLO(FIXTURES / name)(FIXTURES / "scene.png", runtime=runtime, device="cpu", half=False)
    assert len(result) >= 5
    assert result.obb.xyxyxyxy == pytest.approx(np.array(expected["corners"]), abs=0.02)
    assert result.obb.conf == pytest.approx(expected["scores"], abs=1e-3)


@pytest.mark.usefixtures("no_compiling")
def test_a_run_of_two_epochs_resumes(command, few_scenes):
    Path("runs/train/exp/weights").mkdir(parents=True)
    shutil.copy(FIXTURES / "resume2.pt", "runs/train/exp/weights/resume.pt")
    assert "Resuming after epoch 2" in command("train", resume=True, data=few_scenes, epochs=3).err
    epochs = read_table("runs/train/exp/results.csv")
    assert [epoch["epoch"] for epoch in epochs] == ["1", "2", "3"]
    assert float(epochs[2]["box_loss"]) < float(epochs[0]["box_loss"])


def test_a_track_folder_loads_and_is_counted_again(command):
    folder = FIXTURES / "track1"
    flight, before = Flight.load(folder), read_table(folder / "vehicles.csv")
    assert [(row["state"], row["first_seen"]) for row in flight.vehicles] == [
        (row["state"], row["first_seen"]) for row in before
    ]
    for name in ("length_m", "mean_speed_kmh"):
        assert [row[name] for row in flight.vehicles] == pytest.approx([float(row[name]) for row in before], rel=0.02)

    gates = write_yaml("gates.yaml", middle=[80, 0, 80, 120])
    counts = read_table(folder / "counts.csv")
    assert [str(row["count"]) for row in flight.recount(gates=gates).counts] == [row["count"] for row in counts]
    assert command("track", detections=folder / "detections.csv", gates=gates).summary["crossings"] == 2
    assert read_table("runs/track/exp/counts.csv") == counts
