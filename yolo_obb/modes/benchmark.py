import itertools
import json
import statistics
import subprocess
import sys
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
from yolo_obb.utils import console
from yolo_obb.utils.errors import ExportError, InputError

_FRAMES = 24
_COLUMNS = {
    "latency_ms": "{:.2f}",
    "frames_a_second": "{:.1f}",
    "memory_mb": "{:.0f}",
    "mAP50": "{:.4f}",
    "mAP50-95": "{:.4f}",
}


def command(settings: config.Benchmark) -> dict[str, Any]:
    use_plugins(settings.plugins)
    return benchmark(open_model(settings.model), settings)


def benchmark(model: Model, settings: config.Benchmark) -> dict[str, Any]:
    if settings.runtime != "auto":
        rows = [_measure(model, settings)]
    else:
        with tempfile.TemporaryDirectory() as scratch:
            measured = [_measure_apart(settings, keys) for keys in _variants(model, settings, Path(scratch))]
        rows = list({row["runtime"]: row for row in measured}.values())  # without bfloat16, two are the same
    cells = [[form.format(row[name]) if name in row else "" for name, form in _COLUMNS.items()] for row in rows]
    console.table(["runtime", *_COLUMNS], [[row["runtime"], *own] for row, own in zip(rows, cells, strict=True)])
    inputs = "the source's frames" if settings.source else "val images" if settings.data else "rendered 640x512 scenes"
    console.say(f"From pixels to boxes, on {inputs}" + ("" if settings.data else ". For mAP, give data=."))
    return {"model": str(model.path), "runtimes": rows}


def _variants(model: Model, settings: config.Benchmark, scratch: Path) -> list[dict[str, Any]]:
    variants: list[dict[str, Any]] = []
    if not model.is_exported:
        variants += [
            {"runtime": "pytorch", "device": settings.device, "half": half} for half in (False, True)
        ] * uses_gpu(settings.device)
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


def _measure_apart(settings: config.Benchmark, variant: dict[str, Any]) -> dict[str, Any]:
    """In a process of its own, so that its memory and its threads are its own too."""
    given = settings.model_dump(mode="json", exclude_unset=True) | variant | {"json": True, "verbose": False}
    keys = {
        name: ",".join(map(str, value)) or None if isinstance(value, list) else value for name, value in given.items()
    }
    console.say(f"Timing runtime={keys['runtime']}")
    words = [sys.executable, "-m", "yolo_obb", "benchmark", *(f"{name}={value}" for name, value in keys.items())]
    done = subprocess.run(words, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode:
        raise InputError((done.stderr.strip().splitlines() or ["a timing ended early"])[-1].removeprefix("error: "))
    return json.loads(done.stdout)["runtimes"][0]


def _measure(model: Model, settings: config.Benchmark) -> dict[str, Any]:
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
            memory, deadline = (
                max(memory, process.memory_info().rss),
                deadline or time.perf_counter() + settings.seconds,
            )
        return statistics.median(times[1:])  # the first warms up

    row: dict[str, Any] = {
        "runtime": pipeline.backend.description,
        "latency_ms": 1000 * seconds_a_frame(1, low_latency=True),
    }
    row |= {
        "frames_a_second": 1 / seconds_a_frame(max(_FRAMES // len(frames), 1), low_latency=False),
        "memory_mb": memory / 1e6,
    }
    if dataset and split:
        scoring = config.Val(
            **{name: value for name, value in config.given(settings).items() if name in config.Inference.model_fields},
            ap=dataset.keys.ap,
        )
        paired = pair_classes(model.metadata.names, split.names)
        metrics = score(split, detect(open_pipeline(model, scoring, for_scoring=True), split, paired), scoring, paired)
        row |= {"mAP50": metrics.map50, "mAP50-95": metrics.map}
    return row
