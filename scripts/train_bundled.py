"""The recipe of the bundled weights. docs/model-card.md describes the datasets.

python scripts/train_bundled.py FOLDER --streets YAML --thermal YAML --visible YAML --dota YAML --vedai YAML \\
    --roads YAML --lake YAML [key=value ...]

It trains the detector on the `train` splits in three stages, each with less augmentation than the one before, and then
the crop classifier. Run it again to resume. Keys go to every stage of the detector. Both files are written to FOLDER.
"""

import argparse
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import train_classifier
from numpy.random import Generator

from yolo_obb import YOLO
from yolo_obb.checkpoints.native import load_network, read_metadata, save_weights
from yolo_obb.config.catalog import BUNDLED_CLASSIFIER, BUNDLED_WEIGHTS
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.writing import write_list
from yolo_obb.datasets.synthetic import Scene, write_dataset
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.media.images import write_image
from yolo_obb.utils import files

NAMES = ["car", "van", "bus", "truck", "motorcycle"]
DATASETS = ("streets", "thermal", "visible", "dota", "vedai", "roads", "lake")
FROM_ABOVE = {"degrees": 180, "rotate": 0.7, "flipud": 0.5}
TILTED = {"degrees": 30}
# How each set of images joins the run.
PARTS: dict[str, dict[str, Any]] = {
    "streets-day": {"settings": TILTED},
    "streets-dark": {"settings": TILTED},
    "streets-small": {"zoom": 2, "settings": FROM_ABOVE},
    # Its bicycles are background. No two-wheeler in it is labelled as a motorcycle, so none is taught.
    "thermal": {
        "aliases": {"vehicle": NAMES},
        "ignore": ["bicycle"],
        "settings": {"degrees": 180, "rotate": 0.35, "flipud": 0.1, "hsv": 0},
    },
    "visible": {"settings": FROM_ABOVE},
    "dota": {"zoom": 1.25, "settings": FROM_ABOVE},
    "vedai": {
        "aliases": {
            "pickup": ["car", "truck"],
            "camping-car": ["van", "bus", "truck"],
            "tractor": "ignored-region",
            "other": "ignored-region",
        },
        "settings": FROM_ABOVE,
    },
    "roads": {"settings": TILTED},
    # As a coarse label for every class, its cars make its boats background for every class too.
    "lake": {
        "aliases": {"car": NAMES},
        "ignore": ["boat", "jetski", "dock", "lift"],
        "settings": FROM_ABOVE,
    },
    "rendered": {"settings": FROM_ABOVE | {"scale": 0.5}},
}
# Each part's percentage of the crops. The last stage has more oriented labels, which make the boxes tight.
EARLY_MIX = dict(zip(PARTS, (44, 8, 8, 18, 11, 5, 2, 1.5, 2.5), strict=False))
LAST_MIX = dict(zip(PARTS, (37, 6, 5, 27, 16, 3, 1.5, 0.7, 2, 1.8), strict=True))
LAST_THERMAL = {"degrees": 30, "rotate": 0.4, "scale": 0.45, "hsv": 0}
DARK_LEVEL = 75  # an image's mean, of 255
SMALL_WIDTH = 640  # pixels
# Copies of each image of `visible`, by source, so that its largest source does not crowd out the rest.
COPIES = {"bev": 5, "cats": 1, "dota": 10, "nwpu": 4, "songdo": 24, "ucas": 10, "vedai": 2}
SCALES = 0.45, 1.6  # of every copy but the first
SHORTEST_SIDE = 256  # pixels
RENDERED = 30
NMS_IOU = 0.5  # in a tilted view, vehicles in a queue overlap
SHARED_KEYS = {"val": False, "crop": 224, "batch": 32, "nbs": 32, "weight_decay": 0.05, "zoom": 1, "mixup": 0}
STAGES: dict[str, dict[str, Any]] = {
    "varied": {
        "time": 0.54,
        "lr0": 0.006,
        "lrf": 0.72,
        "warmup_steps": 200,
        "close_mosaic": 0,
        "background": 0.25,
        "mining": 0.5,
        "copy_paste": 0.3,
        "scale": 0.4,
        "rotate": 0.6,
        "hsv": 0.5,
        "hsv_h": 0.1,
        "hsv_s": 0.7,
        "hsv_v": 0.3,
        "night": 0.12,
        "shadow": 0.1,
        "grey": 0.05,
        "invert": 0.1,
        "contrast": 0.5,
        "blur": 0.2,
        "noise": 0.1,
        "jpeg": 0.1,
    },
    "mild": {
        "time": 0.82,
        "lr0": 0.0045,
        "lrf": 0.38,
        "warmup_steps": 50,
        "close_mosaic": 0,
        "background": 0.22,
        "mining": 0.7,
        "copy_paste": 0.15,
        "scale": 0.35,
        "rotate": 0.25,
        "hsv": 0.35,
        "hsv_h": 0.08,
        "hsv_s": 0.6,
        "hsv_v": 0.3,
        "night": 0.08,
        "shadow": 0.04,
        "grey": 0.02,
        "invert": 0.05,
        "contrast": 0.3,
        "blur": 0.12,
        "noise": 0.05,
        "jpeg": 0.06,
    },
}
STAGES["last"] = STAGES["mild"] | {"time": 0.55, "lr0": 0.0017, "lrf": 0, "close_mosaic": 2, "close_augment": 0.7}
# The classifier's steps and learning rate in each round, by the stage whose false positives it learns as background.
CLASSIFIER_ROUNDS = {"varied": (2400, 1.5e-3), "mild": (1400, 8e-4)}
CLASSIFIER_IMAGES = {"thermal": 0, "rendered": 60}  # thermal pictures are never classified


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


def write_copies(visible: Path, folder: Path) -> Path:
    """`visible` at several scales, with road markings and new paint, and some rendered scenes."""
    random, split, samples = np.random.default_rng(0), load_split(read_dataset(visible), "train"), []
    for index, path in enumerate(split.images):
        image, labels = split.image(index), split.labels(index)
        samples.append((image, labels, 1.0))
        smallest = max(SCALES[0], SHORTEST_SIDE / min(image.shape[:2]))
        for _ in range(next(count for source, count in COPIES.items() if Path(path).name.startswith(source)) - 1):
            copy = image if random.random() < 0.4 else with_markings(image, labels, random)
            copy = copy if random.random() < 0.6 else repainted(copy, labels, random)
            samples.append((copy, labels, np.exp(random.uniform(np.log(smallest), np.log(SCALES[1])))))
    for seed in range(RENDERED):
        image, labels = Scene(seed).frame()
        samples.append((image, Boxes.of(labels.corners[~labels.ignored]), random.uniform(1, 1.8)))
    for number, (image, labels, scale) in enumerate(samples):
        scaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        write_image(folder / "images" / f"{number}.jpg", scaled)
        write_labels(folder / "labels" / f"{number}.txt", labels, *image.shape[:2])
    files.write_yaml(folder / "data.yaml", {"train": "images", "names": ["vehicle"]})
    return folder / "data.yaml"


def write_street_lists(streets: Path, folder: Path) -> dict[str, Path]:
    """A dataset each for its daylight, dark and shrunken images, which get different shares and scales."""
    split = load_split(read_dataset(streets), "train")
    kinds = [
        "small" if width <= SMALL_WIDTH else "dark" if split.image(index).mean() < DARK_LEVEL else "day"
        for index, width in enumerate(split.sizes[:, 1])
    ]
    for kind in set(kinds):
        listed = folder / f"streets-{kind}.txt"
        write_list(listed, (image for image, own in zip(split.images, kinds, strict=True) if own == kind))
        keys = {"base": str(streets), "train": str(listed)} | ({} if kind == "day" else {"val": ""})
        files.write_yaml(listed.with_suffix(".yaml"), keys)
    return {f"streets-{kind}": folder / f"streets-{kind}.yaml" for kind in set(kinds)}


def write_mixes(sources: dict[str, Path], folder: Path) -> None:
    """Write `data.yaml` for the early stages and `last.yaml` for the last."""
    sources = sources | write_street_lists(sources["streets"], folder)
    sources["visible"] = write_copies(sources["visible"], folder / "visible")
    sources["rendered"] = write_dataset(folder / "rendered")
    last_parts = PARTS | {"thermal": PARTS["thermal"] | {"settings": LAST_THERMAL}}
    for file, mix, parts in (("data.yaml", EARLY_MIX, PARTS), ("last.yaml", LAST_MIX, last_parts)):
        weights = {name: mix[name] / len(read_dataset(sources[name]).images("train")) for name in mix}
        entries = [parts[name] | {"data": str(sources[name]), "weight": weights[name]} for name in mix]
        files.write_yaml(folder / file, {"names": NAMES, "datasets": entries})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for name in DATASETS:
        parser.add_argument(f"--{name}", type=Path, required=True, metavar="YAML")
    parser.add_argument("keys", nargs="*", help="training keys, over the recipe's")
    arguments = parser.parse_intermixed_args()
    folder = arguments.folder.absolute()
    early, last = folder / "data" / "data.yaml", folder / "data" / "last.yaml"
    if not last.exists():
        last.parent.mkdir(parents=True, exist_ok=True)
        write_mixes({name: getattr(arguments, name).absolute() for name in DATASETS}, last.parent)
    keys, weights = dict(pair.split("=", 1) for pair in arguments.keys), Path("fastdet-m.yaml")
    for name, stage in STAGES.items():
        if not (folder / name).exists():
            data = last if name == "last" else early
            YOLO(weights).train(data=data, project=folder, name=name, **SHARED_KEYS | stage | keys)
        elif not (folder / name / "metrics.json").exists():
            YOLO().train(project=folder, name=name, resume=True)
        weights = folder / name / "weights" / "last.safetensors"
    if not (folder / BUNDLED_CLASSIFIER).exists():
        classifier, max_images = None, {list(PARTS).index(name): count for name, count in CLASSIFIER_IMAGES.items()}
        for data, (name, (steps, lr)) in zip((early, last), CLASSIFIER_ROUNDS.items(), strict=True):
            examples = train_classifier.collect(data, folder / name / "weights" / "last.safetensors", max_images)
            classifier = train_classifier.fit(examples, steps, lr, classifier)
        files.write(folder / BUNDLED_CLASSIFIER, train_classifier.to_onnx(classifier))
    metadata = read_metadata(weights)
    changes = {
        "zoom": "auto",
        "has_classifier": True,
        "inference": metadata.inference.model_copy(update={"iou": NMS_IOU}),
    }
    save_weights(folder / BUNDLED_WEIGHTS, load_network(weights), metadata.model_copy(update=changes))


if __name__ == "__main__":
    main()
