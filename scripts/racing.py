"""What the benchmarks share: timing in turns, tables, and the peer at its best."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import yolo_obb.upstream  # noqa: F401 (imports Ultralytics offline, and keeps our thread settings)
from yolo_obb.backends.openvino import import_openvino

Contenders = dict[str, Callable[[], object]]

# For the peer's processes: it and OpenVINO would otherwise send usage data, and it would install packages.
os.environ.update(CI="true", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
_THREADS = torch.get_num_threads()


def peer_model(file: str | Path) -> Any:
    """An Ultralytics model that has as many threads as we do. On a CPU, it lowers them as it starts."""
    import ultralytics
    import ultralytics.data.utils

    import_openvino()
    ultralytics.data.utils.check_font = lambda name: None  # it would download one, even when offline
    model = ultralytics.YOLO(file, task="obb")
    for event in ("on_predict_start", "on_train_start"):
        model.add_callback(event, lambda _: torch.set_num_threads(_THREADS))
    return model


def race(contenders: Contenders, rounds: int, per: int = 1, before_each: Callable[[], object] = lambda: None) -> None:
    """Print each one's median time, and how many times as fast as the first it is."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):  # the first round warms up
        for name, run in contenders.items():
            before_each()
            torch.set_num_threads(_THREADS)
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    for name, seconds in medians.items():
        ratio = next(iter(medians.values())) / seconds
        print(f"  {name:44}{1000 * seconds / per:10.2f} ms{ratio:8.2f}x", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")
