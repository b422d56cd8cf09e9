"""`prepare`: converts or tiles a dataset, or builds a bundled one from its download."""

from typing import Any

from yolo_obb import config
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.preparation.recipes import build, convert, ready_dataset
from yolo_obb.datasets.preparation.writing import Layout
from yolo_obb.geometry.tiles import overlap_for
from yolo_obb.utils import console, files
from yolo_obb.utils.errors import InputError


def command(settings: config.Prepare) -> dict[str, Any]:
    dataset, given = read_dataset(settings.data), settings.model_fields_set
    if settings.format or settings.tile:
        if key := min(given & {"source", "seed"}, default=None):
            raise InputError(f"{key}=: applies to building a dataset from its download, not to converting one")
        overlap = overlap_for(settings.tile, settings.tile_overlap) if settings.tile else 0
        folder = files.ResultFolder(config.result_folder(settings, "prepare"), settings.exist_ok)
        layout = Layout(settings.format or "dota", settings.tile or 0, overlap)
        summary = convert(ready_dataset(settings.data), folder, layout)
        console.say(f"Use it as data={folder.path / 'data.yaml'}")
        return summary | {"data": str(folder.path / "data.yaml"), "folder": str(folder.path)}
    if not dataset.keys.prepare:
        raise InputError(f"{dataset.file} is read as it is. To convert it give format=; to cut it up give tile=.")
    if misplaced := given - {"data", "source", "seed"}:
        raise InputError(f"{min(misplaced)}=: applies to a conversion. {dataset.file.name} is built in {dataset.root}.")
    if dataset.root.exists():
        raise InputError(f"{dataset.root} is already prepared. To build it again, remove or rename that folder.")
    splits = build(dataset, settings.source, settings.seed)
    console.say(f"Use it as data={settings.data}")
    return {"splits": splits, "data": str(settings.data), "folder": str(dataset.root)}
