"""An exported graph in OpenVINO, cut back in two: scores in bfloat16 where the CPU has it, boxes in float32."""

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
_FIXED_SHAPES = 8
_MOST_STREAMS = 4  # more would outrun the one thread that feeds them


@cache
def import_openvino() -> Any:
    # Importing OpenVINO sends a usage event, unless its telemetry package cannot be found.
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
    """One, never freed. Each gives its thread a signal stack and puts the previous one back when freed, so that two
    freed out of order leave a stack that is gone, and the next Ctrl-C is a segmentation fault."""
    shared = import_openvino().Core()
    shared.set_property({"ENABLE_MMAP": False})  # Windows cannot replace or delete a mapped file
    return shared


def checksum(path: Path) -> str:
    return f"{zlib.crc32(path.with_suffix('.bin').read_bytes()):08x}"


def read_metadata(path: Path) -> Metadata:
    try:
        facts = core().read_model(path).get_rt_info()
    except RuntimeError as error:
        raise InputError(f"{path}: is not a whole OpenVINO model, with its .bin file beside it") from error
    if CHECKSUM_KEY in facts and facts[CHECKSUM_KEY].astype(str) != checksum(path):
        raise InputError(f"{path.with_suffix('.bin')}: is damaged: its checksum does not match")
    return Metadata.from_json(facts[METADATA_KEY].astype(str) if METADATA_KEY in facts else None, path)


def _stages(model: Any) -> tuple[Any, Any]:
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
    """A compiled graph, and its requests that are free."""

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
        self._stages = cache(lambda: _stages(self._core.read_model(graph())))
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._precision = "bf16" if has_bfloat16 and half is not False else "f32"
        arithmetic = "int8" if precision == "int8" else "bfloat16" if self._precision == "bf16" else "float32"
        self.description = f"OpenVINO {arithmetic}"
        self._streams = min(self._core.get_property("CPU", "RANGE_FOR_STREAMS")[1], _MOST_STREAMS)
        self.depth = self._streams + 2
        self._decode = self._compile(1, None, {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "1"})
        self._shapes: set[tuple[int, ...]] = set()
        self._score: dict[tuple[tuple[int, ...] | None, int], _Graph] = {}

    def __call__(self, images: Array, conf: float) -> Candidates:
        graph = self._score_graph(images.shape, 1)
        request = graph.request()
        request.infer(images, share_inputs=True, share_outputs=True)
        return self._decoded(graph, request, conf)

    def start(self, images: Array, conf: float) -> Callable[[], Candidates]:
        graph = self._score_graph(images.shape, self._streams)
        request = graph.request()
        request.start_async(images, share_inputs=True)

        def collect() -> Candidates:
            request.wait()
            return self._decoded(graph, request, conf)

        return collect

    def _decoded(self, graph: _Graph, scored: Any, conf: float) -> Candidates:
        levels = scored.output_tensors
        found = Candidates(np.zeros(0, np.int64), np.zeros((0, 4, 2)), np.zeros((0, levels[0].shape[4])))
        if any(scores.data.max() > conf for scores in levels[::2]):
            request = self._decode.request()
            for position, tensor in enumerate([import_openvino().Tensor(np.array(conf, np.float32)), *levels]):
                request.set_input_tensor(position, tensor)
            image, corners, scores = request.infer().to_tuple()
            found = Candidates(image, corners, scores) if len(image) else found
            self._decode.free.append(request)
        graph.free.append(scored)
        return found

    def _score_graph(self, shape: tuple[int, ...], streams: int) -> _Graph:
        if len(self._shapes) < _FIXED_SHAPES:
            self._shapes.add(shape)
        key = shape if shape in self._shapes else None, streams
        if key not in self._score:
            options = {"INFERENCE_PRECISION_HINT": self._precision, "NUM_STREAMS": str(streams)}
            self._score[key] = self._compile(0, key[0], options)
        return self._score[key]

    def _compile(self, stage: int, shape: tuple[int, ...] | None, options: dict[str, str]) -> _Graph:
        # Pinned threads could not make way for the ones that read and write.
        options = options | {"ENABLE_CPU_PINNING": "NO"}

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
