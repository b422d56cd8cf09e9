"""The score stage in float16 or int8. The decode stage stays in float32, so boxes keep their precision."""

import logging
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from yolo_obb.backends.onnx import INPUTS, import_onnxruntime
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.views import Scaling
from yolo_obb.media.frames import Frame

_MIN_CHANNELS = 16  # output channels of a convolution that is quantised
_MAX_SCALE_RATIO = 8  # a layer's input scale, as a multiple of the median layer's
_CALIBRATION_IMAGES, _MAX_SIDE = 64, 768  # the number of calibration images, and their largest side in pixels


def to_float16(score: onnx.ModelProto) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with _quietly():
        converted = OnnxModel(convert_float_to_float16(score, keep_io_types=True))
        converted.topological_sort()
    return converted.model


def to_int8(score: onnx.ModelProto, calibration: Sequence[Array]) -> onnx.ModelProto:
    """Quantise the inputs and kernels of the score stage's convolutions, calibrating on the given batches.

    Convolutions that are cheap and sensitive stay in float: depthwise ones, narrow ones that give gates and scores, and
    any whose input has a few huge values, which would leave too few levels for the other values.
    """
    shapes = {tensor.name: tensor.dims for tensor in score.graph.initializer}
    kernels = {node.name: shapes.get(node.input[1], [0, 0]) for node in score.graph.node if node.op_type == "Conv"}
    dense = [name for name, shape in kernels.items() if shape[0] >= _MIN_CHANNELS and shape[1] > 1]
    scales = _input_scales(_quantize(score, calibration[:2], dense))
    median = statistics.median(scales.values()) if scales else 0
    return _quantize(score, calibration, [name for name, scale in scales.items() if scale < _MAX_SCALE_RATIO * median])


def _quantize(score: onnx.ModelProto, calibration: Sequence[Array], convolutions: list[str]) -> onnx.ModelProto:
    if not convolutions:  # to the quantiser, an empty list means all
        raise ValueError("it has no convolution that gains by int8")
    import_onnxruntime()
    from onnxruntime import quantization

    feeds = iter({INPUTS[0]: images} for images in calibration)
    # The mean of each image's range is steadier than the widest one, which a single hot pixel sets.
    options = {"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False}
    options |= {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1}
    with tempfile.TemporaryDirectory() as folder, _quietly():
        path = Path(folder, "model.onnx")
        onnx.save(score, path)
        quantization.quantize_static(
            path,
            path,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=convolutions,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options=options,
        )
        return onnx.load(path)


def _input_scales(model: onnx.ModelProto) -> dict[str, float]:
    """Return the quantisation scale of each quantised convolution's input, by the convolution's name."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    scales = {node.output[0]: node.input[1] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    return {
        node.name: onnx.numpy_helper.to_array(constants[scales[node.input[0]]]).item()
        for node in model.graph.node
        if node.op_type == "Conv" and node.input[0] in scales and node.input[1] in scales
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the root logger, through which ONNX Runtime's tools give advice."""
    level, handlers = logging.root.manager.disable, logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
        logging.root.handlers[:] = handlers


def calibration_views(split: Split, metadata: Metadata) -> Iterator[Array]:
    """Yield random images of the split as the network would get them. A large one is cropped to its centre."""
    zoom = 1.0 if metadata.zoom == "auto" else metadata.zoom
    scaling = Scaling(metadata.imgsz, zoom, metadata.tile, metadata.tile_overlap)
    for index in np.random.default_rng(0).permutation(len(split))[:_CALIBRATION_IMAGES].tolist():
        if (image := split.image_if_readable(index)) is not None:
            pixels = next(scaling.views(Frame(image, ""), metadata.stride, metadata.inference.padding)).pixels
            top, left = np.maximum(np.subtract(pixels.shape[:2], _MAX_SIDE) // 2, 0)
            yield pixels if metadata.fixed_input else pixels[top:, left:][:_MAX_SIDE, :_MAX_SIDE].copy()
