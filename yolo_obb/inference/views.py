"""Turns a frame into the network's inputs: one view of the whole frame, or a view of each tile."""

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

_MAX_NATIVE_SIDE = 2048  # pixels a side, after the zoom; a larger frame is tiled


class View(NamedTuple):
    """One letterboxed input of the network, and its place in the frame."""

    pixels: Array  # (height, width, 3) uint8 RGB, padded below and to the right
    window: Array  # left, top, right, bottom in the frame
    scale: Array  # (2,) frame pixels per view pixel, in x and y
    is_last: bool  # whether it is the last view of its frame


@dataclass(frozen=True)
class Scaling:
    """The rules for tiling and resizing a frame. `tile` is in source pixels, and each tile is resized to `imgsz`."""

    imgsz: ImageSize
    zoom: float = 1.0
    tile: int | None = None  # None tiles only what is too large at native size; 0 never tiles
    tile_overlap: int | None = None

    def factor(self, height: int, width: int) -> float:
        """Return the factor by which an image of this size is resized."""
        height, width = (self.tile, self.tile) if self.tile else (height, width)
        if self.imgsz == "native":
            return self.zoom
        if isinstance(self.imgsz, int):
            return self.imgsz / max(height, width)
        return min(self.imgsz[0] / height, self.imgsz[1] / width)

    def scaled(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width of an image or tile after resizing, and before padding."""
        factor = self.factor(height, width)
        return max(round(height * factor), 1), max(round(width * factor), 1)

    def padded(self, height: int, width: int, stride: int) -> tuple[int, int]:
        """Return the input size for a resized image, in multiples of `stride`. An `imgsz` with two sides fixes it."""
        height, width = self.imgsz if isinstance(self.imgsz, tuple) else (height, width)
        return -(-height // stride) * stride, -(-width // stride) * stride

    def windows(self, height: int, width: int) -> Array:
        """Return the (N, 4) left, top, right and bottom of each tile. An untiled frame has one window."""
        if self.tile:
            return tile_windows(height, width, self.tile, overlap_for(self.tile, self.tile_overlap))
        if self.tile is None and self.imgsz == "native":
            side = math.floor(_MAX_NATIVE_SIDE / self.zoom)
            overlap = round(USUAL_OVERLAP / self.zoom) if self.tile_overlap is None else self.tile_overlap
            return tile_windows(height, width, side, overlap_for(side, overlap), even=True)
        return np.array([[0, 0, width, height]])

    def views(self, frame: Frame, stride: int, padding: int) -> Iterator[View]:
        """Yield a view of each window that holds data. `padding` is the grey level of the letterbox."""
        windows = self.windows(*frame.shape)
        for number, window in enumerate(windows, 1):
            left, top, right, bottom = window.tolist()
            height, width = self.scaled(bottom - top, right - left)
            if (pixels := frame.window((left, top, right, bottom), height, width)) is None:
                if number < len(windows):
                    continue
                pixels = np.zeros((height, width, 3), np.uint8)  # the pipeline waits for a frame's last view
            padded = np.empty((*self.padded(height, width, stride), 3), np.uint8)
            padded[height:] = padded[:, width:] = padding
            cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, padded[:height, :width])
            scale = np.array([(right - left) / width, (bottom - top) / height])
            yield View(padded, window, scale, is_last=number == len(windows))
