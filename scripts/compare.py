"""FastDet beside Ultralytics' YOLO26n-obb: one machine, the same threads, one scorer. Run it on an idle machine.

python scripts/compare.py train DATA [--minutes 30] [--peer WEIGHTS --peer-batches N]
python scripts/compare.py speed SOURCE --peer WEIGHTS [--weights OURS]
python scripts/compare.py track VIDEO --peer WEIGHTS

`train` trains both from nothing on a dataset in YOLO's layout. Given a finished peer and its number of batches, it
times a few batches here instead, to learn what that run would have taken. Training times leave out imports and the
closing score. `speed` times a folder of equal-sized images from file to boxes, then one image as a whole process.
"""

import argparse
import contextlib
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from racing import Contenders, copy_for_peer, peer_model, print_table, process, race
from ultralytics.utils import DEFAULT_CFG

from yolo_obb import YOLO
from yolo_obb.media.sources import Sources

PEER_TRACKER = DEFAULT_CFG.tracker
PEER_KEYS = {
    "imgsz": 640,
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 0.002,
    "warmup_epochs": 0.5,
    "flipud": 0.5,
    "close_mosaic": 1,
    "cache": "ram",
    "val": False,
    "plots": False,
    "amp": False,
}


class EnoughError(Exception):
    pass


def train_peer(data: Path, folder: Path, minutes: float, most_batches: int | None) -> list[float]:
    """Returns the time at which each batch ended."""
    peer, ends = peer_model("yolo26n-obb.yaml"), []

    def note_batch(trainer: object) -> None:
        ends.append(time.perf_counter())
        if len(ends) == most_batches:
            raise EnoughError

    peer.add_callback("on_train_batch_end", note_batch)
    with contextlib.suppress(EnoughError):
        peer.train(data=copy_for_peer(data, folder), time=minutes / 60, project=folder, name="peer", **PEER_KEYS)
    return ends


def compare_training(arguments: argparse.Namespace, folder: Path) -> None:
    ends = train_peer(arguments.data, folder, arguments.minutes, arguments.timed_batches if arguments.peer else None)
    minutes = (ends[-1] - ends[0]) / 60
    if arguments.peer:
        minutes = arguments.peer_batches * statistics.fmean(b - a for a, b in itertools.pairwise(ends[3:])) / 60
    peer = YOLO(arguments.peer or folder / "peer" / "weights" / "last.pt")
    runs = [("YOLO26n-obb", minutes, peer.val(data=arguments.data, verbose=False))]
    for share in arguments.shares:
        keys = {"time": share * minutes / 60, "project": arguments.project or folder, "name": f"fastdet-{share:g}"}
        runs.append(("FastDet", share * minutes, YOLO("fastdet.yaml").train(data=arguments.data, val=False, **keys)))
    print_table(
        ["model", "minutes", "mAP50", "mAP50-95", *(f"{name} AP50" for name in runs[0][2].classes)],
        [
            [
                name,
                f"{taken:.1f}",
                *(f"{value:.3f}" for value in (m.map50, m.map, *(c.ap[0] for c in m.classes.values()))),
            ]
            for name, taken, m in runs
        ],
    )


def compare_speed(arguments: argparse.Namespace, folder: Path) -> None:
    paths = Sources(arguments.source).paths
    size = list(next(iter(Sources(paths[0]))).shape)
    weights = Path(shutil.copyfile(arguments.peer, folder / "peer.pt"))
    peers = {"PyTorch, its default of one thread": peer_model(weights, threads=1), "PyTorch": peer_model(weights)}
    for title, export in (
        ("ONNX Runtime", {"format": "onnx", "simplify": False}),
        ("OpenVINO", {"format": "openvino"}),
    ):
        peers[title] = peer_model(peer_model(weights).export(imgsz=size, **export))
    ours = YOLO(arguments.weights)
    models = {f"YOLO26n-obb, {title}": (peer, {"imgsz": size}) for title, peer in peers.items()}
    models |= {"FastDet, half=False": (ours, {"half": False}), "FastDet, its default": (ours, {})}

    print(f"{len(paths)} images of {size[1]}x{size[0]} as a folder, from file to boxes; time an image")
    folders: Contenders = {
        title: lambda model=model, keys=keys: sum(map(len, model(arguments.source, stream=True, verbose=False, **keys)))
        for title, (model, keys) in models.items()
    }
    race(folders, arguments.rounds, len(paths))
    print("The same, a call an image")
    calls: Contenders = {
        title: lambda model=model, keys=keys: [len(model(path, verbose=False, **keys)[0]) for path in paths]
        for title, (model, keys) in list(models.items())[-3::2]
    }
    race(calls, arguments.rounds, len(paths))
    print("One image, the whole process")
    shared = f"source={paths[0]}", f"project={folder}"
    processes = {
        "yolo obb predict": process("yolo", "obb", "predict", f"model={weights}", *shared),
        "yolo-obb predict": process("yolo-obb", "predict", f"model={arguments.weights}", *shared),
    }
    race(processes, arguments.rounds)


def compare_tracking(arguments: argparse.Namespace, folder: Path) -> None:
    ours = YOLO(arguments.weights)
    first = next(ours.predict(arguments.source, stream=True, verbose=False))
    size = [-(-round(side * first.zoom) // 32) * 32 for side in first.orig_shape]
    peer = peer_model(
        peer_model(shutil.copyfile(arguments.peer, folder / "peer.pt")).export(format="openvino", imgsz=size)
    )
    keys = {"stream": True, "verbose": False}
    contenders: Contenders = {
        f"YOLO26n-obb, OpenVINO, {name}": lambda name=name: sum(
            map(len, peer.track(arguments.source, imgsz=size, tracker=name, **keys))
        )
        for name in arguments.trackers
    }
    contenders["FastDet, with every table and the report"] = lambda: sum(
        map(len, ours.track(arguments.source, project=folder, **keys))
    )
    print(f"The network's input is {size[1]}x{size[0]}; time a frame")
    race(contenders, arguments.rounds, Sources(arguments.source).expected_frames() or 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    comparisons = parser.add_subparsers(required=True)
    train = comparisons.add_parser("train")
    train.add_argument("data", type=Path)
    train.add_argument("--minutes", type=float, default=30)
    train.add_argument("--peer", type=Path)
    train.add_argument("--peer-batches", type=int, default=1150)
    train.add_argument("--timed-batches", type=int, default=24)
    train.add_argument("--shares", type=float, nargs="*", default=[0.05, 1], help="of the peer's time, for FastDet")
    train.add_argument("--project", type=Path, help="keep FastDet's runs here")
    train.set_defaults(run=compare_training)
    for name, run in (("speed", compare_speed), ("track", compare_tracking)):
        timing = comparisons.add_parser(name)
        timing.add_argument("source")
        timing.add_argument("--peer", type=Path, required=True)
        timing.add_argument("--weights", type=Path, help="by default the bundled ones")
        timing.add_argument("--rounds", type=int, default=3)
        timing.set_defaults(run=run)
    timing.add_argument("--trackers", nargs="+", default=[PEER_TRACKER], help="the peer's; they need `pip install lap`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.run(arguments, Path(folder))


if __name__ == "__main__":
    main()
