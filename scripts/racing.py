"""What the benchmarks share: timing in turns, tables, and the peer at its best."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import yolo_obb.utils.upstream  # noqa: F401 (imports Ultralytics offline, and keeps our thread settings)
from yolo_obb.backends.openvino import import_openvino
from yolo_obb.datasets.description import read_dataset
from yolo_obb.utils import files

Contenders = dict[str, Callable[[], object]]

# For the peer's processes: it and OpenVINO would otherwise send usage data, and it would install packages.
os.environ.update(CI="true", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
_THREADS = torch.get_num_threads()


def peer_model(file: str | Path, threads: int = _THREADS) -> Any:
    """An Ultralytics model, by default with as many threads as we have. Left alone on a CPU, it takes one."""
    import ultralytics
    import ultralytics.data.utils

    import_openvino()
    ultralytics.data.utils.check_font = lambda name: None  # it would download one, even when offline
    model = ultralytics.YOLO(file, task="obb")
    for event in ("on_predict_start", "on_train_start"):
        model.add_callback(event, lambda _: torch.set_num_threads(threads))
    return model


def process(program: str, *words: object) -> Callable[[], object]:
    """A whole run of `yolo` or `yolo-obb`."""
    return partial(
        subprocess.run, [Path(sys.executable).with_name(program), *map(str, words)], check=True, capture_output=True
    )


def copy_for_peer(data: Path, folder: Path) -> Path:
    """Ultralytics writes caches beside the labels."""
    dataset = read_dataset(data)
    shutil.copytree(dataset.root, folder / "data", copy_function=shutil.copyfile)
    for directory, _, _ in os.walk(folder / "data"):
        os.chmod(directory, 0o755)
    keys = {"path": str(folder / "data"), "train": dataset.keys.train, "val": dataset.keys.val, "names": dataset.names}
    files.write_yaml(folder / "peer.yaml", keys)
    return folder / "peer.yaml"


def race(contenders: Contenders, rounds: int, per: int = 1, before_each: Callable[[], object] = lambda: None) -> None:
    """Print each one's median time, and how many times as fast as the first it is. With no rounds, none warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):  # the first round warms up
        for name, run in contenders.items():
            before_each()
            torch.set_num_threads(_THREADS)
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(seconds[1:] or seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        ratio = next(iter(medians.values())) / seconds
        print(f"  {name:44}{1000 * seconds / per:10.2f} ms{ratio:8.2f}x", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")
