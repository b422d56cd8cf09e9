"""`benchmark`: times a model in each runtime, and scores it."""

import gc
import itertools
import statistics
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from yolo_obb import config
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.evaluation.scoring import detect, pair_classes, score
from yolo_obb.loader import Model, open_model, open_pipeline, use_plugins
from yolo_obb.loader.runtimes import uses_gpu
from yolo_obb.media.frames import Frame
from yolo_obb.media.sources import Sources
from yolo_obb.modes.launching import run_in_subprocess
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import ExportError

_FRAMES = 24  # in one timed pass, at most
_DECIMALS = {"latency_ms": 2, "frames_a_second": 1, "memory_mb": 0, "mAP50": 4, "mAP50-95": 4}  # by column


def command(settings: config.Benchmark) -> dict[str, Any]:
    use_plugins(settings.plugins)
    return benchmark(open_model(settings.model), settings)


def rank_command(settings: config.Benchmark) -> dict[str, Any]:
    """Measure one runtime. This is what a subprocess runs."""
    gc.set_threshold(distributed.GC_THRESHOLD)  # as the command line does
    return command(settings)["runtimes"][0]


def benchmark(model: Model, settings: config.Benchmark) -> dict[str, Any]:
    """Measure the chosen runtime, or for `runtime=auto` all that are installed, and print the table."""
    if settings.runtime != "auto":
        rows = [_measure(model, settings)]
    else:
        with tempfile.TemporaryDirectory() as scratch:
            variants = _list_variants(model, settings, Path(scratch))
            measured = [_measure_in_subprocess(settings, variant) for variant in variants]
        rows = list({row["runtime"]: row for row in measured}.values())  # without bfloat16, two are the same
    cells = [[f"{row[name]:.{places}f}" if name in row else "" for name, places in _DECIMALS.items()] for row in rows]
    console.table(["runtime", *_DECIMALS], [[row["runtime"], *texts] for row, texts in zip(rows, cells, strict=True)])
    inputs = "the source's frames" if settings.source else "val images" if settings.data else "rendered 640x512 scenes"
    console.say(f"From pixels to boxes, on {inputs}" + ("" if settings.data else ". For mAP, give data=."))
    return {"model": str(model.path), "runtimes": rows}


def _list_variants(model: Model, settings: config.Benchmark, scratch: Path) -> list[dict[str, Any]]:
    """Return the keys of each runtime and precision to measure. An int8 export is written into `scratch`."""
    variants: list[dict[str, Any]] = []
    if not model.is_exported:
        if uses_gpu(settings.device):
            variants += [{"runtime": "pytorch", "device": settings.device, "half": half} for half in (False, True)]
        variants += [{"runtime": "pytorch", "device": "cpu", "half": False}]
        try:
            model.onnx_graph()  # into the cache, or a runtime's memory would include torch's
        except ExportError as error:
            console.warn(f"only PyTorch is timed: {error}")
            return variants
    variants += [{"runtime": "onnx"}] * model.has_onnx
    variants += [{"runtime": "openvino", "half": half} for half in (False, True) if find_spec("openvino")]
    if settings.data and not model.is_exported:
        from yolo_obb.modes.export import export

        try:
            file = export(model, config.Export(int8=True, data=settings.data, imgsz=settings.imgsz, project=scratch))
            variants += [{"model": str(file), "runtime": "openvino" if find_spec("openvino") else "onnx"}]
        except ExportError as error:
            console.warn(f"int8 is left out: {error}")
    return [{"device": "cpu"} | keys for keys in variants]


def _measure_in_subprocess(settings: config.Benchmark, variant: dict[str, Any]) -> dict[str, Any]:
    """Measure one variant in a new process, so that the memory and threads of other runtimes do not affect it."""
    console.say(f"Timing runtime={variant['runtime']}")
    keys = settings.model_dump(mode="json", exclude_unset=True) | variant | {"verbose": False}
    return run_in_subprocess("benchmark", keys)


def _measure(model: Model, settings: config.Benchmark) -> dict[str, Any]:
    """Return one row of the table: latency, throughput, memory and, with `data=`, mAP."""
    dataset = ready_dataset(settings.data) if settings.data else None
    split = load_split(dataset, "val") if dataset else None
    if settings.source:
        frames = [Frame(frame.image, "") for frame in itertools.islice(Sources(settings.source), _FRAMES)]
    elif split:
        frames = [Frame(split.image(index), "") for index in range(0, len(split), -(-len(split) // _FRAMES))]
    else:
        frames = [Frame(Scene(seed, 512, 640).frame()[0], "") for seed in range(4)]
    pipeline, process, memory = open_pipeline(model, settings), psutil.Process(), 0

    def seconds_a_frame(repeats: int, low_latency: bool) -> float:
        nonlocal memory
        times, deadline = list[float](), 0.0
        while len(times) < 2 or time.perf_counter() < deadline:
            started = time.perf_counter()
            count = sum(1 for _ in pipeline(frames * repeats, low_latency))
            times.append((time.perf_counter() - started) / count)
            memory = max(memory, process.memory_info().rss)
            deadline = deadline or time.perf_counter() + settings.seconds
        return statistics.median(times[1:])  # the first warms up

    row: dict[str, Any] = {"runtime": pipeline.backend.description}
    row["latency_ms"] = 1000 * seconds_a_frame(1, low_latency=True)
    row["frames_a_second"] = 1 / seconds_a_frame(max(_FRAMES // len(frames), 1), low_latency=False)
    row["memory_mb"] = memory / 1e6
    if dataset and split:
        keys = {name: value for name, value in config.given(settings).items() if name in config.Inference.model_fields}
        scoring = config.Val(**keys, ap=dataset.keys.ap)
        paired = pair_classes(model.metadata.names, split.names)
        metrics = score(split, detect(open_pipeline(model, scoring, for_scoring=True), split, paired), scoring, paired)
        row |= {"mAP50": metrics.map50, "mAP50-95": metrics.map}
    return row
