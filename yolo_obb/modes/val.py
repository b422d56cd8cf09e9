"""`val`: scores a model, or saved predictions, against a split's labels."""

from contextlib import closing, suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from yolo_obb import config
from yolo_obb.config import precedence
from yolo_obb.datasets import findings
from yolo_obb.datasets.fingerprints import fingerprints, sources_of
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.datasets.split import Split
from yolo_obb.evaluation.metrics import Metrics
from yolo_obb.evaluation.scoring import detect, pair_classes, saved_detections, score
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.pipeline import class_numbers
from yolo_obb.loader import Model, open_model, open_pipeline, use_plugins
from yolo_obb.modes.runs import RUNS, best_weights, data_of, newest_run
from yolo_obb.utils import console, files
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.prefetch import prefetch


def command(settings: config.Val) -> dict[str, Any]:
    use_plugins(settings.plugins)
    if settings.predictions:
        if settings.model:
            raise InputError("give model= or predictions=, not both")
        return validate(None, settings, writes=True).summary()
    weights = settings.model or best_weights(newest_run(*filter(None, [settings.project, RUNS])))
    if not settings.model:
        console.say(f"Scoring the newest training run: {weights}")
    return validate(open_model(weights), settings, writes=True).summary()


def validate(model: Model | None, settings: config.Val, writes: bool) -> Metrics:
    """Load the split, and score the model on it. With no model, `settings.predictions` is scored."""
    data = settings.data or (data_of(model.path) if model else None)
    if data is None:
        raise InputError("data= is missing: name the dataset whose labels the predictions are scored against")
    dataset = ready_dataset(data)
    split = load_split(dataset, settings.split)
    console.say(f"{len(split):,} images of `{settings.split}` in {dataset.file}")
    findings.report(split.findings)
    call = precedence.with_defaults(settings, ap=dataset.keys.ap).model_copy(update={"data": dataset.file})
    settings = precedence.for_validation(call, model.metadata, dataset.keys.settings) if model else call
    if settings.tile != call.tile:
        console.say(f"Scoring in tiles of {settings.tile}, as {dataset.file.name} says")
    folder = files.ResultFolder(config.result_folder(settings, "val"), settings.exist_ok) if writes else None
    return score_split(model, split, settings, folder)


def score_split(model: Model | None, split: Split, settings: config.Val, folder: files.ResultFolder | None) -> Metrics:
    """Score, show the table, and write `metrics.json` if there is a folder."""
    context: dict[str, Any] = {"data": str(settings.data), "split": settings.split, "images": len(split)}
    if settings.predictions or model is None:
        assert settings.predictions
        scored = None if settings.classes is None else class_numbers(settings.classes, split.names)
        with closing(prefetch(saved_detections(settings.predictions, split, settings))) as saved:
            metrics = score(split, saved, settings, scored, folder)
        context["predictions"] = str(settings.predictions)
    else:
        paired, scored = _choose_classes(model.metadata.names, split.names, settings)
        context |= {"model": str(model.path), **_report_caveats(model, split, paired.tolist(), settings.single_cls)}
        keys = settings.model_copy(update={"classes": _model_classes(model.metadata.names, split.names, scored)})
        pipeline = open_pipeline(
            model, keys if settings.single_cls and settings.classes else settings, for_scoring=True
        )
        metrics = score(split, detect(pipeline, split, paired), settings, scored, folder)
        metrics.protocol.update(conf=settings.conf, iou=pipeline.iou, **pipeline.scaling_keys)
        context |= {"runtime": pipeline.backend.description, "capped_images": pipeline.capped_frames}
    metrics = replace(metrics, context=context | {"unreadable": split.unreadable})
    metrics.show()
    if folder:
        metrics.context["save_dir"] = str(folder.path)
        files.write_json(folder.path / "metrics.json", metrics.summary())
        console.say(f"Results are in {folder.path}")
    return metrics


def _choose_classes(model_names: list[str], data_names: list[str], settings: config.Val) -> tuple[Array, Array]:
    """Return the dataset's class for each of the model's, and the dataset's classes that are scored."""
    if not settings.single_cls:
        paired = pair_classes(model_names, data_names)
        return paired, paired if settings.classes is None else paired[class_numbers(settings.classes, model_names)]
    scored = np.arange(len(data_names)) if settings.classes is None else class_numbers(settings.classes, data_names)
    return np.full(len(model_names), scored[0]), scored


def _model_classes(model_names: list[str], data_names: list[str], scored: Array) -> list[str] | None:
    """With `single_cls`, `classes=` names the dataset's. Return the model's that pair with them, or None for all."""
    with suppress(InputError):  # no name is shared
        return list(compress(model_names, np.isin(pair_classes(model_names, data_names), scored))) or None
    return None


def _report_caveats(model: Model, split: Split, paired: list[int], single_cls: bool) -> dict[str, Any]:
    """Warn of what could make the scores mislead, and return it for the summary."""
    left_out = {
        "model": [name for name, number in zip(model.metadata.names, paired, strict=True) if number < 0],
        "data": [name for number, name in enumerate(split.names) if number not in paired and not single_cls],
    }
    for owner, names in left_out.items():
        if names:
            console.warn(f"left out, since only the {owner} has them: {', '.join(names)}")
    trained_on = set(model.metadata.trained_on.split())
    seen = sum(fingerprint in trained_on for fingerprint in fingerprints(split.images)) if trained_on else 0
    seen = seen or min(len(trained_on & sources_of(split.images)), len(split))
    if seen:
        console.warn(f"the model was trained on {seen} of these {len(split)} images, so the scores flatter it")
    return {"classes_left_out": left_out, "trained_on_images": seen}
