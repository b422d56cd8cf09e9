"""`bench.py modes`: each mode through the command line and through Python, beside Ultralytics on the same weights.

The inputs are made from a dataset's `train` images, whose size no setting was chosen for. The commands run with their
defaults, so they draw and save; in Python nothing is saved, and Ultralytics is given all the threads.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from racing import copy_for_peer, peer_model, process, race

from yolo_obb import YOLO
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.drawing import cut_out
from yolo_obb.media.frames import Timing
from yolo_obb.media.images import resized, write_image
from yolo_obb.media.video import VideoWriter
from yolo_obb.utils import files


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.folder, self.rounds = folder, arguments.rounds
        self.weights = Path(shutil.copyfile(arguments.peer, folder / "peer.pt"))
        self.data = copy_for_peer(arguments.data, folder)
        self.split = load_split(read_dataset(self.data), "train")
        self.peer, self.ours = peer_model(self.weights), YOLO(self.weights)

    def both_ways(self, title: str, mode: str, warm_up: dict[str, Any] | None = None, **keys: Any) -> None:
        """Large inputs are timed once, after a small one of the same shape has filled the caches."""

        def call(model: Any, **own: Any) -> object:
            if mode not in ("predict", "track"):
                return getattr(model, mode)(verbose=False, project=self.folder, **own)
            return sum(map(len, getattr(model, mode)(stream=True, verbose=False, **own)))

        for model in (self.peer, self.ours) if warm_up else ():
            call(model, **keys | warm_up)
        words = [
            mode,
            f"model={self.weights}",
            f"project={self.folder}",
            *(f"{key}={value}" for key, value in keys.items()),
        ]
        print(f"{title}: the command")
        race(
            {"Ultralytics": process("yolo", "obb", *words), "ours": process("yolo-obb", *words)},
            0 if warm_up else self.rounds,
        )
        print(f"{title}: Python")
        race(
            {"Ultralytics": lambda: call(self.peer, **keys), "ours": lambda: call(self.ours, **keys)},
            0 if warm_up else self.rounds,
        )

    def clip(self, name: str, frames: int, height: int, width: int) -> Path:
        """A slow pan over a mosaic of images."""
        scene = np.vstack(
            [
                np.hstack([resized(self.split.image(2 * row + n), height * 2 // 3, width * 2 // 3) for n in (0, 1)])
                for row in (0, 1)
            ]
        )
        tick, path = Fraction(1, 30), self.folder / f"{name}.mp4"
        with closing(VideoWriter(path, height, width, Timing(0, 1, tick))) as video:
            for index in range(frames):
                shift = round(index * height / 3 / frames)
                video.write(scene[shift : shift + height, shift : shift + width], Timing(index, 1, tick))
        return path


def one_image(bench: Bench) -> None:
    bench.both_ways("predict, one image", "predict", source=bench.split.images[0])


def many_images(bench: Bench) -> None:
    for name, count in (("few", 3), ("many", 1000)):
        (bench.folder / name).mkdir()
        for index in range(count):
            image = Path(bench.split.images[index % len(bench.split)])
            shutil.copyfile(image, bench.folder / name / f"{index}{image.suffix}")
    bench.both_ways("predict, 1,000 images", "predict", {"source": bench.folder / "few"}, source=bench.folder / "many")


def video(bench: Bench) -> None:
    short = {"source": bench.clip("short", 3, 720, 1280)}
    bench.both_ways("predict, 300 frames of 720p", "predict", short, source=bench.clip("720p", 300, 720, 1280))
    bench.both_ways("predict, 60 frames of 4K", "predict", short, source=bench.clip("4k", 60, 2160, 3840))


def tracking(bench: Bench) -> None:
    short = {"source": bench.clip("short", 3, 1080, 1920)}
    bench.both_ways("track, 150 frames of 1080p", "track", short, source=bench.clip("1080p", 150, 1080, 1920))


def crowd(bench: Bench) -> None:
    labels, owners = bench.split.boxes, bench.split.image_indices
    chosen = np.flatnonzero((labels.classes == 0) & (abs(to_rectangles(labels.corners)[:, 2] - 60) < 10))[:2000]
    centres = labels.corners.mean(1, keepdims=True)
    cuts = [cut_out(bench.split.image(owners[n]), centres[n] + 1.25 * (labels.corners[n] - centres[n])) for n in chosen]
    cells = np.resize([cv2.resize(cut, (64, 32)) for cut in cuts], (64, 32, 32, 64, 3))
    write_image(path := bench.folder / "crowd.jpg", cells.swapaxes(1, 2).reshape(2048, 2048, 3))
    keys = {"source": path, "imgsz": 2048, "max_det": 10_000}
    bench.both_ways("predict, 2,048 vehicles in one image", "predict", keys, **keys)


def scoring(bench: Bench) -> None:
    bench.ours.val(data=bench.data, verbose=False)
    print("val, with plots: Python")
    keys = {"data": bench.data, "plots": True, "project": bench.folder, "verbose": False}
    race({"Ultralytics": lambda: bench.peer.val(**keys), "ours": lambda: bench.ours.val(**keys)}, 0)


def exporting(bench: Bench) -> None:
    words = "export", f"model={bench.weights}", "format=onnx"
    print("export: the command")
    race(
        {
            "Ultralytics": process("yolo", *words, "simplify=False"),
            "ours": process("yolo-obb", *words, f"project={bench.folder}"),
        },
        bench.rounds,
    )


def training(bench: Bench) -> None:
    files.write(bench.folder / "some.txt", "\n".join(bench.split.images[:48]))
    files.write(bench.folder / "two.txt", "\n".join(bench.split.images[-2:]))
    subset = {"path": str(bench.folder), "train": "some.txt", "val": "two.txt", "names": bench.split.names}
    files.write_yaml(bench.folder / "subset.yaml", subset)
    keys = {
        "data": bench.folder / "subset.yaml",
        "epochs": 2,
        "batch": 8,
        "plots": False,
        "project": bench.folder,
        "verbose": False,
    }
    print("train yolo26n-obb.yaml, 12 batches of 8 whole images, with the closing score: Python")
    models = {"Ultralytics": peer_model("yolo26n-obb.yaml"), "ours": YOLO("yolo26n-obb.yaml")}
    race({name: lambda model=model: model.train(**keys) for name, model in models.items()}, 0)


CASES: dict[str, Callable[[Bench], None]] = {
    case.__name__: case for case in (one_image, many_images, video, tracking, crowd, scoring, exporting, training)
}


def bench_modes(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for name in arguments.only:
            CASES[name](bench)
