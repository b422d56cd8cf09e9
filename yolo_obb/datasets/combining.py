"""Joins the splits of several datasets, each with classes of its own, into one."""

from collections.abc import Sequence

import numpy as np

from yolo_obb.datasets.classes import Classes, ClassLookup
from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.findings import Finding
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import REGION, Boxes
from yolo_obb.utils.errors import InputError


def combined(dataset: Dataset, splits: Sequence[tuple[int, Split]]) -> Split:
    """`splits` pairs a position in the dataset's `datasets` with that dataset's split."""
    classes = Classes(dataset.names)
    unlabelled = np.zeros((len(dataset.parts), len(dataset.names)), bool)
    boxes, counts, findings = [], [], []
    for position, split in splits:
        entry, file = dataset.keys.datasets[position], dataset.parts[position].file
        look_up = ClassLookup(
            classes, dataset.keys.aliases | entry.aliases, [*dataset.keys.ignore, *entry.ignore], file
        )
        meanings = [look_up(name) for name in split.names]
        members = [[] if isinstance(meaning, str) else _members(classes, meaning) for meaning in meanings]
        if not any(members):
            raise InputError(
                f"{dataset.file}: datasets: none of the classes of {file} ({', '.join(split.names)}) is in `names`. "
                "Pair them under its `aliases`."
            )
        unlabelled[position] = ~np.isin(range(len(classes.names)), [number for group in members for number in group])
        for name, group in split.classes.coarse.items():
            ours = sorted({number for own in group for number in members[own]})
            meanings.append(classes.number_of(name, ours) if ours else f"class '{name}' is not in `names`")
        meanings.append(REGION)

        is_kept = np.array([isinstance(meaning, int) for meaning in meanings])[split.boxes.classes]
        numbers = np.array([meaning if isinstance(meaning, int) else 0 for meaning in meanings])[split.boxes.classes]
        boxes.append(split.boxes.replace(classes=numbers, ignored=split.boxes.ignored | (numbers == REGION))[is_kept])
        counts.append(np.bincount(split.owners[is_kept], minlength=len(split)))
        findings += split.findings
        for owner, number in zip(split.owners[~is_kept], split.boxes.classes[~is_kept], strict=True):
            findings.append(Finding("skipped", str(meanings[number]), split.label_files[owner]))
    return Split(
        classes,
        [image for _, split in splits for image in split.images],
        [file for _, split in splits for file in split.label_files],
        np.concatenate([split.sizes for _, split in splits]),
        np.concatenate([split.borders for _, split in splits]),
        Boxes.join(boxes),
        np.append(0, np.concatenate(counts).cumsum()),
        findings,
        np.concatenate([np.full(len(split), position) for position, split in splits]),
        unlabelled,
    )


def _members(classes: Classes, number: int) -> list[int]:
    return [] if number == REGION else np.flatnonzero(classes.members[number]).tolist()
