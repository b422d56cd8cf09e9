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

_FEWEST_CHANNELS = 16
_WIDEST_STEP = 8  # times the median of the layers'
_IMAGES, _LONGEST_SIDE = 64, 768


def in_float16(score: onnx.ModelProto) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with _quietly():
        converted = OnnxModel(convert_float_to_float16(score, keep_io_types=True))
        converted.topological_sort()
    return converted.model


def in_int8(score: onnx.ModelProto, calibration: Sequence[Array]) -> onnx.ModelProto:
    """Only convolutions' inputs and kernels are quantised. Runtimes merge each step into the layer before it.

    Those that cost little and lose much stay in float: the depthwise, the narrow ones that give gates and scores, and
    any whose input has a few huge values, which would leave the rest no steps.
    """
    shapes = {tensor.name: tensor.dims for tensor in score.graph.initializer}
    kernels = {node.name: shapes.get(node.input[1], [0, 0]) for node in score.graph.node if node.op_type == "Conv"}
    dense = [name for name, shape in kernels.items() if shape[0] >= _FEWEST_CHANNELS and shape[1] > 1]
    steps = _input_steps(_quantised(score, calibration[:2], dense))
    usual = statistics.median(steps.values()) if steps else 0
    return _quantised(score, calibration, [name for name, step in steps.items() if step < _WIDEST_STEP * usual])


def _quantised(score: onnx.ModelProto, calibration: Sequence[Array], convolutions: list[str]) -> onnx.ModelProto:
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


def _input_steps(model: onnx.ModelProto) -> dict[str, float]:
    """By the name of each quantised convolution."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    scales = {node.output[0]: node.input[1] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    return {
        node.name: onnx.numpy_helper.to_array(constants[scales[node.input[0]]]).item()
        for node in model.graph.node
        if node.op_type == "Conv" and node.input[0] in scales and node.input[1] in scales
    }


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


def calibration_views(split: Split, metadata: Metadata) -> Iterator[Array]:
    """Images from all through the split, as the network would get them; of a large one, its middle."""
    zoom = 1.0 if metadata.zoom == "auto" else metadata.zoom
    scaling = Scaling(metadata.imgsz, zoom, metadata.tile, metadata.tile_overlap)
    for index in np.random.default_rng(0).permutation(len(split))[:_IMAGES].tolist():
        if (image := split.image_if_readable(index)) is not None:
            pixels = next(scaling.views(Frame(image, ""), metadata.stride, metadata.inference.padding)).pixels
            top, left = np.maximum(np.subtract(pixels.shape[:2], _LONGEST_SIDE) // 2, 0)
            yield pixels if metadata.fixed_input else pixels[top:, left:][:_LONGEST_SIDE, :_LONGEST_SIDE].copy()
