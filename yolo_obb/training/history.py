"""A run's record, a row an epoch: `results.csv` and its plot."""

import csv
import io
from pathlib import Path

from yolo_obb import files
from yolo_obb.media.charts import chart

Epoch = dict[str, float | None]
SCORES = ("precision", "recall", "mAP50", "mAP50-95")  # empty in an epoch that was not scored


def fitness(epoch: Epoch) -> float:
    """What picks the best weights."""
    loose, strict = epoch["mAP50"], epoch["mAP50-95"]
    return -1.0 if loose is None or strict is None else 0.1 * loose + 0.9 * strict


def best_epoch(history: list[Epoch]) -> int:
    """Its position. Of equals, the first."""
    return max(range(len(history)), key=lambda position: fitness(history[position]))


def write_history(history: list[Epoch], folder: Path) -> None:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(history[0])
    table.writerows(["" if value is None else f"{value:.6g}" for value in epoch.values()] for epoch in history)
    files.write(folder / "results.csv", text.getvalue())


def plot_history(history: list[Epoch], folder: Path) -> None:
    columns = [name for name in history[0] if name not in ("epoch", "time_s")]
    with chart(folder / "results.png", -(-len(columns) // 3), 3, (4, 2.8)) as axes:
        for ax, name in zip(axes, columns, strict=False):
            known = [epoch for epoch in history if epoch[name] is not None]
            ax.plot([epoch["epoch"] for epoch in known], [epoch[name] for epoch in known], marker=".")
            ax.set(title=name, xlabel="epoch")
        for ax in axes[len(columns) :]:
            ax.remove()
