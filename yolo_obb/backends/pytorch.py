"""The folded network in PyTorch, on a CPU or a GPU."""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.nn.deploy import Decode, Score, fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import InputError, first_line

_MAX_GRAPHS = 8  # each holds memory for one shape of input; further shapes run a layer at a time
_USES_TO_CAPTURE = 3  # uses of one shape; stills of many sizes then do not use up the graphs
_Stage = Callable[[Tensor], list[Tensor]]


def choose_device(name: str) -> torch.device:
    """Return this process's device for `device=`. `auto` is the first GPU, if there is one."""
    if "," in (name := distributed.local_device(name)):
        raise InputError(f"device={name}: this runs on one device")
    if name == "auto":
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise InputError(f"device={device.index}: PyTorch sees {torch.cuda.device_count()} GPUs here. Try device=cpu.")
    return device


def half_type(device: torch.device, training: bool = False) -> torch.dtype | None:
    """Return the 16-bit type that this hardware computes natively, or None."""
    if device.type == "cuda":
        # bfloat16's range spares training a loss scale; float16's finer steps suit inference.
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if training and has_bfloat16 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


@contextmanager
def cudnn_benchmark(tunes: bool = True) -> Iterator[None]:
    """Let cuDNN time its kernels on each new shape. This pays only where shapes recur."""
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
        candidates = self._decode(torch.tensor(conf, device=self._device), *self._levels(torch.from_numpy(images)))
        return Candidates(*(tensor.cpu().numpy() for tensor in candidates))

    def _levels(self, images: Tensor) -> list[Tensor]:
        """Run the score stage, and return the scores and features of each pyramid level."""
        with torch.autocast(self._device.type, self._half, enabled=self._half is not None, cache_enabled=False):
            return self._score(images.to(self._device))


class CudaBackend(PyTorchBackend):
    """PyTorch on a GPU. An input shape that recurs becomes a CUDA graph: one launch a batch, not one a layer."""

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
        if self._uses[images.shape] == _USES_TO_CAPTURE and len(self._graphs) < _MAX_GRAPHS:
            try:
                self._graphs[images.shape] = _capture_graph(eager, images, self._device)
            except RuntimeError as error:  # such as a block that reads a value back
                console.warn(f"the model runs without a CUDA graph, which is slower: {first_line(error)}")
                self._graphs[images.shape] = eager
        return self._graphs.get(images.shape, eager)(images)


def _capture_graph(stage: _Stage, example: Tensor, device: torch.device) -> _Stage:
    """Capture `stage` as a CUDA graph for inputs shaped like `example`. Return a function that replays it."""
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
