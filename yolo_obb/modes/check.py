"""`check`: reads a dataset, and reports its counts and what had to be repaired or skipped."""

from collections import Counter
from functools import reduce
from operator import or_
from typing import Any

from yolo_obb import config
from yolo_obb.datasets import findings
from yolo_obb.datasets.fingerprints import shared_images
from yolo_obb.datasets.indexing import load_splits
from yolo_obb.datasets.plots import plot_dataset
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.datasets.split import Split
from yolo_obb.geometry.boxes import REGION
from yolo_obb.utils import console, files

_EXAMPLES = 10  # findings that are printed


def command(settings: config.Check) -> dict[str, Any]:
    return check(settings, writes=True)


def check(settings: config.Check, writes: bool) -> dict[str, Any]:
    """Print the report and return its summary. With `writes`, also save check.json and the plots."""
    dataset = ready_dataset(settings.data)
    splits = load_splits(dataset)
    counts = {name: _counts(split) for name, split in splits.items()}
    _show_counts(counts)
    # A union, so that two splits that share files do not list each finding twice.
    everything = list(reduce(or_, (Counter(split.findings) for split in splits.values())).elements())
    findings.report(everything, _EXAMPLES)
    shared = shared_images(splits)
    findings.report_shared(shared)
    summary: dict[str, Any] = {
        "splits": counts,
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


def _counts(split: Split) -> dict[str, Any]:
    objects = split.boxes[split.boxes.classes != REGION]
    return {
        "images": len(split),
        "objects": split.counts(),
        "difficult": int(objects.ignored.sum()),
        "upright": int(objects.upright.sum()),
        "ignored_regions": len(split.boxes) - len(objects),
    }


def _show_counts(counts: dict[str, dict[str, Any]]) -> None:
    splits = counts.values()
    rows: list[list[object]] = [["(images)", *(split["images"] for split in splits)]]
    for name in {name: 0 for split in splits for name in split["objects"]}:
        rows.append([name, *(split["objects"].get(name, 0) for split in splits)])
    titles = {"difficult": "of these, difficult", "upright": "of these, upright", "ignored_regions": "ignored regions"}
    rows += [[f"({title})", *(split[key] for split in splits)] for key, title in titles.items()]
    console.table(["class", *counts], rows)
