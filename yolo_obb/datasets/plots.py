"""Plots a dataset's statistics and sample images, for `check`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import REGION
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.charts import chart
from yolo_obb.media.drawing import sheet
from yolo_obb.media.images import write_image

_SHEET_IMAGES = 9
_MAX_SCATTER_POINTS = 4000


def plot_dataset(splits: Mapping[str, Split], folder: Path) -> None:
    """Write `labels.png` (classes, sizes and angles), and a sheet of labelled images for each split."""
    names = list({name: 0 for split in splits.values() for name in split.counts()})
    with chart(folder / "labels.png", 1, 3, (5, 4.5)) as (classes, sizes, angles):
        for position, (name, split) in enumerate(splits.items()):
            objects = split.boxes[split.boxes.classes != REGION]
            rectangles, thickness, rows = to_rectangles(objects.corners), 0.8 / len(splits), np.arange(len(names))
            counts = [split.counts().get(name, 0) for name in names]
            classes.barh(rows - 0.4 + (position + 0.5) * thickness, counts, thickness, label=name)
            classes.set_yticks(rows, names)
            sample = rectangles[:: len(rectangles) // _MAX_SCATTER_POINTS + 1]
            sizes.plot(sample[:, 2], sample[:, 3], ".", markersize=4, alpha=max(0.15, 1 - len(sample) / 500))
            angles.hist(rectangles[~objects.upright, 4], np.arange(-92.5, 95, 5), histtype="step")
        classes.legend()
        classes.set(xlabel="objects", ylim=(len(names) - 0.5, -0.5))
        sizes.set(xlabel="length (px)", ylabel="width (px)", xlim=0, ylim=0)
        angles.set(xlabel="angle (degrees)", ylabel="objects", xticks=range(-90, 91, 30))
    for name, split in splits.items():
        labelled = np.unique(split.image_indices) if len(split.boxes) else np.arange(len(split))
        shown = np.unique(labelled[np.linspace(0, len(labelled) - 1, _SHEET_IMAGES).astype(int)])
        panels = [(image, split.labels(i)) for i in shown if (image := split.image_if_readable(i)) is not None]
        if panels:
            write_image(folder / f"{name}_labels.jpg", sheet(panels, split.classes.label_names))
