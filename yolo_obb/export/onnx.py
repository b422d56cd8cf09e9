"""One ONNX graph of standard operators: both stages of `nn.deploy`, for any batch and image size."""

import io
import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from yolo_obb.backends.onnx import INPUTS, OUTPUTS, STAGE_BORDER, OnnxBackend
from yolo_obb.errors import ExportError, first_line
from yolo_obb.metadata import METADATA_KEY, Metadata
from yolo_obb.nn.deploy import Decode, Score, folded
from yolo_obb.nn.graph import Network

_OPSET = 17
_EVERY_CELL = -1.0  # as `conf`


def to_onnx(network: Network, metadata: Metadata) -> bytes:
    """The serialised graph, checked against PyTorch at a size other than the one it was traced at."""
    network = folded(network)
    score, decode = Score(network).eval(), Decode(network.head).eval()
    try:
        model = _joined(score, decode, _noise(2, 3 * network.stride, 4 * network.stride))
        onnx.helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
        graph = model.SerializeToString()
        images = _noise(3, 5 * network.stride, 2 * network.stride)
        found = OnnxBackend(graph)(images.numpy(), _EVERY_CELL)
    except Exception as error:  # the exporter and the runtime each have many kinds
        raise ExportError(f"the model cannot be written as ONNX: {first_line(error):.300}") from error
    _, corners, scores = (tensor.numpy() for tensor in decode(torch.tensor(_EVERY_CELL), *score(images)))
    # Where two angles tie, rounding picks either, so a few boxes may differ.
    if (
        found.scores.shape != scores.shape
        or not np.allclose(found.scores, scores, atol=1e-3)
        or np.isclose(found.corners, corners, atol=0.1).mean() < 0.99
    ):
        raise ExportError("the model's ONNX graph does not give PyTorch's results; does a block branch on its input?")
    return graph


def _noise(batch: int, height: int, width: int) -> Tensor:
    return torch.randint(256, (batch, height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def _joined(score: Score, decode: Decode, images: Tensor) -> onnx.ModelProto:
    levels = score(images)
    border = [f"{STAGE_BORDER}{i // 2}_{('scores', 'features')[i % 2]}" for i in range(len(levels))]
    axes = {name: {0: "batch", 1: f"rows{i // 2}", 2: f"columns{i // 2}"} for i, name in enumerate(border)}
    axes |= {INPUTS[0]: {0: "batch", 1: "height", 2: "width"}} | {name: {0: "boxes"} for name in OUTPUTS}
    first = _traced(score, (images,), [INPUTS[0]], border, axes)
    second = _traced(decode, (torch.tensor(_EVERY_CELL), *levels), [INPUTS[1], *border], list(OUTPUTS), axes)
    # The two stages' inner names would collide.
    second = onnx.compose.add_prefix(second, "decode/", rename_inputs=False, rename_outputs=False)
    borders = list(second.graph.input[1:])
    model = onnx.compose.merge_models(first, second, [(name, name) for name in border], producer_name="yolo-obb")
    model.graph.value_info.extend(
        value for value in borders if value.name not in {v.name for v in model.graph.value_info}
    )
    del model.opset_import[1:]  # the merge lists the one opset twice
    return model


def _traced(
    stage: nn.Module, inputs: tuple, input_names: list[str], output_names: list[str], axes: dict[str, dict[int, str]]
) -> onnx.ModelProto:
    file = io.BytesIO()
    # The tracing exporter is deprecated, but it is several times as fast, and every first `predict` waits for it.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            stage,
            inputs,
            file,  # type: ignore[arg-type]
            input_names=input_names,
            output_names=output_names,
            dynamic_axes={name: axes[name] for name in input_names + output_names if name in axes},
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
