from pathlib import Path
from typing import Any

from yolo_obb import config, console, files
from yolo_obb.checkpoint import save_weights
from yolo_obb.export.onnx import to_onnx
from yolo_obb.loader import Model, open_model, use_plugins


def command(settings: config.Export) -> dict[str, Any]:
    use_plugins(settings.plugins)
    return {"file": str(export(open_model(settings.model), settings))}


def export(model: Model, settings: config.Export) -> Path:
    metadata = model.metadata.model_copy(update={"imgsz": settings.imgsz or model.metadata.imgsz})
    model.warn_if_untrained()
    network = model.network
    graph = to_onnx(network, metadata) if settings.format == "onnx" else None
    folder = files.ResultFolder(config.result_folder(settings, "export"), settings.exist_ok).path
    path = folder / f"{model.name.stem}.{settings.format}"
    if graph:
        files.write(path, graph)
    else:
        save_weights(path, network, metadata)
    console.say(f"Wrote {path}" + (", and checked it against PyTorch" if graph else ""))
    return path
