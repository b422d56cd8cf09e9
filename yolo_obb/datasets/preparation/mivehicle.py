"""Draws MiVehicle from DroneVehicle. The paper did not publish its subset, so this only approximates it."""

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

# Each comes from the download's split of the same name, so neighbouring frames of training images are never tested.
PAIRS = {"train": 2400, "val": 300, "test": 300}
INFRARED_SHARES = {"car": 0.48, "bus": 0.19, "truck": 0.15, "freight_car": 0.10, "van": 0.08}
_CONTENDERS = 128
_NOTICE = "This approximates the MiVehicle of the ML-Det paper, whose list of images is not published."


def build_mivehicle(source: Dataset, folder: Path, seed: int) -> dict[str, Any]:
    """`source` reads the download's infrared images; each visible folder has the same name without its last letter."""
    random, shares = np.random.default_rng(seed), np.array([INFRARED_SHARES.get(name, 0) for name in source.names])
    daylight = source.changed(**{name: [entry[:-1] for entry in getattr(source.keys, name)] for name in PAIRS})
    listed, summary = [("split", "infrared", "visible")], {}
    for name, wanted in PAIRS.items():
        infrared, visible = load_split(source, name), load_split(daylight, name)
        findings.report([*infrared.findings, *visible.findings])
        # A finding names an image, not a label file, when it has none.
        unlabelled = {finding.where for split in (infrared, visible) for finding in split.findings}
        partners = {stem(path): index for index, path in enumerate(visible.images) if path not in unlabelled}
        paired = np.array(
            [i for i, path in enumerate(infrared.images) if stem(path) in partners and path not in unlabelled]
        )
        if not len(paired):
            raise InputError(
                f"{source.root}: {name}: no infrared image has a readable visible partner of the same name"
            )
        if lone := len(infrared) + len(visible) - 2 * len(paired):
            console.warn(f"{name}: {lone} images are left out, since they are not in a readable, labelled pair")
        if len(paired) < wanted:
            console.warn(f"{name}: the download has {len(paired)} whole pairs, not the {wanted} wanted; all are taken")
        counts = np.zeros((len(infrared), len(shares)), int)
        np.add.at(counts, (infrared.owners, infrared.boxes.classes), 1)
        chosen = np.sort(paired[draw(counts[paired], shares, wanted, random)]).tolist()
        matching = [partners[stem(infrared.images[index])] for index in chosen]
        write_split(infrared, folder / "infrared" / name, Layout("dota"), chosen)
        write_split(visible, folder / "visible" / name, Layout("dota"), matching)
        for pair in zip((infrared.images[i] for i in chosen), (visible.images[i] for i in matching), strict=True):
            first, second = (Path(path).relative_to(source.root).as_posix() for path in pair)
            listed.append((name, first, second))
        totals = counts[chosen].sum(0)
        objects = dict(zip(source.names, totals.tolist(), strict=True))
        summary[name] = {"images": len(chosen), "objects": objects}
        reached = ", ".join(f"{word} {count / max(totals.sum(), 1):.0%}" for word, count in objects.items())
        console.say(f"{name}: {len(chosen)} pairs; in the infrared: {reached}")
    with (folder / "images.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(listed)
    (folder / "README.txt").write_text(
        f"{_NOTICE}\nDrawn from DroneVehicle with seed {seed}; images.csv lists the pairs.\n"
    )
    console.say(_NOTICE)
    return summary


def draw(counts: Array, shares: Array, wanted: int, random: Generator) -> list[int]:
    """Rows of (images, classes) `counts` whose totals come near `shares`.

    Each pick is the best of a random handful, not of all, so that the seed matters and one flight cannot take over.
    """
    left, chosen, totals = np.arange(len(counts)), [], np.zeros(len(shares))
    for _ in range(min(wanted, len(counts))):
        contenders = random.choice(len(left), min(_CONTENDERS, len(left)), replace=False)
        after = totals + counts[left[contenders]]
        misfit = np.square(after / np.maximum(after.sum(1, keepdims=True), 1) - shares).sum(1)
        # An empty image changes nothing, and would win whenever the others make things a little worse.
        best = contenders[np.lexsort((misfit, ~counts[left[contenders]].any(1)))[0]]
        chosen.append(int(left[best]))
        totals, left = totals + counts[left[best]], np.delete(left, best)
    return chosen
