"""The score stage in float16 or int8. The decode stage stays in float32, so boxes keep their precision."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import onnx

from yolo_obb.backends.onnx import INPUTS, import_onnxruntime
from yolo_obb.structures import Array


def in_float16(score: onnx.ModelProto) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with _quietly():
        converted = OnnxModel(convert_float_to_float16(score, keep_io_types=True))
        converted.topological_sort()
    return converted.model


def in_int8(score: onnx.ModelProto, calibration: Sequence[Array]) -> onnx.ModelProto:
    """Only convolutions' inputs and kernels are quantised. Runtimes merge each step into the layer before it."""
    import_onnxruntime()
    from onnxruntime import quantization

    feeds = iter({INPUTS[0]: images} for images in calibration)
    # The mean of each image's range is steadier than the widest one, which a single hot pixel sets.
    options = {"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False}
    options |= {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1}
    with tempfile.TemporaryDirectory() as folder, _quietly():
        path = Path(folder, "int8.onnx")
        quantization.quantize_static(
            score,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options=options,
        )
        return onnx.load(path)


@contextmanager
def _quietly() -> Iterator[None]:
    """These tools give advice through the root logger."""
    before = logging.root.manager.disable
    handlers = logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
        logging.root.handlers[:] = handlers
