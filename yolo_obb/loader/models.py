"""The kinds of file that `model=` takes: YAML, our weights, Ultralytics' weights, ONNX and OpenVINO."""

from abc import ABC, abstractmethod
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_obb import config
from yolo_obb.backends import onnx, openvino
from yolo_obb.checkpoints import native
from yolo_obb.config import catalog
from yolo_obb.config.architecture import Architecture, read_architecture
from yolo_obb.config.metadata import Metadata
from yolo_obb.inference.backend import Backend
from yolo_obb.utils import console
from yolo_obb.utils.cache import Cache, code_digest, digest
from yolo_obb.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from yolo_obb.checkpoints.ultralytics_pt import Checkpoint
    from yolo_obb.nn.graph import Network


class Model(ABC):
    """A file that `model=` names. It is read only as far as it is used."""

    has_weights = is_exported = is_untrained = False
    has_onnx = True

    def __init__(self, name: Path, path: Path) -> None:
        self.name, self.path = name, path
        self.backends: dict[tuple, Backend] = {}  # by runtime, device and precision, so that each is made once

    @cached_property
    @abstractmethod
    def metadata(self) -> Metadata: ...

    @abstractmethod
    def _build(self) -> "Network": ...

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.parse(self.metadata.architecture, self.path)

    @cached_property
    def network(self) -> "Network":
        """The PyTorch network. Random weights come from a fixed seed, and the global generator is left as it was."""
        import torch

        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return self._build()

    def tensors(self) -> dict[str, "Tensor"]:
        """Return the weights, to start another network from."""
        return self.network.state_dict()

    def warn_if_untrained(self) -> None:
        if self.is_untrained:
            console.warn(f"{self.name} is a model's description: its weights are random until it is trained")

    @cached_property
    def cache(self) -> Cache:
        """The cache for what is compiled from this model. By default nothing is stored."""
        return Cache(None)

    def onnx_graph(self) -> bytes:
        """Return the model as a serialised ONNX graph, from the cache if possible."""

        def export() -> bytes:
            console.say(f"Compiling {self.name.name}; later runs reuse the result")
            from yolo_obb.export.onnx import to_onnx

            return to_onnx(self.network, self.metadata)

        return self.cache.get("model.onnx", export)

    def _cache_with(self, plugin_files: list[Path]) -> Cache:
        """Make a cache whose key covers the weights, our code, the plugins and the libraries that build the graph."""
        return Cache(code_digest() + digest([self.path, *plugin_files], ["onnx", "timm", "torch", "ultralytics"]))


class YamlModel(Model):
    """A model YAML."""

    is_untrained = True

    @cached_property
    def metadata(self) -> Metadata:
        return describe(self.network, [f"class{number}" for number in range(self.architecture.nc)])

    @cached_property
    def architecture(self) -> Architecture:
        return read_architecture(self.name)

    def _build(self) -> "Network":
        from yolo_obb.nn.graph import Network

        return Network(self.architecture, self.path)


class Weights(Model):
    has_weights = True

    @cached_property
    def metadata(self) -> Metadata:
        return native.read_metadata(self.path)

    def _build(self) -> "Network":
        return native.load_network(self.path)

    def tensors(self) -> dict[str, "Tensor"]:
        return native.read_tensors(self.path)

    @cached_property
    def cache(self) -> Cache:
        if not self.metadata.custom_blocks:
            return self._cache_with([])
        from yolo_obb.nn.registry import source_files

        plugin_files = source_files(self.metadata.custom_blocks)
        return Cache(None) if plugin_files is None else self._cache_with(plugin_files)


class UltralyticsWeights(Model):
    has_weights = True

    @cached_property
    def _checkpoint(self) -> "Checkpoint":
        from yolo_obb.checkpoints.ultralytics_pt import read_checkpoint

        return read_checkpoint(self.path)

    @cached_property
    def metadata(self) -> Metadata:
        def convert() -> bytes:
            keys = describe(self.network, self._checkpoint.names).model_dump() | {"imgsz": self._checkpoint.imgsz}
            return Metadata.parse(keys, self.path).model_dump_json().encode()

        return Metadata.from_json(self.cache.get("metadata", convert).decode(), self.path)

    @cached_property
    def architecture(self) -> Architecture:
        return self._checkpoint.architecture

    def _build(self) -> "Network":
        return self._checkpoint.network()

    def tensors(self) -> dict[str, "Tensor"]:
        return self._checkpoint.tensors

    @cached_property
    def cache(self) -> Cache:
        return self._cache_with([])


class Exported(Model):
    is_exported = True

    @cached_property
    def metadata(self) -> Metadata:
        text = self.cache.get("metadata", lambda: self._read_metadata().model_dump_json().encode())
        return Metadata.from_json(text.decode(), self.path)

    def _read_metadata(self) -> Metadata:
        return onnx.read_metadata(self.path)

    def _build(self) -> "Network":
        raise InputError(f"{self.path}: an exported file can only be run. Use the weights that it came from.")

    def onnx_graph(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def cache(self) -> Cache:
        return Cache(digest([self.path]))


class OpenVinoModel(Exported):
    has_onnx = False

    def _read_metadata(self) -> Metadata:
        if not find_spec("openvino"):
            raise InputError(f"{self.path}: needs OpenVINO. Run: pip install openvino")
        return openvino.read_metadata(self.path)

    def onnx_graph(self) -> bytes:
        raise InputError(f"{self.path}: an OpenVINO model runs only with runtime=openvino")

    @cached_property
    def cache(self) -> Cache:
        return Cache(digest([self.path, self.path.with_suffix(".bin")]))


_KINDS: dict[str, type[Model]] = {
    ".yaml": YamlModel,
    ".yml": YamlModel,
    ".safetensors": Weights,
    ".pt": UltralyticsWeights,
    ".onnx": Exported,
    ".xml": OpenVinoModel,
}


def open_model(name: Path | None) -> Model:
    """Open a file, a bundled model by its name, or for None the bundled weights. The suffix tells the kind."""
    if name is None:
        name = Path(catalog.BUNDLED_WEIGHTS)
        console.say(f"Using the bundled weights, {name}")
        return Weights(name, catalog.bundled("models") / name)
    path = catalog.find("models", xml if (xml := name / openvino.MODEL_FILE).is_file() else name)
    if path.suffix.lower() not in _KINDS:
        raise InputError(f"{path}: a model's file ends in one of {' '.join(_KINDS)}")
    return _KINDS[path.suffix.lower()](name, path)


def describe(network: "Network", names: list[str]) -> Metadata:
    """Make the metadata of a network, with the input size of its recipe."""
    architecture = network.architecture
    return Metadata(
        architecture=architecture.model_dump(mode="json"),
        custom_blocks=network.custom_blocks,
        names=names,
        exclusive_classes=network.head.has_exclusive_classes,
        stride=network.stride,
        inference=architecture.inference,
        **{name: value for name, value in architecture.recipe.items() if name in config.SCALING_KEYS},
    )


def use_plugins(paths: list[Path]) -> None:
    """Import the files that register a user's blocks. With no files, torch is not imported."""
    if paths:
        from yolo_obb.nn.registry import load_plugins

        load_plugins(paths)
