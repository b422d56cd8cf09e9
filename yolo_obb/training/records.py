"""What a run writes as it goes: the state that resumes it, and `results.csv` with its plot."""

import csv
import io
import pickle
from pathlib import Path
from typing import Any

import torch

from yolo_obb.media.charts import chart
from yolo_obb.utils import files
from yolo_obb.utils.errors import InputError, first_line

Epoch = dict[str, float | None]
SCORES = ("precision", "recall", "mAP50", "mAP50-95")  # empty in an epoch that was not scored
STATE_FILE = Path("weights", "resume.pt")
_MAP50_WEIGHT, _MAP50_95_WEIGHT = 0.1, 0.9


def fitness(epoch: Epoch) -> float:
    """Return the score that picks the best weights, or -1 for an epoch that was not validated."""
    map50, map50_95 = epoch["mAP50"], epoch["mAP50-95"]
    return -1.0 if map50 is None or map50_95 is None else _MAP50_WEIGHT * map50 + _MAP50_95_WEIGHT * map50_95


def best_epoch(history: list[Epoch]) -> int:
    """Return the index of the epoch with the highest fitness. In a tie, the first one wins."""
    return max(range(len(history)), key=lambda position: fitness(history[position]))


def write_history(history: list[Epoch], folder: Path) -> None:
    """Write `results.csv`, with one row for each epoch."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(history[0])
    table.writerows(["" if value is None else f"{value:.6g}" for value in epoch.values()] for epoch in history)
    files.write(folder / "results.csv", text.getvalue())


def plot_history(history: list[Epoch], folder: Path) -> None:
    """Write `results.png`, with one chart for each column of the history."""
    columns = [name for name in history[0] if name not in ("epoch", "time_s")]
    with chart(folder / "results.png", (len(columns) + 2) // 3, 3, (4, 2.8)) as axes:
        for ax, name in zip(axes, columns, strict=False):
            scored = [epoch for epoch in history if epoch[name] is not None]
            ax.plot([epoch["epoch"] for epoch in scored], [epoch[name] for epoch in scored], marker=".")
            ax.set(title=name, xlabel="epoch")
        for ax in axes[len(columns) :]:
            ax.remove()


def save_state(folder: Path, state: dict[str, Any]) -> None:
    """Write `resume.pt`. It is built in memory first, because torch reports a full disk as an obscure RuntimeError."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    files.write(folder / STATE_FILE, buffer.getvalue())


def load_state(folder: Path) -> dict[str, Any]:
    """Read a run's `resume.pt`, without running any code from it."""
    path = folder / STATE_FILE
    if not path.is_file():
        raise InputError(f"resume=True: {path} does not exist")
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError) as error:
        raise InputError(f"{path}: is damaged, or holds more than tensors ({first_line(error):.100})") from error
