"""From a frame to what the network sees."""

from typing import NamedTuple

import cv2
import numpy as np

from yolo_obb.config import ImageSize
from yolo_obb.media.images import resized
from yolo_obb.structures import Array


class View(NamedTuple):
    pixels: Array  # (height, width, 3) uint8 RGB, padded below and to the right
    to_frame: Array  # (2,) frame pixels for one of the view's, in x and y


def scaled_size(height: int, width: int, imgsz: ImageSize, zoom: float) -> tuple[int, int]:
    """The size at which an image reaches the network, before padding."""
    if imgsz == "native":
        factor = zoom
    elif isinstance(imgsz, int):
        factor = imgsz / max(height, width)
    else:
        factor = min(imgsz[0] / height, imgsz[1] / width)
    return max(round(height * factor), 1), max(round(width * factor), 1)


def padded_size(height: int, width: int, imgsz: ImageSize, stride: int) -> tuple[int, int]:
    """The input that holds a scaled image: the one that `imgsz` spells out, or else the smallest."""
    height, width = imgsz if isinstance(imgsz, tuple) else (height, width)
    return -(-height // stride) * stride, -(-width // stride) * stride


def view_of(image: Array, imgsz: ImageSize, zoom: float, stride: int, padding: int) -> View:
    height, width = scaled_size(image.shape[0], image.shape[1], imgsz, zoom)
    pixels = cv2.cvtColor(resized(image, height, width), cv2.COLOR_BGR2RGB)
    rows, columns = padded_size(height, width, imgsz, stride)
    if (rows, columns) != (height, width):
        pixels = cv2.copyMakeBorder(
            pixels, 0, rows - height, 0, columns - width, cv2.BORDER_CONSTANT, value=[padding] * 3
        )
    return View(pixels, np.array([image.shape[1] / width, image.shape[0] / height]))
