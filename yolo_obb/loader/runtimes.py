"""Chooses the runtime that a model runs in."""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

import numpy as np

from yolo_obb import config
from yolo_obb.backends.onnx import OnnxBackend, open_session
from yolo_obb.backends.openvino import OpenVinoBackend, core
from yolo_obb.config import catalog
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Backend
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.loader.models import Model
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import ExportError, InputError

_CLASSIFIER_BATCH = 32  # crops


def open_pipeline(model: Model, settings: config.Inference, for_scoring: bool = False) -> Pipeline:
    """Make a pipeline for the model. A backend that it already has for these settings is reused."""
    choice, metadata = (settings.runtime, settings.device, settings.half), model.metadata
    if choice not in model.backends:
        model.warn_if_untrained()
        model.backends[choice] = open_backend(model, *choice)
    classify = partial(_classify, half=settings.half) if metadata.has_classifier and settings.classifier else None
    return Pipeline(model.backends[choice], metadata, settings, for_scoring, classify)


def _classify(crops: Array, sizes: Array, half: bool | None = None) -> Array:
    """Run the bundled crop classifier, in batches that bound its memory."""
    starts = range(0, len(crops), _CLASSIFIER_BATCH)
    batches = (
        {"crops": crops[at : at + _CLASSIFIER_BATCH], "sizes": sizes[at : at + _CLASSIFIER_BATCH]} for at in starts
    )
    return np.concatenate([_open_classifier(half)(batch) for batch in batches])


@cache
def _open_classifier(half: bool | None) -> Callable[[dict[str, Array]], Array]:
    """Load it on the CPU, at its first use: thermal footage never needs it."""
    path = catalog.bundled("models") / catalog.BUNDLED_CLASSIFIER
    if not find_spec("openvino"):
        session = open_session(path.read_bytes())
        return lambda inputs: session.run(None, inputs)[0]
    precision = {"INFERENCE_PRECISION_HINT": "f32"} if half is False else {}  # by default, bfloat16 where there is any
    compiled = core().compile_model(path, "CPU", {"ENABLE_CPU_PINNING": "NO", **precision})
    return lambda inputs: compiled.create_infer_request().infer(inputs)[0]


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
