"""One split of a dataset, read: its images, their sizes and their labels, as columns."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from yolo_obb.datasets.findings import Finding
from yolo_obb.media.images import read_image
from yolo_obb.structures import Array, Boxes


@dataclass(frozen=True)
class Split:
    names: list[str]
    images: list[str]
    sizes: Array  # (images, 2) height and width
    boxes: Boxes  # of all images, in order
    starts: Array  # (images + 1,) where each image's boxes begin
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.images)

    def labels(self, index: int) -> Boxes:
        return self.boxes[self.starts[index] : self.starts[index + 1]]

    def image(self, index: int) -> Array:
        return read_image(self.images[index])

    @property
    def owners(self) -> Array:
        """The image of each box."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def unreadable(self) -> list[str]:
        return [str(finding) for finding in self.findings if finding.kind == "unreadable"]

    def fingerprints(self) -> list[str]:
        """A short digest of each image file, which a copy or a new name does not change."""
        with ThreadPoolExecutor() as pool:
            return list(pool.map(_fingerprint, self.images))


def _fingerprint(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()[:12]
