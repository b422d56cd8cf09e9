"""One split of a dataset, read: its images, their sizes and their labels, as columns."""

import io
import json
from dataclasses import dataclass
from typing import Self

import numpy as np

from yolo_obb.datasets.findings import Finding, report
from yolo_obb.errors import InputError
from yolo_obb.media.images import read_image
from yolo_obb.structures import Array, Boxes


@dataclass(frozen=True)
class Split:
    names: list[str]
    images: list[str]
    label_files: list[str]  # one an image; "" where there is none
    sizes: Array  # (images, 2) height and width, without any border
    borders: Array  # (images,) pixels that are cut from each side
    boxes: Boxes  # of all images, in order
    starts: Array  # (images + 1,) where each image's boxes begin
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.images)

    def labels(self, index: int) -> Boxes:
        return self.boxes[self.starts[index] : self.starts[index + 1]]

    def image(self, index: int) -> Array:
        border, (height, width) = self.borders[index], self.sizes[index]
        return read_image(self.images[index])[border : border + height, border : border + width]

    def image_if_readable(self, index: int) -> Array | None:
        """Damage in the middle of a file shows only when it is decoded. It then costs that image alone."""
        try:
            return self.image(index)
        except InputError as error:
            path = self.images[index]
            self.note([Finding("unreadable", str(error).removeprefix(f"{path}: "), path)])
            return None

    def note(self, findings: list[Finding]) -> None:
        for finding in findings:
            if finding not in self.findings:
                self.findings.append(finding)
                report([finding])

    @property
    def owners(self) -> Array:
        """The image of each box."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def unreadable(self) -> list[str]:
        return [str(finding) for finding in self.findings if finding.kind == "unreadable"]

    def counts(self) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.boxes.classes, minlength=len(self.names)).tolist(), strict=True))

    def to_bytes(self) -> bytes:
        file, boxes = io.BytesIO(), self.boxes
        text = np.frombuffer(json.dumps([self.names, self.images, self.label_files, self.findings]).encode(), np.uint8)
        for column in (text, self.sizes, self.borders, self.starts, boxes.corners, boxes.classes, boxes.ignored):
            np.save(file, column)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        file = io.BytesIO(content)
        text, sizes, borders, starts, corners, classes, ignored = (np.load(file) for _ in range(7))
        names, images, label_files, findings = json.loads(text.tobytes())
        boxes = Boxes.of(corners, classes, ignored=ignored)
        return cls(
            names, images, label_files, sizes, borders, boxes, starts, [Finding(*finding) for finding in findings]
        )
