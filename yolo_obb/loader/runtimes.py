"""Chooses the runtime that a model runs in."""

import ctypes
import os
from functools import cache
from importlib.util import find_spec

from yolo_obb import config
from yolo_obb.backends.onnx import OnnxBackend
from yolo_obb.backends.openvino import OpenVinoBackend
from yolo_obb.inference.backend import Backend
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.loader.models import Model
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import ExportError, InputError


def open_pipeline(model: Model, settings: config.Inference, for_scoring: bool = False) -> Pipeline:
    """Make a pipeline for the model. A backend that it already has for these settings is reused."""
    choice, metadata = (settings.runtime, settings.device, settings.half), model.metadata
    if choice not in model.backends:
        model.warn_if_untrained()
        model.backends[choice] = open_backend(model, *choice)
    return Pipeline(model.backends[choice], metadata, settings, for_scoring)


def open_backend(model: Model, runtime: config.Runtime, device: str, half: bool | None) -> Backend:
    """Make the backend. `auto` is PyTorch on a GPU, and otherwise OpenVINO, ONNX Runtime or PyTorch, in that order."""
    if "," in device and distributed.world_size() == 1:
        raise InputError(f"device={device}: only `train`, and the `predict` and `track` commands, take several devices")
    is_fixed_to_cpu = model.is_exported or runtime in ("onnx", "openvino")
    if is_fixed_to_cpu and device.startswith("cuda"):
        raise InputError(f"device={device}: a GPU runs weights with runtime=pytorch; the other runtimes use the CPU")
    if runtime == "pytorch" or (not is_fixed_to_cpu and uses_gpu(device)):
        return _in_pytorch(model, device, half)
    try:
        return _compiled(model, runtime, half)
    except ExportError as error:
        if is_fixed_to_cpu:
            raise
        console.warn(f"{error}. Running in PyTorch, which is slower.")
        return _in_pytorch(model, device, half)


def _in_pytorch(model: Model, device: str, half: bool | None) -> Backend:
    from yolo_obb.backends.pytorch import CudaBackend, PyTorchBackend, choose_device

    chosen = choose_device(device)
    return (CudaBackend if chosen.type == "cuda" else PyTorchBackend)(model.network, chosen, half)


def _compiled(model: Model, runtime: config.Runtime, half: bool | None) -> Backend:
    has_openvino = find_spec("openvino") is not None
    if runtime == "openvino" and not has_openvino:
        raise InputError("runtime=openvino: OpenVINO is not installed. Run: pip install openvino")
    if runtime == "onnx" or not has_openvino:
        return OnnxBackend(model.onnx_graph(), model.metadata.precision)
    read_graph = model.onnx_graph if model.has_onnx else lambda: model.path
    return OpenVinoBackend(read_graph, model.cache, half, model.metadata.precision)


def uses_gpu(device: str) -> bool:
    """Return whether `device=` names a GPU, or is `auto` on a machine that has one."""
    if device != "auto":
        return "cuda" in device
    if not _driver_sees_gpu():
        return False
    import torch

    return torch.cuda.is_available()


@cache
def _driver_sees_gpu() -> bool:
    """Ask NVIDIA's driver for a GPU. This is much faster than importing torch."""
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
