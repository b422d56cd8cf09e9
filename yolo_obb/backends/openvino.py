"""OpenVINO's model files and runtime. The graph is split in two: scores in bfloat16 if possible, boxes in float32."""

import io
import platform
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from yolo_obb.backends.onnx import INPUTS, STAGE_BORDER
from yolo_obb.config.metadata import CHECKSUM_KEY, METADATA_KEY, Metadata
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.utils.cache import Cache
from yolo_obb.utils.errors import InputError

MODEL_FILE = "model.xml"
# A graph compiled for one shape is a third faster. Past this many, the rest share one that takes any shape.
_MAX_FIXED_SHAPES = 8
_MAX_STREAMS = 4  # more would outrun the one thread that feeds them
_SCORE_STAGE, _DECODE_STAGE = 0, 1


@cache
def import_openvino() -> Any:
    """Import OpenVINO with its telemetry package hidden. The import would otherwise send a usage event."""
    hidden = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        del sys.modules["openvino_telemetry"]
        if hidden:
            sys.modules["openvino_telemetry"] = hidden
    return openvino


@cache
def core() -> Any:
    """Return the process's one OpenVINO `Core`, which is never freed.

    Each `Core` gives its thread a signal stack, and restores the previous one when it is freed. If two are freed out of
    order, the thread keeps a stack that no longer exists, and the next Ctrl-C is a segmentation fault.
    """
    shared = import_openvino().Core()
    shared.set_property({"ENABLE_MMAP": False})  # Windows cannot replace or delete a mapped file
    return shared


def checksum(path: Path) -> str:
    """Return the CRC-32 of the weights file that lies beside the XML file at `path`."""
    return f"{zlib.crc32(path.with_suffix('.bin').read_bytes()):08x}"


def read_metadata(path: Path) -> Metadata:
    """Read the metadata of an exported OpenVINO model, and verify its checksum."""
    try:
        properties = core().read_model(path).get_rt_info()
    except RuntimeError as error:
        raise InputError(f"{path}: is not a whole OpenVINO model, with its .bin file beside it") from error
    if CHECKSUM_KEY in properties and properties[CHECKSUM_KEY].astype(str) != checksum(path):
        raise InputError(f"{path.with_suffix('.bin')}: is damaged: its checksum does not match")
    return Metadata.from_json(properties[METADATA_KEY].astype(str) if METADATA_KEY in properties else None, path)


def _split_stages(model: Any) -> tuple[Any, Any]:
    """Split an exported graph into its score stage and its decode stage."""
    openvino = import_openvino()
    outputs = (output for operation in model.get_ops() for output in operation.outputs())
    by_name = {name: output for output in outputs for name in output.get_names()}
    levels = range(sum(bool(re.fullmatch(rf"{STAGE_BORDER}\d+_scores", name)) for name in by_name))
    border = [by_name[f"{STAGE_BORDER}{level}_{part}"] for level in levels for part in ("scores", "features")]
    images, conf = (model.input(name).get_node() for name in INPUTS)
    inputs = [openvino.op.Parameter(output.get_element_type(), output.get_partial_shape()) for output in border]
    for output, parameter in zip(border, inputs, strict=True):
        for reader in output.get_target_inputs():
            reader.replace_source_output(parameter.output(0))
    return openvino.Model(border, [images]), openvino.Model(model.get_results(), [conf, *inputs])


class _Graph:
    """A compiled graph, with a pool of inference requests that are not in use."""

    def __init__(self, compiled: Any) -> None:
        self._compiled, self.free = compiled, list[Any]()

    def request(self) -> Any:
        try:
            return self.free.pop()
        except IndexError:
            return self._compiled.create_infer_request()


class OpenVinoBackend(Backend):
    def __init__(self, graph: Callable[[], bytes | Path], cache_: Cache, half: bool | None, precision: str) -> None:
        """`graph` gives ONNX, or the path of OpenVINO's XML. `precision` is that in which it was written."""
        self._core, self._cache = core(), cache_
        self._stages = cache(lambda: _split_stages(self._core.read_model(graph())))
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._precision = "bf16" if has_bfloat16 and half is not False else "f32"
        arithmetic = "int8" if precision == "int8" else "bfloat16" if self._precision == "bf16" else "float32"
        self.description = f"OpenVINO {arithmetic}"
        self._streams = min(self._core.get_property("CPU", "RANGE_FOR_STREAMS")[1], _MAX_STREAMS)
        self.depth = self._streams + 2
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "1"}
        self._decode = self._compile(_DECODE_STAGE, None, options)
        self._shapes: set[tuple[int, ...]] = set()
        self._score: dict[tuple[tuple[int, ...] | None, int], _Graph] = {}

    def __call__(self, images: Array, conf: float) -> Candidates:
        graph = self._score_graph(images.shape, 1)
        request = graph.request()
        request.infer(images, share_inputs=True, share_outputs=True)
        return self._run_decode(graph, request, conf)

    def start(self, images: Array, conf: float) -> Callable[[], Candidates]:
        graph = self._score_graph(images.shape, self._streams)
        request = graph.request()
        request.start_async(images, share_inputs=True)

        def collect() -> Candidates:
            request.wait()
            return self._run_decode(graph, request, conf)

        return collect

    def _run_decode(self, graph: _Graph, score_request: Any, conf: float) -> Candidates:
        """Decode the outputs of a finished request of `graph`, and put the request back in its pool."""
        levels = score_request.output_tensors
        candidates = Candidates(np.zeros(0, np.int64), np.zeros((0, 4, 2)), np.zeros((0, levels[0].shape[4])))
        if any(scores.data.max() > conf for scores in levels[::2]):
            request = self._decode.request()
            for position, tensor in enumerate([import_openvino().Tensor(np.array(conf, np.float32)), *levels]):
                request.set_input_tensor(position, tensor)
            image, corners, scores = request.infer().to_tuple()
            candidates = Candidates(image, corners, scores) if len(image) else candidates
            self._decode.free.append(request)
        graph.free.append(score_request)
        return candidates

    def _score_graph(self, shape: tuple[int, ...], streams: int) -> _Graph:
        if len(self._shapes) < _MAX_FIXED_SHAPES:
            self._shapes.add(shape)
        key = shape if shape in self._shapes else None, streams
        if key not in self._score:
            options = {"INFERENCE_PRECISION_HINT": self._precision, "NUM_STREAMS": str(streams)}
            self._score[key] = self._compile(_SCORE_STAGE, key[0], options)
        return self._score[key]

    def _compile(self, stage: int, shape: tuple[int, ...] | None, options: dict[str, str]) -> _Graph:
        """Compile a stage, or load it from the cache. With no `shape`, it takes inputs of any shape."""
        options = options | {"ENABLE_CPU_PINNING": "NO"}  # pinned threads could not make way for readers and writers

        def compile_stage() -> bytes:
            model = self._stages()[stage].clone()
            if shape:
                model.reshape(list(shape))
            blob = io.BytesIO()
            self._core.compile_model(model, "CPU", options).export_model(blob)
            return blob.getvalue()

        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        name = f"openvino {import_openvino().__version__} {platform.machine()} {processor} {stage} {options} {shape}"
        return _Graph(self._core.import_model(self._cache.get(name, compile_stage), "CPU", options))


def write_openvino(folder: Path, graph: bytes, metadata: Metadata) -> None:
    """Convert an ONNX graph to OpenVINO's format: model.xml and model.bin, in `folder`."""
    openvino, model = import_openvino(), core().read_model(graph)
    model.set_rt_info(metadata.model_dump_json(), METADATA_KEY)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        openvino.save_model(model, folder / MODEL_FILE, compress_to_fp16=False)
        model.set_rt_info(checksum(folder / MODEL_FILE), CHECKSUM_KEY)  # known only after the first save
        openvino.save_model(model, folder / MODEL_FILE, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(0, "could not be written; is the disk full?", str(folder / MODEL_FILE)) from error
