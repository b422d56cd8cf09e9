"""The files that DOTA's test server takes."""

import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from yolo_obb.datasets.formats.dota import one_word
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import upright_hulls
from yolo_obb.geometry.tiles import merge_tiles, tile_origin
from yolo_obb.utils.files import file_name


class Submission:
    """Collects the detections of whole scenes, or of tiles with DOTA devkit names, which it merges into scenes."""

    def __init__(self, names: list[str], iou: float) -> None:
        self._names, self._iou = names, iou
        self._parts: dict[str, list[tuple[Boxes, Array]]] = defaultdict(list)

    def add(self, name: str, boxes: Boxes, height: int, width: int) -> None:
        """Add the detections of the image called `name`, which is `height` by `width` pixels."""
        scene, scale, left, top = tile_origin(name) or (name, 1, 0, 0)
        window = np.array([left, top, left + width, top + height]) / scale
        self._parts[scene].append((boxes.replace(corners=(boxes.corners + np.array([left, top])) / scale), window))

    def write(self, folder: Path) -> None:
        """Write a file for each class, and a zip of them. Task 1 has oriented boxes, and Task 2 upright ones."""
        scenes = {}
        for scene, parts in self._parts.items():
            tiles, windows = zip(*parts, strict=True)
            scenes[one_word(scene)] = merge_tiles(list(tiles), np.array(windows), self._iou)
        folder.mkdir(exist_ok=True)
        for task in ("Task1", "Task2"):
            with zipfile.ZipFile(folder / f"{task}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for index, name in enumerate(self._names):
                    # Ultralytics' weights have spaces where DOTA has hyphens.
                    path = folder / f"{task}_{file_name(name.replace(' ', '-'))}.txt"
                    with path.open("w", encoding="utf-8") as file:
                        for scene, boxes in scenes.items():
                            file.writelines(_rows(scene, boxes[boxes.classes == index], upright=task == "Task2"))
                    archive.write(path, path.name)


def _rows(scene: str, boxes: Boxes, upright: bool) -> list[str]:
    rows = (upright_hulls(boxes.corners) if upright else boxes.corners.reshape(-1, 8)).round(2).tolist()
    return [f"{scene} {score:.5f} {' '.join(map(str, row))}\n" for score, row in zip(boxes.scores, rows, strict=True)]
