"""`export`: writes a model as ONNX, OpenVINO or safetensors."""

import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from yolo_obb import config
from yolo_obb.backends.openvino import write_openvino
from yolo_obb.checkpoints.native import save_weights
from yolo_obb.config.metadata import FORMAT_VERSION, Metadata
from yolo_obb.export.checking import check, make_probe
from yolo_obb.export.onnx import Quantizer, unchecked_onnx
from yolo_obb.export.precision import calibration_views, to_float16, to_int8
from yolo_obb.inference.views import Scaling
from yolo_obb.loader import Model, open_model, use_plugins
from yolo_obb.loader.runtimes import open_backend
from yolo_obb.modes.runs import data_of
from yolo_obb.nn.deploy import fold_for_inference
from yolo_obb.utils import console, files
from yolo_obb.utils.cache import Cache
from yolo_obb.utils.errors import InputError

_DEFAULT_SIDE, _CHECKED_IMAGES = 640, 8  # pixels a side for dynamic=False with no imgsz; images that check int8


def command(settings: config.Export) -> dict[str, Any]:
    use_plugins(settings.plugins)
    return {"file": str(export(open_model(settings.model), settings))}


def export(model: Model, settings: config.Export) -> Path:
    """Export the model, and return the path. A file reaches the result folder only after it has passed its check."""
    _check_keys(settings)
    model.warn_if_untrained()
    metadata, network = _export_metadata(model.metadata, settings), model.network
    folder = files.ResultFolder(config.result_folder(settings, "export"), settings.exist_ok)
    precision = metadata.precision
    name = model.name.stem + ("" if precision == "float32" else f"_{precision}")
    name += "_openvino_model" if settings.format == "openvino" else f".{settings.format}"
    if settings.format == "safetensors":
        save_weights(folder.path / name, network, metadata)
        console.say(f"Wrote {folder.path / name}")
        return folder.path / name

    samples, quantize = [make_probe(network, metadata)], to_float16 if settings.half else lambda score: score
    if settings.int8:
        samples, quantize = _prepare_int8(model, settings, metadata)
    network = fold_for_inference(network)
    graph = unchecked_onnx(network, metadata, quantize)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, name)
        write_openvino(draft, graph, metadata) if settings.format == "openvino" else files.write(draft, graph)
        written = open_model(draft)
        written.cache = Cache(None)
        runtime: config.Runtime = "onnx" if written.has_onnx else "openvino"
        check(lambda: open_backend(written, runtime, "cpu", False), network, samples, precision)
        for file in sorted(draft.iterdir()) if draft.is_dir() else [draft]:
            files.write(folder.path / file.relative_to(scratch), file.read_bytes())
    console.say(f"Wrote {folder.path / name}, and checked it against PyTorch")
    return folder.path / name


def _check_keys(settings: config.Export) -> None:
    if settings.format == "engine":
        raise InputError(
            "format=engine: an engine belongs to one GPU and one TensorRT, so build it where it will run. Export with "
            "format=onnx half=True dynamic=False imgsz=HEIGHT,WIDTH, and then run: "
            "trtexec --onnx=FILE.onnx --stronglyTyped --saveEngine=FILE.engine"
        )
    if settings.half and settings.int8:
        raise InputError("give half=True or int8=True, not both")
    if settings.batch > 1 and settings.dynamic:
        raise InputError(f"batch={settings.batch} needs dynamic=False; without that, the file takes any batch")
    if settings.format == "safetensors" and (settings.half or settings.int8 or not settings.dynamic):
        raise InputError("format=safetensors keeps the weights as they are: half, int8 and dynamic do not apply")
    if settings.format == "openvino" and not find_spec("openvino"):
        raise InputError("format=openvino: OpenVINO is not installed. Run: pip install openvino")


def _export_metadata(original: Metadata, settings: config.Export) -> Metadata:
    imgsz = settings.imgsz or original.imgsz
    changes: dict[str, Any] = {"format_version": FORMAT_VERSION, "imgsz": imgsz}
    changes["precision"] = "int8" if settings.int8 else "float16" if settings.half else "float32"
    if not settings.dynamic:
        sides = imgsz if isinstance(imgsz, tuple) else (imgsz if isinstance(imgsz, int) else _DEFAULT_SIDE,) * 2
        changes |= {"imgsz": sides, "fixed_input": (settings.batch, *Scaling(sides).padded(0, 0, original.stride))}
    return original.model_copy(update=changes)


def _prepare_int8(model: Model, settings: config.Export, metadata: Metadata) -> tuple[list[Any], Quantizer]:
    """Return batches to check the file on, and the function that quantises its score stage."""
    from yolo_obb.datasets.indexing import load_split
    from yolo_obb.datasets.preparation.recipes import ready_dataset

    dataset = ready_dataset(settings.data or data_of(model.path))
    split = load_split(dataset, "train" if "train" in dataset.splits else "val")
    batch = metadata.fixed_input[0] if metadata.fixed_input else 1
    if not (batches := [np.stack([view] * batch) for view in calibration_views(split, metadata)]):
        raise InputError(f"{dataset.file}: none of its images can be read")
    console.say(f"Calibrating on {len(batches)} images of {dataset.file}")
    return batches[:_CHECKED_IMAGES], partial(to_int8, calibration=batches)
