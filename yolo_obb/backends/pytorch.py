"""The folded network in PyTorch, on a CPU or a GPU."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.nn.deploy import Decode, Score, fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.utils import distributed
from yolo_obb.utils.errors import InputError


def choose_device(name: str) -> torch.device:
    if "," in (name := distributed.local_device(name)):
        raise InputError(f"device={name}: this runs on one device")
    if name == "auto":
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise InputError(f"device={device.index}: PyTorch sees {torch.cuda.device_count()} GPUs here. Try device=cpu.")
    return device


def half_type(device: torch.device, training: bool = False) -> torch.dtype | None:
    """The 16-bit type that this hardware computes natively, if any."""
    if device.type == "cuda":
        # bfloat16's range spares training a loss scale; float16's finer steps suit inference.
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if training and has_bfloat16 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


@contextmanager
def cudnn_benchmark(tunes: bool = True) -> Iterator[None]:
    """cuDNN then times its kernels on each new shape, which pays only where shapes recur."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, tunes
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


class PyTorchBackend(Backend):
    def __init__(self, network: Network, device: torch.device, half: bool | None = None) -> None:
        self._half = half_type(device) if (device.type == "cuda" if half is None else half) else None
        network, self._device = fold_for_inference(network).to(device), device
        self._score, self._decode = Score(network), Decode(copy.deepcopy(network.head))
        for layer in network.rows[:-1].modules() if self._half else ():
            if type(layer) is nn.Conv2d:  # or autocast would convert each kernel for each batch
                layer.to(self._half)
        self.description = f"PyTorch {str(self._half or torch.float32).removeprefix('torch.')} on {device}"

    @torch.inference_mode()
    def __call__(self, images: Array, conf: float) -> Candidates:
        found = self._decode(torch.tensor(conf, device=self._device), *self._levels(torch.from_numpy(images)))
        return Candidates(*(tensor.cpu().numpy() for tensor in found))

    def _levels(self, images: Tensor) -> list[Tensor]:
        with torch.autocast(self._device.type, self._half, enabled=self._half is not None, cache_enabled=False):
            return self._score(images.to(self._device))
