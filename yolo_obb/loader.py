"""From `model=` to a ready backend. Torch is imported only for a YAML, a GPU, or a graph that is not yet cached."""

import ctypes
import os
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_obb import catalog, checkpoint, config, console
from yolo_obb.architecture import Architecture, read_architecture
from yolo_obb.cache import Cache, digest
from yolo_obb.errors import ExportError, InputError
from yolo_obb.inference.backend import Backend
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.metadata import Metadata

if TYPE_CHECKING:
    from yolo_obb.nn.graph import Network

_YAML, _WEIGHTS, _ONNX = (".yaml", ".yml"), (".safetensors",), (".onnx",)


@dataclass
class Model:
    """A model YAML, a weights file or an exported file. Its backends are kept, so that each is made once."""

    path: Path
    _backends: dict[tuple, Backend] = field(default_factory=dict)

    @property
    def has_weights(self) -> bool:
        return self.path.suffix.lower() in _WEIGHTS

    @property
    def is_exported(self) -> bool:
        return self.path.suffix.lower() in _ONNX

    @property
    def is_untrained(self) -> bool:
        return self.path.suffix.lower() in _YAML

    @cached_property
    def metadata(self) -> Metadata:
        if self.is_exported:
            from yolo_obb.backends.onnx import read_metadata

            return read_metadata(self.path)
        if self.has_weights:
            return checkpoint.read_metadata(self.path)
        return describe(self.network, [f"class{number}" for number in range(self.architecture.nc)])

    @cached_property
    def architecture(self) -> Architecture:
        if self.is_exported:
            raise InputError(f"{self.path}: an exported file can only be run. Use the weights that it came from.")
        if self.has_weights:
            return Architecture.parse(self.metadata.architecture, self.path)
        return read_architecture(self.path)

    @cached_property
    def network(self) -> "Network":
        import torch

        from yolo_obb.nn.graph import Network

        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return checkpoint.load_network(self.path) if self.has_weights else Network(self.architecture, self.path)

    def warn_if_untrained(self) -> None:
        if self.is_untrained:
            console.warn(f"{self.path.name} is a model's description: its weights are random until it is trained")

    def pipeline(self, settings: config.Inference, for_scoring: bool = False) -> Pipeline:
        choice = settings.runtime, settings.device, settings.half
        if choice not in self._backends:
            self.warn_if_untrained()
            self._backends[choice] = self._new_backend(*choice)
        return Pipeline(self._backends[choice], self.metadata, settings, for_scoring)

    def _new_backend(self, runtime: config.Runtime, device: str, half: bool | None) -> Backend:
        is_fixed_to_cpu = self.is_exported or runtime in ("onnx", "openvino")
        if is_fixed_to_cpu and device.startswith("cuda"):
            raise InputError(
                f"device={device}: a GPU runs weights with runtime=pytorch; the other runtimes use the CPU"
            )
        if runtime == "pytorch" or (not is_fixed_to_cpu and _uses_gpu(device)):
            return self._in_pytorch(device, half)
        try:
            return self._compiled(runtime, half)
        except ExportError as error:
            if is_fixed_to_cpu:
                raise
            console.warn(f"{error}. Running in PyTorch, which is slower.")
            return self._in_pytorch(device, half)

    def _in_pytorch(self, device: str, half: bool | None) -> Backend:
        from yolo_obb.backends.pytorch import PyTorchBackend, choose_device

        return PyTorchBackend(self.network, choose_device(device), half)

    def _compiled(self, runtime: config.Runtime, half: bool | None) -> Backend:
        graphs = Cache(self._cache_key())

        def onnx_graph() -> bytes:
            return self.path.read_bytes() if self.is_exported else graphs.get("model.onnx", self._to_onnx)

        has_openvino = find_spec("openvino") is not None
        if runtime == "openvino" and not has_openvino:
            raise InputError("runtime=openvino: OpenVINO is not installed. Run: pip install openvino")
        if runtime == "onnx" or not has_openvino:
            from yolo_obb.backends.onnx import OnnxBackend

            return OnnxBackend(onnx_graph())
        from yolo_obb.backends.openvino import OpenVinoBackend

        return OpenVinoBackend(onnx_graph, graphs, half)

    def _to_onnx(self) -> bytes:
        console.say(f"Compiling {self.path.name}; later runs reuse the result")
        from yolo_obb.export.onnx import to_onnx

        return to_onnx(self.network, self.metadata)

    def _cache_key(self) -> str | None:
        """Covers the weights, the code that builds the graph, and its libraries. None if that code has no file."""
        if self.is_untrained:
            return None
        if self.is_exported:
            return digest([self.path])
        package = Path(__file__).parent
        sources = [path for part in ("nn", "export") for path in sorted((package / part).rglob("*.py"))]
        if self.metadata.custom_blocks:
            from yolo_obb.nn.registry import source_files

            if (plugin_files := source_files(self.metadata.custom_blocks)) is None:
                return None
            sources += plugin_files
        return digest([self.path, *sources], libraries=["torch", "ultralytics", "onnx"])


def open_model(name: Path | None) -> Model:
    if name is None:
        raise InputError("model= is missing: name a model YAML, such as mldet.yaml, or weights that `train` wrote")
    path = catalog.find("models", name)
    if path.suffix.lower() not in _YAML + _WEIGHTS + _ONNX:
        raise InputError(f"{path}: a model is a .yaml, .safetensors or .onnx file")
    return Model(path)


def describe(network: "Network", names: list[str]) -> Metadata:
    """The metadata of a network, with the input size of its recipe."""
    architecture = network.architecture
    return Metadata(
        architecture=architecture.model_dump(mode="json"),
        custom_blocks=network.custom_blocks,
        names=names,
        stride=network.stride,
        inference=architecture.inference,
        **{name: value for name, value in architecture.recipe.items() if name in config.SCALING_KEYS},
    )


def use_plugins(paths: list[Path]) -> None:
    if paths:
        from yolo_obb.nn.registry import load_plugins

        load_plugins(paths)


def _uses_gpu(device: str) -> bool:
    if device != "auto":
        return device != "cpu"
    if not _driver_sees_gpu():
        return False
    import torch

    return torch.cuda.is_available()


@cache
def _driver_sees_gpu() -> bool:
    """Asks NVIDIA's driver, which takes a moment, where importing torch takes seconds."""
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
