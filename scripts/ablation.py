"""Trains several models for equal epochs, over seeds and input sizes, and writes one table of them.

python scripts/ablation.py mldet data=mivehicle.yaml epochs=150 --seeds 0 1 2
python scripts/ablation.py mine.yaml mldet.yaml data=cars.yaml epochs=50 --imgsz 512 640

A model is a YAML file, or the name of a paper's set. Each key=value goes to every `train`. Run the same command again
to carry on from where it stopped.
"""

import argparse
import csv
import itertools
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from yolo_obb import YOLO, InputError, config
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.loader import open_model
from yolo_obb.training.records import STATE_FILE, load_state
from yolo_obb.utils import files
from yolo_obb.utils.reading import read_json

SETS = {
    "mldet": ["yolov5s-obb", "mldet-step1", "mldet-step2", "mldet-step3", "mldet"],
    "lodet": ["lodet-baseline", "lodet-csa-drf", "lodet-gliding", "lodet"],
    "lodet-hbb": ["lodet-baseline-hbb", "lodet-csa-drf-hbb", "lodet-hbb"],
    "lodet-widths": ["lodet-0.5", "lodet-0.75", "lodet-1.0", "lodet-1.5"],
    "lodet-backbones": ["lodet-shufflenetv2", "lodet-ghostnet", "lodet", "lodet-darknet53", "lodet-darknet53-plain"],
}
MACHINE_KEYS = {"device", "workers", "cache", "plots"}  # these may change when it carries on
TIMED_IMAGES = 20


def claim(folder: Path, model: str, keys: dict[str, Any]) -> None:
    """An earlier run in `folder` is reused, so it must be of the same model and keys."""
    plan = {name: value for name, value in keys.items() if name not in MACHINE_KEYS}
    plan["model"] = open_model(Path(model)).architecture.model_dump(mode="json")
    record = folder / "plan.json"
    if (folder / STATE_FILE).is_file() and read_json(record) != plan:
        raise InputError(f"{folder}: was trained with other keys, or before its model was edited. Remove it.")
    files.write_json(record, plan)


def trained(model: str, folder: Path, keys: dict[str, Any]) -> YOLO:
    """Start or finish the run in `folder`. Takes its last weights, since the best were chosen on `val`."""
    place = {"project": folder.parent, "name": folder.name, "plugins": keys.get("plugins", [])}
    if not (folder / STATE_FILE).is_file():
        YOLO(model).train(**{"val": False} | keys | place, exist_ok=True)
    elif len((state := load_state(folder))["history"]) < state["settings"]["epochs"]:
        YOLO(model).train(resume=True, **place, **{name: keys[name] for name in keys.keys() & MACHINE_KEYS})
    return YOLO(folder / "weights" / "last.safetensors", place["plugins"])


def measure(model: YOLO, split: str, keys: dict[str, Any]) -> dict[str, Any]:
    device = keys.get("device", "auto")
    scores = model.val(split=split, device=device).summary()
    imgsz = scores["protocol"]["imgsz"]
    size = model.info(imgsz=640 if imgsz == "native" else imgsz)
    data = load_split(ready_dataset(Path(keys["data"])), split)
    images = [data.image(index) for index in range(min(len(data), TIMED_IMAGES))]
    model.predict(images, device=device)
    start = time.perf_counter()
    model.predict(images, device=device)
    return {
        "parameters (M)": size["parameters"] / 1e6,
        "GFLOPs": size["gflops"],
        "frames/s": len(images) / (time.perf_counter() - start),
        **{f"AP50 {name}": 100 * row["AP50"] for name, row in scores["classes"].items()},
        "mAP50": 100 * scores["mAP50"],
        "mAP50-95": 100 * scores["mAP50-95"],
    }


def cell(values: list[float]) -> str:
    """The mean, with the standard deviation over seeds where they differ."""
    spread = f" ± {statistics.stdev(values):.2f}" if len(set(values)) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}"


def write_tables(results: dict[tuple[str, str], list[dict[str, Any]]], project: Path) -> str:
    columns = list(next(iter(results.values()))[0])
    header = ["model", "imgsz", "seeds", *columns]
    rows = [
        [model, imgsz, str(len(runs)), *(cell([run[column] for run in runs]) for column in columns)]
        for (model, imgsz), runs in results.items()
    ]
    with (project / "table.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([files.table_text(text) for text in row] for row in [header, *rows])
    lines = [
        [text.replace("|", "\\|").replace("<", "\\<") for text in row] for row in [header, ["---"] * len(header), *rows]
    ]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    files.write(project / "table.md", table)
    return table


def run(arguments: argparse.Namespace) -> str:
    keys = dict(word.split("=", 1) for word in arguments.words if "=" in word)
    words = [word for word in arguments.words if "=" not in word]
    models = [name for word in words for name in ([f"{stem}.yaml" for stem in SETS[word]] if word in SETS else [word])]
    if reserved := keys.keys() & {"time", "patience", "seed", "model", "project", "name", "resume", "exist_ok"}:
        raise InputError(f"{min(reserved)}=: every model gets equal epochs, and this script names and seeds the runs")
    if not models or not keys.keys() >= {"data", "epochs"}:
        raise InputError("give at least one model, data= and epochs=")
    if len({Path(model).stem for model in models}) < len(set(models)):
        raise InputError("two models have the same file name, which names their runs")
    config.Train.parse(keys)
    results: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for seed, imgsz, model in itertools.product(
        arguments.seeds, arguments.imgsz or [keys.get("imgsz")], dict.fromkeys(models)
    ):
        folder = arguments.project / f"{Path(model).stem}-{imgsz or 'own'}-seed{seed}"
        own_keys = keys | {"seed": seed} | ({"imgsz": imgsz} if imgsz else {})
        claim(folder, model, own_keys)
        if not (result := folder / f"ablation-{arguments.split}.json").is_file():
            files.write_json(result, measure(trained(model, folder, own_keys), arguments.split, keys))
        results.setdefault((Path(model).stem, imgsz or "its own"), []).append(read_json(result))
        table = write_tables(results, arguments.project)
    return table


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="MODEL|key=value", help=f"the sets are {', '.join(SETS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--imgsz", nargs="+", help="by default each model's own; GFLOPs of a native-size model are at 640"
    )
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--project", type=Path, default=Path("runs/ablation"))
    try:
        print(run(parser.parse_intermixed_args(argv)), end="")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
