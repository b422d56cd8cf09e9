"""Samples MiVehicle from DroneVehicle. The paper did not publish its subset, so this only approximates it."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from yolo_obb.datasets import findings
from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.writing import Layout, write_split
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.listing import stem
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError

PAIRS = {"train": 2400, "val": 300, "test": 300}  # infrared and visible image pairs
INFRARED_FRACTIONS = {"car": 0.48, "bus": 0.19, "truck": 0.15, "freight_car": 0.10, "van": 0.08}
_CANDIDATES_PER_PICK = 128
_NOTICE = "This approximates the MiVehicle of the ML-Det paper, whose list of images is not published."


def build_mivehicle(source: Dataset, folder: Path, seed: int) -> dict[str, Any]:
    """Write the infrared and visible splits into `folder`, and return each split's counts.

    `source` reads the download's infrared images. Each visible folder has the same name without its last letter. Each
    split is sampled from the download's split of the same name, so that no frame next to a training image is tested on.
    """
    random = np.random.default_rng(seed)
    fractions = np.array([INFRARED_FRACTIONS.get(name, 0) for name in source.names])
    visible_source = source.with_keys(**{name: [entry[:-1] for entry in getattr(source.keys, name)] for name in PAIRS})
    rows, summary = [["split", "infrared", "visible"]], {}
    for name, target in PAIRS.items():
        infrared, visible = load_split(source, name), load_split(visible_source, name)
        findings.report([*infrared.findings, *visible.findings])
        # A finding names an image, not a label file, when it has none.
        unlabelled = {finding.where for split in (infrared, visible) for finding in split.findings}
        partners = {stem(path): index for index, path in enumerate(visible.images) if path not in unlabelled}
        paired = [i for i, path in enumerate(infrared.images) if stem(path) in partners and path not in unlabelled]
        if not paired:
            raise InputError(
                f"{source.root}: {name}: no infrared image has a readable visible partner of the same name"
            )
        if unpaired := len(infrared) + len(visible) - 2 * len(paired):
            console.warn(f"{name}: {unpaired} images are left out, since they are not in a readable, labelled pair")
        if len(paired) < target:
            console.warn(f"{name}: the download has {len(paired)} whole pairs, not the {target} wanted; all are taken")
        counts = np.zeros((len(infrared), len(infrared.classes.label_names)), int)
        np.add.at(counts, (infrared.image_indices, infrared.boxes.classes), 1)
        counts = counts[:, : len(fractions)]  # without coarse labels and ignored regions
        chosen = sorted(paired[row] for row in select_images(counts[paired], fractions, target, random))
        matching = [partners[stem(infrared.images[index])] for index in chosen]
        write_split(infrared, folder / "infrared" / name, Layout("dota"), chosen)
        write_split(visible, folder / "visible" / name, Layout("dota"), matching)
        for i, j in zip(chosen, matching, strict=True):
            paths = Path(infrared.images[i]), Path(visible.images[j])
            rows.append([name, *(path.relative_to(source.root).as_posix() for path in paths)])
        totals = counts[chosen].sum(0)
        objects = dict(zip(source.names, totals.tolist(), strict=True))
        summary[name] = {"images": len(chosen), "objects": objects}
        mix = ", ".join(f"{label} {count / max(totals.sum(), 1):.0%}" for label, count in objects.items())
        console.say(f"{name}: {len(chosen)} pairs; in the infrared: {mix}")
    with (folder / "images.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    readme = f"{_NOTICE}\nDrawn from DroneVehicle with seed {seed}; images.csv lists the pairs.\n"
    (folder / "README.txt").write_text(readme)
    console.say(_NOTICE)
    return summary


def select_images(counts: Array, fractions: Array, count: int, random: Generator) -> list[int]:
    """Greedily pick `count` rows of (images, classes) `counts`, so that the class totals come near `fractions`.

    Each pick is the best of a few random candidates, so that the seed matters and one flight cannot take over. Empty
    images come last: they change nothing, so they would win whenever the others make the fit a little worse.
    """
    remaining, chosen, totals = np.arange(len(counts)), [], np.zeros(len(fractions))
    for _ in range(min(count, len(counts))):
        candidates = random.choice(len(remaining), min(_CANDIDATES_PER_PICK, len(remaining)), replace=False)
        after = totals + counts[remaining[candidates]]
        error = np.square(after / np.maximum(after.sum(1, keepdims=True), 1) - fractions).sum(1)
        best = candidates[np.lexsort((error, ~counts[remaining[candidates]].any(1)))[0]]
        chosen.append(int(remaining[best]))
        totals, remaining = totals + counts[remaining[best]], np.delete(remaining, best)
    return chosen
