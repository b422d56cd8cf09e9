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
    return train(settings).summary() if not distributed.rank() else {"folder": _trained(settings)["folder"]}


def rank_command(settings: config.Train) -> dict[str, Any]:
    """The training alone, which every rank does."""
    if settings.resume:
        folder = distributed.on_rank_zero(lambda: _run_to_resume(settings))
        run = resume_training(settings, folder)
    else:
        run, folder = train_new(settings)
    keys = {"data": str(run.dataset.file), "plots": run.settings.plots, "device": str(run.device)}
    return {"folder": str(folder), "scoring": keys, "unreadable": run.train.unreadable}


def _trained(settings: config.Train) -> dict[str, Any]:
    if settings.resume and "device" not in settings.model_fields_set:  # as before, unless torchrun decides
        saved = (
            load_state(_run_to_resume(settings))["settings"]["device"]
            if distributed.world_size() == 1
            else settings.device
        )
        settings = settings.model_copy(update={"device": saved})
    return launch("train", settings) if is_needed(settings) else rank_command(settings)


def train(settings: config.Train) -> Metrics:
    """Train, then score the best weights as `val` would. The scores' `model` is the path of those weights."""
    done = _trained(settings)
    folder, dataset = Path(done["folder"]), ready_dataset(done["scoring"]["data"])
    weights, val = best_weights(folder), load_split(dataset, "val")
    console.say(f"Scoring {weights}")
    scoring = config.Val(ap=dataset.keys.ap, **done["scoring"])
    results = None if distributed.rank() else files.ResultFolder(folder, exist_ok=True)
    metrics = score_split(open_model(weights), val, scoring, results)
    metrics.context["unreadable"] = done["unreadable"] + val.unreadable
    return metrics


def _run_to_resume(settings: config.Train) -> Path:
    if settings.model and settings.model.suffix == ".safetensors" and settings.model != Path(BUNDLED_WEIGHTS):
        return open_model(settings.model).path.absolute().parents[1]
    return (
        config.result_folder(settings, "train")
        if settings.name
        else newest_run(settings.project or RUNS, holding=STATE_FILE)
    )
