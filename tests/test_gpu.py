"""The CUDA path. All but the first need a GPU; scripts/gpu.sh runs them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import iou_matrix

from yolo_obb import YOLO
from yolo_obb.backends import pytorch
from yolo_obb.backends.pytorch import PyTorchBackend
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.export.checking import noise
from yolo_obb.loader import open_model


def test_each_shape_is_captured_once_and_a_failure_runs_without_a_graph(monkeypatch, capsys):
    captured = []

    def capture(stage, example, device):
        captured.append(example.shape[1])
        if example.shape[1] == 64:
            raise RuntimeError("operation not permitted when stream is capturing")
        return stage

    monkeypatch.setattr(pytorch, "_capture_graph", capture)
    monkeypatch.setattr(pytorch, "_MAX_GRAPHS", 3)
    network, device = open_model(None).network, torch.device("cpu")
    backend, plain = pytorch.CudaBackend(network, device), PyTorchBackend(network, device)
    for side in (160, *(32, 64, 96, 128) * 4):
        assert np.array_equal(backend(noise(1, side, 32), -1).corners, plain(noise(1, side, 32), -1).corners)
    assert captured == [32, 64, 96]
    assert capsys.readouterr().err.count("without a CUDA graph") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("half", [False, True])
def test_the_gpu_finds_what_the_cpu_does(half, capsys):
    model, images = YOLO(), [Scene(seed, 320, 448).frame()[0] for seed in range(43)]
    for found, expected in zip(
        model(images, device=0, half=half), model(images, device="cpu", half=False), strict=True
    ):
        assert iou_matrix(expected.obb.xyxyxyxy[expected.obb.conf > 0.3], found.obb.xyxyxyxy).max(1).min() > 0.95
    assert "without a CUDA graph" not in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mldet.yaml", "lodet.yaml", "yolo26n-obb.yaml"])
def test_every_family_is_captured(name, capsys):
    network = open_model(Path(name)).network
    backend, plain = pytorch.CudaBackend(network, torch.device("cuda:0")), PyTorchBackend(network, torch.device("cpu"))
    for _ in range(4):
        assert backend(noise(2, 128, 160), -1).scores == pytest.approx(plain(noise(2, 128, 160), -1).scores, abs=0.01)
    assert "without a CUDA graph" not in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["fastdet.yaml", "mldet-tiny.yaml"])
@pytest.mark.parametrize("device", ["0", "0,1"])
def test_it_learns_on_gpus(name, device, scenes):
    if torch.cuda.device_count() <= device.count(","):
        pytest.skip("needs two GPUs")
    assert YOLO(name).train(data=scenes, epochs=10, crop=96, device=device, plots=False).map50 > 0.85
