"""Times us beside a peer, in one process, warm, taking turns. Run it on an idle machine.

python scripts/bench.py predict WEIGHTS SOURCE    the default path against plain eager PyTorch
python scripts/bench.py modes PEER_PT DATA        each mode beside Ultralytics', on the same weights
python scripts/bench.py score REFEREE_PY          5,000 images' saved predictions, against a plain scorer
python scripts/bench.py nms                       against Ultralytics' rotated NMS
python scripts/bench.py index IMAGE               against Ultralytics' dataset scan, on copies of one image
"""

import argparse
import os
import runpy
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from bench_modes import CASES, bench_modes
from racing import Contenders, race
from torch import Tensor

from yolo_obb import YOLO, config
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import nms
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.inference.backend import Backend, Candidates
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.loader import open_model, open_pipeline
from yolo_obb.media.images import write_image
from yolo_obb.media.sources import Sources
from yolo_obb.nn.deploy import Decode, fold_for_inference
from yolo_obb.nn.graph import Network
from yolo_obb.utils import files


class EagerDenseBackend(Backend):
    """Folded, float32, in `inference_mode`, with the whole head run on every cell, as its paper has it."""

    description = "eager PyTorch float32, dense head"

    def __init__(self, network: Network) -> None:
        self.network = fold_for_inference(network)
        self.decode = Decode(self.network.head)

    @torch.inference_mode()
    def __call__(self, images: Array, conf: float) -> Candidates:
        levels = self.network(torch.from_numpy(images))
        for number, level in enumerate(levels):
            self._dense_layers(number, level.features)
        found = self.decode(torch.tensor(conf), *(tensor for level in levels for tensor in level))
        return Candidates(*(tensor.numpy() for tensor in found))

    def _dense_layers(self, level: int, features: Tensor) -> None:
        # Only the layers' cost is added; the boxes still come from the selected cells, which favours this baseline.
        outputs = getattr(self.network.head, "levels", [None] * (level + 1))[level]
        for layer in (getattr(outputs, name, None) for name in ("offsets", "angles")):
            if layer is not None:
                layer(features)


def bench_predict(arguments: argparse.Namespace) -> None:
    model = open_model(arguments.weights)
    choices = [{"runtime": "pytorch"}, {"runtime": "onnx"}, {"half": False}, {}]
    pipelines = [Pipeline(EagerDenseBackend(model.network), model.metadata, config.Predict())]
    pipelines += [open_pipeline(model, config.Predict(device="cpu", **keys)) for keys in choices]
    titles = [pipeline.backend.description for pipeline in pipelines]
    titles[-1] += " (the default)"
    frames = sum(1 for _ in Sources(arguments.source))
    print(f"{frames} frames, file to boxes, {torch.get_num_threads()} threads; time a frame")
    runs = [lambda pipeline=pipeline: sum(map(len, pipeline(Sources(arguments.source)))) for pipeline in pipelines]
    race(dict(zip(titles, runs, strict=True)), arguments.rounds, frames)


def bench_nms(arguments: argparse.Namespace) -> None:
    from ultralytics.utils.metrics import batch_probiou
    from ultralytics.utils.nms import TorchNMS

    random = np.random.default_rng(0)
    for objects in (50, 500, 5000):
        truth = random.uniform((0, 0, 20, 8, -90), (1024, 1024, 60, 20, 90), (objects, 5))
        rectangles = truth.repeat(5000 // objects, 0) + random.normal(0, (2, 2, 2, 1, 4), (5000, 5))
        found = Boxes.of(to_corners(rectangles), 0, random.random(5000))
        theirs = torch.tensor(rectangles * (1, 1, 1, 1, np.pi / 180)).float(), torch.tensor(found.scores).float()
        print(f"5,000 candidates round {objects:,} objects in 1024x1024, threshold 0.5")
        contenders: Contenders = {
            "Ultralytics (ProbIoU, not greedy)": lambda pair=theirs: TorchNMS.fast_nms(
                *pair, 0.5, iou_func=batch_probiou
            ),
            "ours (exact, greedy)": lambda found=found: nms(found, 0.5),
        }
        race(contenders, arguments.rounds)


def bench_index(arguments: argparse.Namespace) -> None:
    from ultralytics.data.dataset import YOLODataset

    for count in arguments.images:
        with tempfile.TemporaryDirectory() as scratch:
            root, random = Path(scratch), np.random.default_rng(0)
            os.environ["YOLO_OBB_CACHE"] = str(root / "cache")
            (root / "images").mkdir()
            for number in range(count):
                shutil.copyfile(arguments.image, root / "images" / f"{number:06}{arguments.image.suffix}")
                rectangles = random.uniform((50, 50, 20, 8, -90), (590, 460, 60, 20, 90), (arguments.labels, 5))
                write_labels(root / "labels" / f"{number:06}.txt", Boxes.of(to_corners(rectangles)), 512, 640)
            files.write_yaml(root / "data.yaml", {"train": "images", "names": ["car"]})
            data = {"names": {0: "car"}, "nc": 1, "channels": 3}

            def forget(root: Path = root) -> None:
                shutil.rmtree(root / "cache", ignore_errors=True)
                (root / "labels.cache").unlink(missing_ok=True)

            contenders: Contenders = {
                "Ultralytics": lambda root=root, data=data: YOLODataset(
                    str(root / "images"), data=data, task="obb", augment=False
                ),
                "ours": lambda root=root: load_split(read_dataset(root / "data.yaml"), "train"),
            }
            print(f"{count:,} images with {arguments.labels} labels each, the first time")
            race(contenders, arguments.rounds, before_each=forget)
            print("and again")
            race(contenders, arguments.rounds)


def bench_score(arguments: argparse.Namespace) -> None:
    referee, random = runpy.run_path(arguments.referee)["score"], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for number in range(5000):
            truth = random.uniform((50, 50, 20, 8, -90), (590, 460, 60, 20, 90), (10, 5))
            found, classes = (
                truth.repeat(3, 0) + random.normal(0, (3, 3, 3, 1, 6), (30, 5)),
                random.integers(2, size=10),
            )
            write_image(root / f"images/{number}.png", np.zeros((32, 40), np.uint8))
            write_labels(root / f"labels/{number}.txt", Boxes.of(to_corners(truth), classes), 512, 640)
            write_labels(
                root / f"found/{number}.txt",
                Boxes.of(to_corners(found), classes.repeat(3), random.random(30)),
                512,
                640,
                True,
            )
        files.write_yaml(root / "data.yaml", {"val": "images", "names": ["car", "bus"]})
        keys, results = {"data": root / "data.yaml", "predictions": root / "found", "verbose": False}, {}
        contenders: Contenders = {
            "the referee": lambda: results.update(referee=referee(root / "labels", root / "found")["mAP50-95"]),
            "ours": lambda: results.update(ours=YOLO().val(**keys).map),
        }
        print("5,000 images, each with 10 labels and 30 predictions")
        race(contenders, arguments.rounds)
        print(f"mAP50-95: {results}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    benches = parser.add_subparsers(required=True)
    predict = benches.add_parser("predict")
    predict.add_argument("weights", type=Path)
    predict.add_argument("source")
    predict.set_defaults(run=bench_predict)
    modes = benches.add_parser("modes")
    modes.add_argument("peer", type=Path)
    modes.add_argument("data", type=Path)
    modes.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    modes.set_defaults(run=bench_modes)
    score = benches.add_parser("score")
    score.add_argument("referee", help="a Python file with score(labels, predictions), which takes two folders")
    score.set_defaults(run=bench_score)
    benches.add_parser("nms").set_defaults(run=bench_nms)
    index = benches.add_parser("index")
    index.add_argument("image", type=Path)
    index.add_argument("--images", type=int, nargs="+", default=[2000, 20_000])
    index.add_argument("--labels", type=int, default=10)
    index.set_defaults(run=bench_index)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
