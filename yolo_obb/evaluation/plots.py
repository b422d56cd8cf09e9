"""Plots the precision, recall and F1 curves, and the confusion matrix."""

from pathlib import Path

import numpy as np

from yolo_obb.evaluation.metrics import CONFUSION_CONF, GRID, Metrics
from yolo_obb.media.charts import chart

_MAX_LEGEND_CLASSES = 20


def plot_metrics(metrics: Metrics, folder: Path) -> None:
    """Write `curves.png` and `confusion_matrix.png` into `folder`."""
    _plot_curves(metrics, folder / "curves.png")
    _plot_confusion(metrics, folder / "confusion_matrix.png")


def _plot_curves(metrics: Metrics, path: Path) -> None:
    panels = [
        ("precision_by_recall", "recall", "precision"),
        ("f1_by_conf", "conf", "F1"),
        ("precision_by_conf", "conf", "precision"),
        ("recall_by_conf", "conf", "recall"),
    ]
    with chart(path, 2, 2) as axes:
        for ax, (curve, x_label, y_label) in zip(axes, panels, strict=True):
            for position, scores in enumerate(metrics.classes.values()):
                values = getattr(scores, curve)
                # Past the best score nothing is detected, and precision has no value.
                shown = np.where(values > 0, values, np.nan) if curve == "precision_by_conf" else values
                ax.plot(GRID, shown, linestyle=("-", "--", ":")[position // 10 % 3])
            ax.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1.02))
        axes[0].set_title(f"mAP50 {metrics.map50:.3f} ({metrics.protocol['overlap']} overlap)")
        if len(metrics.classes) <= _MAX_LEGEND_CLASSES:
            captions = [f"{name} {scores.ap[0]:.3f}" for name, scores in metrics.classes.items()]
            axes[0].legend(axes[0].lines, captions, fontsize="small", loc="lower left")


def _plot_confusion(metrics: Metrics, path: Path) -> None:
    names, counts = [*metrics.names, "background"], metrics.confusion
    fractions = counts / np.maximum(counts.sum(0), 1)
    side = min(4 + 0.35 * len(names), 24)  # inches
    with chart(path, size=(side, side)) as (ax,):
        ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right")
        ax.set_yticks(range(len(names)), names)
        ax.set(xlabel="true", ylabel="predicted", title=f"conf {CONFUSION_CONF}, overlap 0.5")
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if fractions[row, column] > 0.6 else "black"
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size="small")
