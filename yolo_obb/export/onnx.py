"""One ONNX graph of standard operators, which holds both stages of `nn.deploy`."""

import io
import warnings
from collections.abc import Callable

import onnx
import torch
from torch import nn

from yolo_obb.backends.onnx import INPUTS, OUTPUTS, STAGE_BORDER, OnnxBackend, checksum
from yolo_obb.config.metadata import CHECKSUM_KEY, METADATA_KEY, Metadata
from yolo_obb.export.checking import EVERY_CELL, check, make_probe, noise
from yolo_obb.nn.deploy import Decode, Score, fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.utils.errors import ExportError, first_line

_OPSET = 17
Quantizer = Callable[[onnx.ModelProto], onnx.ModelProto]


def to_onnx(network: Network, metadata: Metadata) -> bytes:
    """Return the serialised float32 graph, checked against PyTorch."""
    network = fold_for_inference(network)
    graph = unchecked_onnx(network, metadata)
    check(lambda: OnnxBackend(graph), network, [make_probe(network, metadata)])
    return graph


def unchecked_onnx(network: Network, metadata: Metadata, quantize: Quantizer = lambda score: score) -> bytes:
    """Return the serialised graph, with its metadata. `quantize` converts the score stage to fewer bits."""
    try:
        model = _join_stages(fold_for_inference(network), metadata.fixed_input, quantize)
    except Exception as error:  # the exporter has many kinds
        raise ExportError(f"the model cannot be written as ONNX: {first_line(error):.300}") from error
    onnx.helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json(), CHECKSUM_KEY: checksum(model)})
    return model.SerializeToString()


def _join_stages(network: Network, fixed_input: tuple[int, int, int] | None, quantize: Quantizer) -> onnx.ModelProto:
    """Trace the score stage and the decode stage apart, and join them into one graph."""
    score, decode = Score(network).eval(), Decode(network.head).eval()
    images = torch.from_numpy(noise(*fixed_input or (2, 3 * network.stride, 4 * network.stride)))
    levels = score(images)
    border = [f"{STAGE_BORDER}{i // 2}_{('scores', 'features')[i % 2]}" for i in range(len(levels))]
    axes = {name: {0: "boxes"} for name in OUTPUTS}
    if not fixed_input:
        axes |= {name: {0: "batch", 1: f"rows{i // 2}", 2: f"columns{i // 2}"} for i, name in enumerate(border)}
        axes |= {INPUTS[0]: {0: "batch", 1: "height", 2: "width"}}
    score_graph = quantize(_trace(score, (images,), [INPUTS[0]], border, axes))
    decode_graph = _trace(decode, (torch.tensor(EVERY_CELL), *levels), [INPUTS[1], *border], list(OUTPUTS), axes)
    # The two stages' inner names would collide.
    decode_graph = onnx.compose.add_prefix(decode_graph, "decode/", rename_inputs=False, rename_outputs=False)
    border_values = list(decode_graph.graph.input[1:])
    del score_graph.graph.value_info[:], score_graph.metadata_props[:]
    links = [(name, name) for name in border]
    model = onnx.compose.merge_models(score_graph, decode_graph, links, producer_name="yolo-obb")
    declared = {value.name for value in model.graph.value_info}
    model.graph.value_info.extend(value for value in border_values if value.name not in declared)
    del model.opset_import[:]  # the merge lists it twice
    model.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    return model


def _trace(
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
