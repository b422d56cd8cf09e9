"""Reads a split's labels and checks them against its images."""

import numpy as np

from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import Finding, LabelError, place
from yolo_obb.datasets.formats import READERS
from yolo_obb.datasets.formats.base import Label
from yolo_obb.datasets.split import Split
from yolo_obb.errors import InputError
from yolo_obb.geometry.overlap import areas
from yolo_obb.media.images import image_size
from yolo_obb.structures import Boxes


def load_split(dataset: Dataset, split: str) -> Split:
    reader = READERS[dataset.keys.format](dataset, split, dataset.images(split))
    if not any(reader.files):
        raise InputError(f"{dataset.file}: {split}: no image has a label file. Looked in {reader.searched[0]}")
    findings = reader.findings
    images, sizes, counts, kept = [], [], [], list[Label]()
    for index, (image, file) in enumerate(zip(reader.images, reader.files, strict=True)):
        try:
            size = image_size(image)
            labels = reader.read(index, *size) if file else []
        except LabelError as error:
            findings.append(Finding("unreadable", error.cause, place(file, error.line)))
            continue
        except InputError as error:
            where, _, cause = str(error).rpartition(": ")
            findings.append(Finding("unreadable", cause, where))
            continue
        before = len(kept)
        for label in labels:
            if int(label.name) >= len(dataset.names):
                findings.append(Finding("skipped", f"class {label.name} is not in `names`", place(file, label.line)))
            elif not areas(np.reshape(label.corners, (1, 4, 2)))[0]:
                findings.append(Finding("skipped", "box with no area", place(file, label.line)))
            else:
                kept.append(label)
                if label.repair:
                    findings.append(Finding("repaired", label.repair, place(file, label.line)))
        images.append(image)
        sizes.append(size)
        counts.append(len(kept) - before)
    if not images:
        raise InputError(str(findings[0]))
    boxes = Boxes.of([label.corners for label in kept], [label.name for label in kept])
    return Split(dataset.names, images, np.array(sizes), boxes, np.cumsum([0, *counts]), findings)
