"""Holds one split of a dataset: its images, their sizes and their labels, as columns."""

import io
import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from yolo_obb.datasets.classes import Classes
from yolo_obb.datasets.findings import Finding, report
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.media.images import read_image
from yolo_obb.utils.errors import InputError


@dataclass(frozen=True)
class Split:
    """The images and labels of `train`, `val` or `test`. `indexing.load_split` makes one."""

    classes: Classes
    images: list[str]
    label_files: list[str]  # one for each image; "" where there is none
    sizes: Array  # (images, 2) height and width, without any border
    borders: Array  # (images,) pixels that are cut from each side
    boxes: Boxes  # of all images, in order
    starts: Array  # (images + 1,) where each image's boxes begin
    findings: list[Finding]
    parts: Array  # (images,) which entry of the YAML's `datasets` each comes from; 0 if it has none
    unlabelled: Array  # (parts, classes) bool: the classes that a part does not label, though they may be in its images

    @property
    def names(self) -> list[str]:
        return self.classes.names

    def __len__(self) -> int:
        return len(self.images)

    def labels(self, index: int) -> Boxes:
        """Return the labels of one image."""
        return self.boxes[self.starts[index] : self.starts[index + 1]]

    def image(self, index: int) -> Array:
        """Decode one image, and cut off its border."""
        border, (height, width) = self.borders[index], self.sizes[index]
        return read_image(self.images[index])[border : border + height, border : border + width]

    def image_if_readable(self, index: int) -> Array | None:
        """Decode one image. If the file is damaged, record a finding and return None."""
        try:
            return self.image(index)
        except InputError as error:
            path = self.images[index]
            self.note([Finding("unreadable", str(error).removeprefix(f"{path}: "), path)])
            return None

    def note(self, findings: list[Finding]) -> None:
        """Record and report the findings that are new."""
        for finding in findings:
            if finding not in self.findings:
                self.findings.append(finding)
                report([finding])

    @property
    def image_indices(self) -> Array:
        """(boxes,) the index of each box's image."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def unreadable(self) -> list[str]:
        return [str(finding) for finding in self.findings if finding.kind == "unreadable"]

    def counts(self) -> dict[str, int]:
        """Count the objects of each class, coarse classes included."""
        names, classes = self.classes.label_names[:-1], self.boxes.classes[self.boxes.classes != REGION]
        return dict(zip(names, np.bincount(classes, minlength=len(names)).tolist(), strict=True))

    def to_bytes(self) -> bytes:
        """Serialise the split for the index cache."""
        file, boxes = io.BytesIO(), self.boxes
        text = json.dumps([self.names, self.classes.coarse, self.images, self.label_files, self.findings]).encode()
        per_image = self.sizes, self.borders, self.starts, self.parts, self.unlabelled
        per_box = boxes.corners, boxes.classes, boxes.ignored, boxes.upright
        for column in (np.frombuffer(text, np.uint8), *per_image, *per_box):
            np.save(file, column)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        file = io.BytesIO(content)
        text, sizes, borders, starts, parts, unlabelled = (np.load(file) for _ in range(6))
        boxes = Boxes.of(np.load(file), np.load(file), ignored=np.load(file), upright=np.load(file))
        names, coarse, images, label_files, rows = json.loads(text.tobytes())
        classes, findings = Classes(names, coarse), [Finding(*row) for row in rows]
        return cls(classes, images, label_files, sizes, borders, boxes, starts, findings, parts, unlabelled)
