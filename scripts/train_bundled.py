"""The recipe of the bundled weights. docs/model-card.md describes the two datasets.

python scripts/train_bundled.py THERMAL_YAML VISIBLE_YAML FOLDER [--leave-out bev,ucas] [key=value ...]

It writes one dataset of vehicles to FOLDER from the two `train` splits, and trains FastDet on it: at length with
strong augmentation, then briefly with mild augmentation and more thermal images. With --leave-out, the named daylight
sources are kept from training, and are what each stage is scored on. Keys go to both stages.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import YOLO, files
from yolo_obb.catalog import BUNDLED_WEIGHTS
from yolo_obb.checkpoint import load_network, read_metadata, save_weights
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.geometry import affine
from yolo_obb.media.images import write_image
from yolo_obb.structures import Array, Boxes

# Copies of each image, by source. Daylight then gives six crops in ten, and its largest source does not crowd the rest.
COPIES = {"thermal": 1.3, "bev": 5, "cats": 1.5, "dota": 16, "nwpu": 6, "songdo": 30, "ucas": 12, "vedai": 5}
SCALES = 0.35, 1.7  # of every copy but the first
SHORTEST_SIDE = 256
RENDERED = 40
SHARED_KEYS = {"val": False, "crop": 192, "batch": 32, "nbs": 32, "weight_decay": 0.06, "degrees": 180}
VARIED = {
    "epochs": 35,
    "lr0": 0.007,
    "lrf": 0.08,
    "warmup_steps": 200,
    "background": 0.4,
    "scale": 0.35,
    "rotate": 0.6,
    "flipud": 0.25,
    "hsv": 0.5,
    "hsv_h": 0.08,
    "hsv_s": 0.8,
    "hsv_v": 0.3,
    "shadow": 0.15,
    "grey": 0.1,
    "invert": 0.15,
    "contrast": 0.7,
    "blur": 0.25,
    "noise": 0.2,
    "jpeg": 0.15,
}
MILD = {
    "epochs": 4,
    "lr0": 0.002,
    "background": 0.5,
    "mining": 0.7,
    "copy_paste": 0.3,
    "scale": 0.3,
    "rotate": 0.3,
    "flipud": 0.1,
    "hsv": 0.3,
    "hsv_h": 0.05,
    "shadow": 0.05,
    "invert": 0.04,
    "contrast": 0.5,
    "blur": 0.1,
    "noise": 0.1,
    "jpeg": 0.05,
}


def vehicles(data: Path, name: str, source: str = "") -> Iterator[tuple[str, Array, Boxes]]:
    """Each image's source, pixels and vehicles. Bicycles, which only the thermal data labels, become background."""
    split = load_split(read_dataset(data), name)
    for index, path in enumerate(split.images):
        labels = split.labels(index)
        own = labels[labels.classes == split.names.index("vehicle")]
        yield source or next(prefix for prefix in COPIES if Path(path).name.startswith(prefix)), split.image(index), own


def with_markings(image: Array, labels: Boxes, random: Generator) -> Array:
    """Painted crossings, dashes, arrows and words. The daylight data has few, and each looks like a row of cars."""
    paint, size = np.zeros(image.shape[:2], np.uint8), np.array(image.shape[1::-1])
    for _ in range(random.poisson(size.prod() / 200_000)):
        kind, length = random.choice(["crossing", "dashes", "arrows", "word"]), random.uniform(18, 75)
        width = length * random.uniform(*{"crossing": (0.1, 0.35), "dashes": (0.05, 0.3)}.get(kind, (0.05, 0.1)))
        stencil, gap = np.zeros((400, 400), np.uint8), random.uniform(1.6, 2.4)
        if kind == "word":
            word = "".join(random.choice(list("ABDEHILNOPSTUY0358"), 4))
            cv2.putText(stencil, word, (100, 200), cv2.FONT_HERSHEY_SIMPLEX, length / 45, 255, 3)
        for number in range({"crossing": random.integers(5, 18), "word": 0}.get(kind, random.integers(1, 4))):
            x, y = (20 + number * gap * length, 200) if kind == "dashes" else (150, 30 + number * gap * width)
            if kind == "arrows":
                row = 100 + number * round(length * 0.7)
                cv2.arrowedLine(
                    stencil, (150, row), (150 + round(length), row), 255, round(width + 0.5), tipLength=0.25
                )
            else:
                stencil[round(y) : round(y + width) + 1, round(x) : round(x + length)] = 255
        placed = np.zeros_like(paint)
        pose = affine.shift(*(random.random(2) * size)) @ affine.turn(random.uniform(0, 360)) @ affine.shift(-200, -150)
        affine.paint(pose, stencil, placed)
        paint = np.maximum(paint, (placed * random.uniform(0.55, 1)).astype(np.uint8))
    share = (cv2.GaussianBlur(paint * (outlines(labels, paint.shape) == 0), (3, 3), 0.6) / 255)[..., None]
    colour = random.choice([(245, 245, 245), (225, 230, 230), (70, 200, 235)], p=(0.55, 0.3, 0.15))
    return (image * (1 - share) + colour * share).astype(np.uint8)


def repainted(image: Array, labels: Boxes, random: Generator) -> Array:
    """Vehicles in other hues. Nearly every bus in the data is yellow."""
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] += np.uint8(random.integers(256))
    share = cv2.blur(outlines(labels, image.shape[:2]), (3, 3))[..., None] / 255
    return (image * (1 - share) + cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL) * share).astype(np.uint8)


def outlines(labels: Boxes, shape: tuple[int, ...]) -> Array:
    mask = np.zeros(shape, np.uint8)
    for corners in labels.corners.astype(np.int32):
        cv2.fillConvexPoly(mask, corners, 255)
    return mask


def write_mix(thermal: Path, visible: Path, folder: Path, left_out: list[str]) -> tuple[Path, Path]:
    random, written = np.random.default_rng(0), 0

    def write(split: str, image: Array, labels: Boxes, scale: float = 1) -> None:
        nonlocal written
        scaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        write_image(folder / "images" / split / f"{written}.jpg", scaled)
        write_labels(folder / "labels" / split / f"{written}.txt", labels, *image.shape[:2])
        written += 1

    for source, image, labels in (*vehicles(thermal, "train", "thermal"), *vehicles(visible, "train")):
        write("val" if source in left_out else "train", image, labels)
        smallest = max(SCALES[0], SHORTEST_SIDE / min(image.shape[:2]))
        for _ in range(0 if source in left_out else int(COPIES[source] - 1 + random.random())):
            copy = image if source == "thermal" or random.random() < 0.4 else with_markings(image, labels, random)
            copy = copy if source == "thermal" or random.random() < 0.6 else repainted(copy, labels, random)
            write(
                "train",
                copy,
                labels,
                np.exp(random.uniform(np.log(smallest), np.log(1 if source == "thermal" else SCALES[1]))),
            )
    for seed in range(RENDERED):
        image, labels = Scene(seed).frame()
        write("train", image, Boxes.of(labels.corners[~labels.ignored]), random.uniform(1, 1.8))
    for source, image, labels in vehicles(visible, "val"):
        if source in left_out or not left_out:
            write("val", image, labels)
    files.write_yaml(folder / "data.yaml", {"train": "images/train", "val": "images/val", "names": ["vehicle"]})
    for _, image, labels in [*vehicles(thermal, "train", "thermal")] * 2:
        write("thermal", image, labels)
    files.write_yaml(folder / "mild.yaml", {"base": "data.yaml", "train": ["images/train", "images/thermal"]})
    return folder / "data.yaml", folder / "mild.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("thermal", "visible", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--leave-out", type=lambda text: text.split(","), default=[])
    parser.add_argument("keys", nargs="*", help="training keys, over the recipe's")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True)
    varied, mild = write_mix(arguments.thermal, arguments.visible, arguments.folder / "data", arguments.leave_out)
    keys = SHARED_KEYS | {"project": arguments.folder} | dict(pair.split("=", 1) for pair in arguments.keys)
    # The bundled file gives only its layers and its recipe. Another model may fetch its backbone's weights.
    model, start = (YOLO(keys.pop("model")), {}) if "model" in keys else (YOLO(), {"pretrained": False})
    first = Path(model.train(data=varied, name="varied", **VARIED | start | keys)["model"])
    last = Path(model.train(data=mild, name="mild", **MILD | keys)["model"])
    changes = {"zoom": "auto", "object_length": read_metadata(first).object_length}
    save_weights(arguments.folder / BUNDLED_WEIGHTS, load_network(last), read_metadata(last).model_copy(update=changes))


if __name__ == "__main__":
    main()
