"""`train`: starts or resumes a training run, and scores its best weights."""

from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.config.catalog import BUNDLED_WEIGHTS
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.evaluation.metrics import Metrics
from yolo_obb.loader import open_model
from yolo_obb.modes.launching import is_needed, launch
from yolo_obb.modes.runs import RUNS, best_weights, newest_run
from yolo_obb.modes.val import score_split
from yolo_obb.training.records import STATE_FILE, load_state
from yolo_obb.training.run import resume_training, train_new
from yolo_obb.utils import console, distributed, files


def command(settings: config.Train) -> dict[str, Any]:
    return train(settings).summary() if not distributed.rank() else {"folder": _train_on_devices(settings)["folder"]}


def rank_command(settings: config.Train) -> dict[str, Any]:
    """Train on this rank. Return the run's folder, and the keys to score it with."""
    if settings.resume:
        folder = distributed.on_rank_zero(lambda: _run_to_resume(settings))
        run = resume_training(settings, folder)
    else:
        run, folder = train_new(settings)
    keys = {"data": str(run.dataset.file), "plots": run.settings.plots, "device": str(run.device)}
    return {"folder": str(folder), "scoring": keys, "unreadable": run.train.unreadable}


def _train_on_devices(settings: config.Train) -> dict[str, Any]:
    # A resumed run goes back to its devices, unless the call or torchrun chooses them.
    if settings.resume and "device" not in settings.model_fields_set:
        is_alone = distributed.world_size() == 1
        device = load_state(_run_to_resume(settings))["settings"]["device"] if is_alone else settings.device
        settings = settings.model_copy(update={"device": device})
    return launch("train", settings) if is_needed(settings) else rank_command(settings)


def train(settings: config.Train) -> Metrics:
    """Train, then score the best weights as `val` would. The scores' `model` is the path of those weights."""
    done = _train_on_devices(settings)
    folder, dataset = Path(done["folder"]), ready_dataset(done["scoring"]["data"])
    weights, val = best_weights(folder), load_split(dataset, "val")
    console.say(f"Scoring {weights}")
    scoring = config.Val(ap=dataset.keys.ap, **done["scoring"])
    results = None if distributed.rank() else files.ResultFolder(folder, exist_ok=True)
    metrics = score_split(open_model(weights), val, scoring, results)
    metrics.context["unreadable"] = done["unreadable"] + val.unreadable
    return metrics


def _run_to_resume(settings: config.Train) -> Path:
    """Return the folder of the run that `model=` or `name=` points to, or else of the newest run."""
    if settings.model and settings.model.suffix == ".safetensors" and settings.model != Path(BUNDLED_WEIGHTS):
        return open_model(settings.model).path.absolute().parents[1]
    if settings.name:
        return config.result_folder(settings, "train")
    return newest_run(settings.project or RUNS, holding=STATE_FILE)
