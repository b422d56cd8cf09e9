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
    """The detections of a batch of consecutive images of a split."""

    first: int  # the index of the first image
    boxes: Boxes
    starts: Array  # (images + 1,) see `Boxes.where`

    def by_image(self) -> Iterator[tuple[int, Boxes]]:
        """Yield each image's index in the split, and its detections."""
        for index, (start, end) in enumerate(itertools.pairwise(self.starts.tolist()), self.first):
            yield index, self.boxes[start:end]


def pair_classes(model_names: list[str], data_names: list[str]) -> Array:
    """Map each of the model's classes to the dataset's class that has its name or includes it, or else to -1.

    Narrow coarse classes come first: `large-vehicle` gets its classes before `vehicle` does.
    """
    numbers = {key: number for number, name in enumerate(data_names) for key in (class_key(name), name)}
    class_map = np.array([numbers.get(name, numbers.get(class_key(name), -1)) for name in model_names])
    finer = [(number, finer_classes(name, model_names)) for number, name in enumerate(data_names)]
    for number, members in sorted(finer, key=lambda entry: len(entry[1])):
        class_map[members] = np.where(class_map[members] < 0, number, class_map[members])
    if (class_map < 0).all():
        raise InputError(
            f"the model's classes ({', '.join(model_names)}) and the dataset's ({', '.join(data_names)}) share no "
            "name. single_cls=True scores them all as one."
        )
    return class_map


def detect(pipeline: Pipeline, split: Split, class_map: Array) -> Iterator[SplitDetections]:
    """Run the pipeline on each readable image. `class_map` is the result of `pair_classes`."""
    pipeline.merge_classes(np.where(class_map < 0, -1 - np.arange(len(class_map)), class_map))
    images = ((index, split.image_if_readable(index)) for index in range(len(split)))
    frames = (Frame(image, split.images[index], index=index) for index, image in images if image is not None)
    with closing(pipeline(frames)) as results:
        for result in results:
            boxes = result.detections.replace(classes=class_map[result.detections.classes])
            yield SplitDetections(result.frame, *boxes.where(boxes.classes >= 0, np.array([0, len(boxes)])))


def saved_detections(folder: Path, split: Split, settings: config.Val) -> Iterator[SplitDetections]:
    """Load each image's detections from a folder of YOLO-OBB text files. An image with no file has none."""
    if not folder.is_dir():
        raise InputError(f"predictions={folder}: no such folder")
    folder = folder / "labels" if (folder / "labels").is_dir() else folder  # a run's folder is accepted too
    root = os.path.join(folder, "")
    files = {path[len(root) : -4]: path for path in files_under(root, [".txt"])}
    names = output_names(split.images)
    if files.keys().isdisjoint(names):  # other tools do not mirror subfolders
        flat = [os.path.basename(name) for name in names]
        names = flat if len(set(flat)) == len(flat) else names
    if files.keys().isdisjoint(names):
        raise InputError(f"predictions={folder}: no file is named after an image of the split, as {names[0]}.txt is")
    if extra := files.keys() - set(names):
        console.warn(f"{len(extra)} prediction files belong to no image of the split, such as {files[min(extra)]}")
    for first in range(0, len(names), _FILES_AT_ONCE):
        images = slice(first, first + _FILES_AT_ONCE)
        boxes, counts = read_predictions([files.get(name) for name in names[images]], len(split.names))
        # Coordinates are fractions of the image file, which includes any border that the dataset cuts off.
        borders = split.borders[images, None]
        sizes = np.tile(split.sizes[images, ::-1] + 2.0 * borders, 4)
        corners = boxes.corners.reshape(-1, 8) * sizes.repeat(counts, 0) - borders.repeat(counts, 0)
        is_kept = boxes.scores >= (settings.conf if "conf" in settings.model_fields_set else -np.inf)
        boxes = boxes.replace(corners=corners.reshape(-1, 4, 2))
        yield SplitDetections(first, *boxes.where(is_kept, np.append(0, counts.cumsum())))


def _drop_unscored(batch: SplitDetections, split: Split, is_scored: Array, single_cls: bool) -> tuple[Boxes, Array]:
    """Drop the detections of classes that are not scored, or that their image's dataset does not label."""
    boxes, images = batch.boxes, np.arange(batch.first, batch.first + len(batch.starts) - 1)
    is_kept = is_scored[boxes.classes]
    if single_cls:
        return boxes.replace(classes=np.zeros_like(boxes.classes)).where(is_kept, batch.starts)
    is_kept &= ~split.unlabelled[split.parts[images].repeat(np.diff(batch.starts)), boxes.classes]
    return boxes.where(is_kept, batch.starts)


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
    sample_indices, samples = set(np.linspace(0, len(split) - 1, _SAMPLE_IMAGES).astype(int).tolist()), {}
    is_scored = np.isin(range(len(split.names)), range(len(split.names)) if scored_classes is None else scored_classes)
    is_label_scored = split.classes.members @ is_scored
    with console.progress("scoring", len(split)) as update:
        for batch in detections:
            starts = split.starts[batch.first : batch.first + len(batch.starts)]
            labels = split.boxes[starts[0] : starts[-1]]
            labels, starts = labels.where(is_label_scored[labels.classes], starts - starts[0])
            boxes, box_starts = _drop_unscored(batch, split, is_scored, settings.single_cls)
            if settings.single_cls:
                labels = labels.replace(classes=np.where(labels.classes == REGION, REGION, 0))
            scorer.add(labels, boxes, (starts, box_starts))
            for index, image_boxes in batch.by_image() if folder else ():
                if folder and names:
                    path = folder.path / "labels" / f"{names[index]}.txt"
                    _save_labels(path, image_boxes, split, index, settings.save_conf)
                if index in sample_indices:
                    samples[index] = image_boxes[image_boxes.scores >= CONFUSION_CONF]
            update(batch.first + len(batch.starts) - 1)
    metrics = scorer.metrics()
    if folder and settings.plots:
        plot_metrics(metrics, folder.path)
        if samples:
            _plot_samples(split, samples, settings.single_cls, folder.path)
    return metrics


def _save_labels(path: Path, boxes: Boxes, split: Split, index: int, with_scores: bool) -> None:
    """Write one image's detections as YOLO-OBB text. They refer to the image file, so any border is added back."""
    height, width = split.sizes[index] + 2 * split.borders[index]
    write_labels(path, boxes.replace(corners=boxes.corners + split.borders[index]), height, width, with_scores)


def _plot_samples(split: Split, samples: dict[int, Boxes], single_cls: bool, folder: Path) -> None:
    """Draw some images twice: with their labels, and with their detections. `samples` holds those by image."""
    names = [SINGLE_CLASS] * len(split.names) if single_cls else split.names
    images = [split.image(index) for index in samples]
    labelled = list(zip(images, map(split.labels, samples), strict=True))
    write_image(folder / "val_labels.jpg", sheet(labelled, split.classes.label_names))
    write_image(folder / "val_predictions.jpg", sheet(list(zip(images, samples.values(), strict=True)), names, True))
