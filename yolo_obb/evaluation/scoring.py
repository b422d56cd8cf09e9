"""Scores a split: from a model through the pipeline, or from saved predictions."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_obb import config
from yolo_obb.datasets.classes import Classes, class_key, finer_classes
from yolo_obb.datasets.formats.yolo import read_predictions, write_labels
from yolo_obb.datasets.split import Split
from yolo_obb.evaluation.metrics import CONFUSION_CONF, Metrics, Scorer
from yolo_obb.evaluation.plots import plot_metrics
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media.drawing import sheet
from yolo_obb.media.frames import Frame
from yolo_obb.media.images import write_image
from yolo_obb.media.listing import files_under, output_names
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError
from yolo_obb.utils.files import ResultFolder

_SAMPLE_IMAGES, _FILES_AT_ONCE = 9, 256
SINGLE_CLASS = "object"


class SplitDetections(NamedTuple):
    """The detections in some images that follow each other in a split."""

    first: int
    boxes: Boxes
    starts: Array  # of each image's boxes, and the end of the last one's

    def by_image(self) -> Iterator[tuple[int, Boxes]]:
        for index, (start, end) in enumerate(itertools.pairwise(self.starts.tolist()), self.first):
            yield index, self.boxes[start:end]


def pair_classes(model_names: list[str], data_names: list[str]) -> Array:
    """For each of the model's classes, the number of the dataset's class with that name or that includes it, or -1."""
    numbers = {key: number for number, name in enumerate(data_names) for key in (class_key(name), name)}
    paired = np.array([numbers.get(name, numbers.get(class_key(name), -1)) for name in model_names])
    # `large-vehicle` gets its classes before `vehicle` does.
    finer = [(number, finer_classes(name, model_names)) for number, name in enumerate(data_names)]
    for number, members in sorted(finer, key=lambda entry: len(entry[1])):
        paired[members] = np.where(paired[members] < 0, number, paired[members])
    if (paired < 0).all():
        raise InputError(
            f"the model's classes ({', '.join(model_names)}) and the dataset's ({', '.join(data_names)}) share no "
            "name. single_cls=True scores them all as one."
        )
    return paired


def detect(pipeline: Pipeline, split: Split, paired: Array) -> Iterator[SplitDetections]:
    """Each readable image's detections. `paired` gives the dataset's class for each of the model's, or -1."""
    pipeline.merge_classes(np.where(paired < 0, -1 - np.arange(len(paired)), paired))
    images = ((index, split.image_if_readable(index)) for index in range(len(split)))
    frames = (Frame(image, split.images[index], index=index) for index, image in images if image is not None)
    with closing(pipeline(frames)) as results:
        for result in results:
            found = result.detections.replace(classes=paired[result.detections.classes])
            yield SplitDetections(result.frame, *found.where(found.classes >= 0, np.array([0, len(found)])))


def saved_detections(folder: Path, split: Split, settings: config.Val) -> Iterator[SplitDetections]:
    """Each image's detections from a folder of text files. An image with no file has none."""
    if not folder.is_dir():
        raise InputError(f"predictions={folder}: no such folder")
    folder = folder / "labels" if (folder / "labels").is_dir() else folder  # a run's folder will do
    root = os.path.join(folder, "")
    files = {path[len(root) : -4]: path for path in files_under(root, [".txt"])}
    names = output_names(split.images)
    if files.keys().isdisjoint(names):  # other tools do not mirror subfolders
        flat = [os.path.basename(name) for name in names]
        names = flat if len(set(flat)) == len(flat) else names
    if files.keys().isdisjoint(names):
        raise InputError(f"predictions={folder}: no file is named after an image of the split, as {names[0]}.txt is")
    if strays := files.keys() - set(names):
        console.warn(f"{len(strays)} prediction files belong to no image of the split, such as {files[min(strays)]}")
    for first in range(0, len(names), _FILES_AT_ONCE):
        images = slice(first, first + _FILES_AT_ONCE)
        found, counts = read_predictions([files.get(name) for name in names[images]], len(split.names))
        # They are shares of the image file, with any border that the dataset cuts.
        borders = split.borders[images, None]
        sizes = np.tile(split.sizes[images, ::-1] + 2.0 * borders, 4)
        corners = found.corners.reshape(-1, 8) * sizes.repeat(counts, 0) - borders.repeat(counts, 0)
        is_kept = found.scores >= (settings.conf if "conf" in settings.model_fields_set else -np.inf)
        found = found.replace(corners=corners.reshape(-1, 4, 2))
        yield SplitDetections(first, *found.where(is_kept, np.append(0, counts.cumsum())))


def _judgeable(found: SplitDetections, split: Split, is_scored: Array, single_cls: bool) -> tuple[Boxes, Array]:
    """Without the detections of classes that are not scored, or that their image's dataset does not label."""
    boxes, images = found.boxes, np.arange(found.first, found.first + len(found.starts) - 1)
    is_kept = is_scored[boxes.classes]
    if single_cls:
        return boxes.replace(classes=np.zeros_like(boxes.classes)).where(is_kept, found.starts)
    is_kept &= ~split.unlabelled[split.parts[images].repeat(np.diff(found.starts)), boxes.classes]
    return boxes.where(is_kept, found.starts)


def score(
    split: Split,
    detections: Iterable[SplitDetections],
    settings: config.Val,
    scored_classes: Array | None = None,
    folder: ResultFolder | None = None,
) -> Metrics:
    """Score each image's `detections`. With a `folder`, also write the labels and plots that are asked for."""
    classes = Classes([SINGLE_CLASS]) if settings.single_cls else split.classes
    scorer = Scorer(classes, settings.ap or "all-points", settings.overlap)
    names = output_names(split.images) if folder and settings.save_txt else []
    shown, samples = set(np.linspace(0, len(split) - 1, _SAMPLE_IMAGES).astype(int).tolist()), {}
    is_scored = np.isin(range(len(split.names)), range(len(split.names)) if scored_classes is None else scored_classes)
    is_label_scored = split.classes.members @ is_scored
    with console.progress("scoring", len(split)) as update:
        for found in detections:
            starts = split.starts[found.first : found.first + len(found.starts)]
            labels = split.boxes[starts[0] : starts[-1]]
            labels, starts = labels.where(is_label_scored[labels.classes], starts - starts[0])
            boxes, box_starts = _judgeable(found, split, is_scored, settings.single_cls)
            if settings.single_cls:
                labels = labels.replace(classes=np.where(labels.classes == REGION, REGION, 0))
            scorer.add(labels, boxes, (starts, box_starts))
            for index, own in found.by_image() if folder else ():
                if folder and names:
                    height, width = split.sizes[index] + 2 * split.borders[index]
                    in_file = own.replace(corners=own.corners + split.borders[index])
                    write_labels(
                        folder.path / "labels" / f"{names[index]}.txt", in_file, height, width, settings.save_conf
                    )
                if index in shown:
                    samples[index] = own[own.scores >= CONFUSION_CONF]
            update(found.first + len(found.starts) - 1)
    metrics = scorer.metrics()
    if folder and settings.plots:
        plot_metrics(metrics, folder.path)
    if folder and settings.plots and samples:
        found_names = [SINGLE_CLASS] * len(split.names) if settings.single_cls else split.names
        images = {index: split.image(index) for index in samples}
        write_image(
            folder.path / "val_labels.jpg",
            sheet([(images[i], split.labels(i)) for i in samples], split.classes.label_names),
        )
        write_image(
            folder.path / "val_predictions.jpg", sheet([(images[i], samples[i]) for i in samples], found_names, True)
        )
    return metrics
