"""Scores a split: from a model through the pipeline, or from saved predictions."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from yolo_obb import config, console
from yolo_obb.datasets.description import class_key
from yolo_obb.datasets.formats.yolo import read_predictions, write_labels
from yolo_obb.datasets.split import Split
from yolo_obb.errors import InputError
from yolo_obb.evaluation.metrics import CONFUSION_CONF, Metrics, Scorer
from yolo_obb.evaluation.plots import plot_metrics
from yolo_obb.files import ResultFolder
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media.drawing import sheet
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.media.listing import files_under, output_names
from yolo_obb.structures import Array, Boxes

_SAMPLE_IMAGES, _FILES_AT_ONCE = 9, 256


def pair_classes(model_names: list[str], data_names: list[str]) -> Array:
    """For each of the model's classes, the number of the dataset's class with that name, or -1."""
    numbers = {key: number for number, name in enumerate(data_names) for key in (class_key(name), name)}
    paired = np.array([numbers.get(name, numbers.get(class_key(name), -1)) for name in model_names])
    if (paired < 0).all():
        raise InputError(
            f"the model's classes ({', '.join(model_names)}) and the dataset's ({', '.join(data_names)}) share no name"
        )
    return paired


def detect(pipeline: Pipeline, split: Split) -> Iterator[tuple[int, Boxes]]:
    """Each readable image's position and detections, numbered as the dataset numbers its classes."""
    paired = pair_classes(pipeline.metadata.names, split.names)
    images = ((index, split.image_if_readable(index)) for index in range(len(split)))
    frames = (Frame(image, split.images[index], index=index) for index, image in images if image is not None)
    with closing(pipeline(frames)) as results:
        for result in results:
            found = result.detections.replace(classes=paired[result.detections.classes])
            yield result.frame, found[found.classes >= 0]


def saved_detections(folder: Path, split: Split, settings: config.Val) -> Iterator[tuple[int, Boxes]]:
    """Each image's detections from a folder of text files. An image with no file has none."""
    if not folder.is_dir():
        raise InputError(f"predictions={folder}: no such folder")
    folder = folder / "labels" if (folder / "labels").is_dir() else folder  # a run's folder will do
    root = os.path.join(folder, "")
    files = {path[len(root) : -4]: path for path in files_under(root, [".txt"])}
    names = output_names(split.images)
    flat = [os.path.basename(name) for name in names]
    if files.keys().isdisjoint(names) and len(set(flat)) == len(flat):  # other tools do not mirror subfolders
        names = flat
    if files.keys().isdisjoint(names):
        raise InputError(f"predictions={folder}: no file is named after an image of the split, as {names[0]}.txt is")
    if strays := files.keys() - set(names):
        console.warn(f"{len(strays)} prediction files belong to no image of the split, such as {files[min(strays)]}")
    for first in range(0, len(names), _FILES_AT_ONCE):
        images = slice(first, first + _FILES_AT_ONCE)
        found, counts = read_predictions([files.get(name) for name in names[images]], len(split.names))
        # They are shares of the image file, with any border that the dataset cuts.
        borders = split.borders[images].repeat(counts)[:, None, None]
        sizes = split.sizes[images, None, ::-1].repeat(counts, 0) + 2 * borders
        found = found.replace(corners=found.corners * sizes - borders)
        for index, (start, end) in enumerate(itertools.pairwise([0, *counts.cumsum().tolist()]), first):
            own = found[start:end]
            yield index, own[own.scores >= settings.conf] if "conf" in settings.model_fields_set else own


def score(
    split: Split,
    detections: Iterable[tuple[int, Boxes]],
    settings: config.Val,
    scored_classes: Array | None = None,
    folder: ResultFolder | None = None,
) -> Metrics:
    """Score each image's `detections`. With a `folder`, also write the labels and plots that are asked for."""
    scorer = Scorer(split.names, settings.ap or "all-points", settings.overlap)
    names = output_names(split.images) if folder and settings.save_txt else []
    shown, samples = set(np.linspace(0, len(split) - 1, _SAMPLE_IMAGES).astype(int).tolist()), {}
    is_scored = np.isin(range(len(split.names)), range(len(split.names)) if scored_classes is None else scored_classes)
    with console.progress("scoring", len(split)) as update:
        for index, found in detections:
            labels = split.labels(index)
            scorer.add(labels if is_scored.all() else labels[is_scored[labels.classes]], found)
            if folder and names:
                height, width = split.sizes[index] + 2 * split.borders[index]
                in_file = found.replace(corners=found.corners + split.borders[index])
                write_labels(folder.path / "labels" / f"{names[index]}.txt", in_file, height, width, settings.save_conf)
            if index in shown:
                samples[index] = found[found.scores >= CONFUSION_CONF]
            update(index + 1)
    metrics = scorer.metrics()
    if folder and settings.plots:
        plot_metrics(metrics, folder.path)
    if folder and settings.plots and samples:
        images = {index: split.image(index) for index in samples}
        write_image(folder.path / "val_labels.jpg", sheet([(images[i], split.labels(i)) for i in samples], split.names))
        write_image(
            folder.path / "val_predictions.jpg", sheet([(images[i], samples[i]) for i in samples], split.names, True)
        )
    return metrics
