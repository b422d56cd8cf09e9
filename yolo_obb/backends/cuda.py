"""The score stage as a CUDA graph: one launch a batch, in place of one a layer."""

import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from yolo_obb.backends.pytorch import PyTorchBackend, cudnn_benchmark
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Candidates
from yolo_obb.nn.graph import Network
from yolo_obb.utils import console
from yolo_obb.utils.errors import first_line

_MOST_GRAPHS = 8  # each holds memory for one shape of input; further shapes run a layer at a time
_USES_TO_CAPTURE = 3  # so that stills of many sizes do not use them up
_Stage = Callable[[Tensor], list[Tensor]]


class CudaBackend(PyTorchBackend):
    batch = 8

    def __init__(self, network: Network, device: torch.device, half: bool | None = None) -> None:
        super().__init__(network, device, half)
        self._graphs: dict[tuple[int, ...], _Stage] = {}
        self._uses = Counter[tuple[int, ...]]()
        self._lock = threading.Lock()  # a graph has one set of outputs

    def __call__(self, images: Array, conf: float) -> Candidates:
        with self._lock:
            return super().__call__(images, conf)

    def _levels(self, images: Tensor) -> list[Tensor]:
        eager = super()._levels
        self._uses[images.shape] += 1
        if self._uses[images.shape] == _USES_TO_CAPTURE and len(self._graphs) < _MOST_GRAPHS:
            try:
                self._graphs[images.shape] = _captured(eager, images, self._device)
            except RuntimeError as error:  # such as a block that reads a value back
                console.warn(f"the model runs without a CUDA graph, which is slower: {first_line(error)}")
                self._graphs[images.shape] = eager
        return self._graphs.get(images.shape, eager)(images)


def _captured(stage: _Stage, example: Tensor, device: torch.device) -> _Stage:
    pinned, uploaded = example.pin_memory(), example.to(device)
    with torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), cudnn_benchmark():
            for _ in range(2):  # cuDNN chooses its kernels, which it cannot do during capture
                stage(uploaded)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                levels = stage(uploaded)
        torch.cuda.current_stream().wait_stream(stream)

    def replay(images: Tensor) -> list[Tensor]:
        # Reading the last batch's boxes waited for its upload, so the pinned buffer is free.
        uploaded.copy_(pinned.copy_(images), non_blocking=True)
        graph.replay()
        return levels

    return replay
