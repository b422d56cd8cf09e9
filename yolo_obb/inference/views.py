"""From a frame to what the network sees: one view of all of it, or a view of each tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from yolo_obb.config import ImageSize
from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.tiles import USUAL_OVERLAP, overlap_for, tile_windows
from yolo_obb.media.frames import Frame

_LARGEST_NATIVE_VIEW = 2048


class View(NamedTuple):
    pixels: Array  # (height, width, 3) uint8 RGB, padded below and to the right
    window: Array  # left, top, right, bottom in the frame
    scale: Array  # (2,) frame pixels for one of the view's, in x and y
    is_last: bool  # of its frame


@dataclass(frozen=True)
class Scaling:
    """How large things reach the network. With `tile`, in source pixels, `imgsz` is the size that a tile is given."""

    imgsz: ImageSize
    zoom: float = 1.0
    tile: int | None = None  # None tiles only what is too large at native size; 0 never tiles
    tile_overlap: int | None = None

    def factor(self, height: int, width: int) -> float:
        height, width = (self.tile, self.tile) if self.tile else (height, width)
        if self.imgsz == "native":
            return self.zoom
        if isinstance(self.imgsz, int):
            return self.imgsz / max(height, width)
        return min(self.imgsz[0] / height, self.imgsz[1] / width)

    def scaled(self, height: int, width: int) -> tuple[int, int]:
        """The size at which an image or tile reaches the network, before padding."""
        factor = self.factor(height, width)
        return max(round(height * factor), 1), max(round(width * factor), 1)

    def padded(self, height: int, width: int, stride: int) -> tuple[int, int]:
        """The input that holds a scaled image: the one that `imgsz` spells out, or else the smallest."""
        height, width = self.imgsz if isinstance(self.imgsz, tuple) else (height, width)
        return -(-height // stride) * stride, -(-width // stride) * stride

    def windows(self, height: int, width: int) -> Array:
        if self.tile:
            return tile_windows(height, width, self.tile, overlap_for(self.tile, self.tile_overlap))
        if self.tile is None and self.imgsz == "native":
            side = math.floor(_LARGEST_NATIVE_VIEW / self.zoom)
            overlap = round(USUAL_OVERLAP / self.zoom) if self.tile_overlap is None else self.tile_overlap
            return tile_windows(height, width, side, overlap_for(side, overlap), even=True)
        return np.array([[0, 0, width, height]])

    def views(self, frame: Frame, stride: int, padding: int) -> Iterator[View]:
        windows = self.windows(*frame.shape)
        for number, window in enumerate(windows, 1):
            left, top, right, bottom = window.tolist()
            height, width = self.scaled(bottom - top, right - left)
            if (pixels := frame.window((left, top, right, bottom), height, width)) is None:
                if number < len(windows):
                    continue
                pixels = np.zeros((height, width, 3), np.uint8)  # something must end the frame
            padded = np.empty((*self.padded(height, width, stride), 3), np.uint8)
            padded[height:] = padded[:, width:] = padding
            cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, padded[:height, :width])
            yield View(
                padded, window, np.array([(right - left) / width, (bottom - top) / height]), number == len(windows)
            )
