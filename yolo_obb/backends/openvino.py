"""An exported graph in OpenVINO: the score stage in bfloat16 where the CPU has it, the decode stage in float32."""

import io
import platform
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from yolo_obb.backends.onnx import stages
from yolo_obb.cache import Cache
from yolo_obb.inference.backend import Candidates
from yolo_obb.structures import Array

# A graph compiled for one shape is a third faster. Past this many, the rest share one that takes any shape.
_FIXED_SHAPES = 3


@cache
def _openvino() -> Any:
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


class OpenVinoBackend:
    def __init__(self, onnx_graph: Callable[[], bytes], cache_: Cache, half: bool | None = None) -> None:
        self._core, self._cache = _openvino().Core(), cache_
        self._stages = cache(lambda: stages(onnx_graph()))
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._precision = "bf16" if has_bfloat16 and half is not False else "f32"
        self.description = f"OpenVINO {'bfloat16' if self._precision == 'bf16' else 'float32'}"
        self._decode = self._request(1, "f32", None)
        self._score: dict[tuple[int, ...] | None, Any] = {}

    def __call__(self, images: Array, conf: float) -> Candidates:
        shape = images.shape if images.shape in self._score or len(self._score) < _FIXED_SHAPES else None
        if shape not in self._score:
            self._score[shape] = self._request(0, self._precision, shape)
        levels = self._score[shape].infer(images, share_inputs=True, share_outputs=True).to_tuple()
        image, corners, scores = self._decode.infer([np.array(conf, np.float32), *levels], share_inputs=True).to_tuple()
        # When nothing is selected, OpenVINO gives every axis a length of 0.
        return Candidates(image, corners.reshape(-1, 4, 2), scores.reshape(-1, levels[0].shape[-1]))

    def _request(self, stage: int, precision: str, shape: tuple[int, ...] | None) -> Any:
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}

        def compile_stage() -> bytes:
            model = self._core.read_model(self._stages()[stage])
            if shape:
                model.reshape(list(shape))
            blob = io.BytesIO()
            self._core.compile_model(model, "CPU", options).export_model(blob)
            return blob.getvalue()

        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        name = f"openvino {_openvino().__version__} {platform.machine()} {processor} {stage} {precision} {shape}"
        return self._core.import_model(self._cache.get(name, compile_stage), "CPU", options).create_infer_request()
