from collections import Counter
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any

from yolo_obb import config, console, files
from yolo_obb.datasets import findings
from yolo_obb.datasets.fingerprints import shared_images
from yolo_obb.datasets.indexing import load_splits
from yolo_obb.datasets.plots import plot_dataset
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.datasets.split import Split

_EXAMPLES = 10


def command(settings: config.Check) -> dict[str, Any]:
    return check(settings, writes=True)


def check(settings: config.Check, writes: bool) -> dict[str, Any]:
    dataset = ready_dataset(settings.data)
    splits = load_splits(dataset)
    _show_counts(splits)
    # A union, so that two splits that share files do not list each finding twice.
    everything = list(reduce(or_, (Counter(split.findings) for split in splits.values())).elements())
    findings.report(everything, _EXAMPLES)
    shared = shared_images(splits)
    findings.report_shared(shared)
    summary: dict[str, Any] = {
        "splits": {
            name: {"images": len(split), "objects": split.counts(), "difficult": int(split.boxes.ignored.sum())}
            for name, split in splits.items()
        },
        "repairs": [str(finding) for finding in everything if finding.kind in ("kept", "repaired")],
        "skipped": [str(finding) for finding in everything if finding.kind in ("skipped", "unreadable")],
        "unreadable": [str(finding) for finding in everything if finding.kind == "unreadable"],
        "shared": shared,
    }
    if writes:
        folder = files.ResultFolder(config.result_folder(settings, "check"), settings.exist_ok).path
        summary["save_dir"] = str(folder)
        files.write_json(folder / "check.json", summary)
        if settings.plots:
            plot_dataset(splits, folder)
        console.say(f"Every finding is listed in {folder / 'check.json'}")
    return summary


def _show_counts(splits: Mapping[str, Split]) -> None:
    counts = [split.counts() for split in splits.values()]
    rows: list[list[object]] = [["(images)", *map(len, splits.values())]]
    rows += [[name, *(count[name] for count in counts)] for name in counts[0]]
    rows.append(["(of these, difficult)", *(int(split.boxes.ignored.sum()) for split in splits.values())])
    console.table(["class", *splits], rows)
