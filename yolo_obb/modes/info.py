"""`info`: lists a model's rows, and counts its parameters and FLOPs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from yolo_obb import config
from yolo_obb.inference.views import Scaling
from yolo_obb.loader import Model, open_model, use_plugins
from yolo_obb.nn.deploy import Decode, Score, fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError


def command(settings: config.Info) -> dict[str, Any]:
    use_plugins(settings.plugins)
    return info(open_model(settings.model), settings)


def info(model: Model, settings: config.Info) -> dict[str, Any]:
    if settings.nc and not model.is_untrained:
        raise InputError(f"nc={settings.nc}: applies to a YAML; {model.path} has {len(model.metadata.names)} classes")
    if settings.imgsz == "native":
        raise InputError("imgsz=native: give a size to count at, such as 640")
    architecture = model.architecture.model_copy(update={"nc": settings.nc}) if settings.nc else None
    network = Network(architecture, model.path) if architecture else model.network
    side = settings.imgsz if isinstance(settings.imgsz, int) else 0
    height, width = Scaling(settings.imgsz).padded(side, side, network.stride)
    shapes, scoring, decoding = _measure(network, height, width)
    rows = [
        {
            "row": number,
            "name": row.name,
            "from": [source if part is None else f"{source}.{part}" for source, part in row.sources],
            "module": row.module,
            "args": row.args,
            "output": shapes[number],
            "parameters": _count_parameters(network.rows[number]),
        }
        for number, row in enumerate(network.architecture.rows)
    ]
    console.table(list(rows[0]), [list(row.values()) for row in rows], left=6)
    summary = {
        "parameters": _count_parameters(network),
        "gflops": round((scoring + decoding) / 1e9, 3),
        "gflops_before_selection": round(scoring / 1e9, 3),
        "imgsz": settings.imgsz,
        "nc": network.architecture.nc,
        "rows": rows,
    }
    console.say(
        f"{summary['parameters']:,} parameters; {summary['gflops']:.2f} GFLOPs at {width}x{height} with every cell "
        f"decoded, {summary['gflops_before_selection']:.2f} before cells are selected"
    )
    return summary


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _measure(network: Network, height: int, width: int) -> tuple[list[str], int, int]:
    """Return each row's output shape, and the FLOPs of the score and decode stages. A multiply-add counts as two."""
    network, shapes = fold_for_inference(network), list[str]()
    for row in network.rows[:-1]:
        row.register_forward_hook(lambda module, inputs, output: shapes.append(_format_shape(output)))
    with FlopCounterMode(display=False) as scoring:
        levels = Score(network)(torch.zeros(1, height, width, 3, dtype=torch.uint8))
    with FlopCounterMode(display=False) as decoding:
        boxes = len(Decode(network.head)(torch.tensor(-1.0), *levels)[0])
    return [*shapes, f"{boxes} boxes"], scoring.get_total_flops(), decoding.get_total_flops()


def _format_shape(output: Tensor | list[Tensor]) -> str:
    return "x".join(map(str, output.shape[1:])) if isinstance(output, Tensor) else " ".join(map(_format_shape, output))
