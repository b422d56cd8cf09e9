from pathlib import Path
from typing import Any

from yolo_obb import config, console, files
from yolo_obb.evaluation.metrics import Metrics
from yolo_obb.loader import open_model
from yolo_obb.modes.runs import RUNS, best_weights, newest_run
from yolo_obb.modes.val import score_split
from yolo_obb.training.run import train_new, train_on


def command(settings: config.Train) -> dict[str, Any]:
    return train(settings).summary()


def train(settings: config.Train) -> Metrics:
    """Train, then score the best weights as `val` would. The scores' `model` is the path of those weights."""
    if settings.resume:
        folder = _run_to_resume(settings)
        run = train_on(settings, folder)
    else:
        run, folder = train_new(settings)
    weights = best_weights(folder)
    console.say(f"Scoring {weights}")
    scoring = config.Val(
        data=run.dataset.file, ap=run.dataset.keys.ap, plots=run.settings.plots, device=run.settings.device
    )
    metrics = score_split(open_model(weights), run.val, scoring, files.ResultFolder(folder, exist_ok=True))
    metrics.context["unreadable"] = run.train.unreadable + run.val.unreadable
    return metrics


def _run_to_resume(settings: config.Train) -> Path:
    if settings.model and settings.model.suffix == ".safetensors":
        return open_model(settings.model).path.absolute().parents[1]
    return config.result_folder(settings, "train") if settings.name else newest_run(settings.project or RUNS)
