"""Any still image as (height, width, 3) uint8 BGR, upright, the same way in training and in use."""

import os
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps

from yolo_obb.geometry.boxes import Array
from yolo_obb.utils import limits
from yolo_obb.utils.errors import InputError

_GREY_TOLERANCE = 4  # levels of difference between the channels
IMAGE_SUFFIXES = frozenset({".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_UNREADABLE = "is not a readable image: it is damaged, cut off, or in another format"
_TOO_LARGE = f"is over the limit of {limits.IMAGE_PIXELS:,} pixels, or a million a side"
_ORIENTATION_TAG, _SIDEWAYS = 0x0112, (5, 6, 7, 8)  # EXIF's tag, and its values that swap height and width


def read_image(path: str | Path) -> Array:
    """Read an image file. Its EXIF orientation is applied, and an image of more than 8 bits is stretched to 8."""
    try:
        encoded = np.fromfile(path, np.uint8)
        image = cv2.imdecode(encoded, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except cv2.error as error:
        raise InputError(f"{path}: {_TOO_LARGE if 'CV_IO_MAX_IMAGE' in str(error) else _UNREADABLE}") from error
    if image is None:
        raise InputError(f"{path}: {_UNREADABLE}")
    return _to_uint8(image)


def image_size(path: str) -> tuple[int, int]:
    """Return the height and width that `read_image` would give. A complete JPEG or PNG file is not decoded."""
    try:
        with open(path, "rb") as file, PIL.Image.open(file, formats=("JPEG", "PNG")) as image:
            width, height = image.size
            if "exif" in image.info and image.getexif().get(_ORIENTATION_TAG) in _SIDEWAYS:
                width, height = height, width
            file.seek(-8, os.SEEK_END)
            if file.read().endswith((b"\xff\xd9", b"IEND\xaeB`\x82")):  # the end markers: it is not cut off
                return height, width
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError):
        pass  # `read_image` gives the size or the error
    height, width = read_image(path).shape[:2]
    return height, width


def from_memory(image: Array | PIL.Image.Image) -> Array:
    """Convert a PIL image, or an array that is grey, BGR or BGRA, to uint8 BGR."""
    if isinstance(image, PIL.Image.Image):
        upright = PIL.ImageOps.exif_transpose(image)
        is_deep = upright.mode.startswith(("I", "F"))
        image = np.asarray(upright) if is_deep else np.asarray(upright.convert("RGB"))[..., ::-1]
    pixels = image[..., None] if image.ndim == 2 else image
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size or pixels.dtype.kind not in "uif":
        actual = f"{image.dtype} {image.shape}"
        raise InputError(f"source: expected (height, width) or (height, width, 3) pixels, not {actual}")
    pixels = pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[..., :3]
    return _to_uint8(np.ascontiguousarray(pixels))


def _to_uint8(image: Array) -> Array:
    """Stretch an image of more than 8 bits over 0 to 255. Thermal cameras use only a small part of their 16 bits."""
    return image if image.dtype == np.uint8 else stretch_to_uint8(image, *value_range(image))


def value_range(image: Array, has_data: Array | None = None) -> tuple[float, float]:
    """Return the lowest and highest values of an image, without outliers. `has_data` is a (height, width) mask."""
    values = image.astype(np.float32)
    usable = np.isfinite(values) if has_data is None else np.isfinite(values) & has_data[..., None]
    values[~usable] = values[usable].min() if usable.any() else 0
    # A median removes dead and hot pixels from the range, but unlike a percentile keeps one small warm vehicle in it.
    smooth = cv2.medianBlur(values, 3)
    low, high = (smooth.min(), smooth.max()) if smooth.max() > smooth.min() else (values.min(), values.max())
    # Leave out a border of zeros, as round a registered frame, if it lies far below the picture's range.
    if low == 0 and (positive := smooth[smooth > 0]).size and 0 < high - positive.min() < positive.min():
        low = positive.min()
    return float(low), float(high)


def stretch_to_uint8(image: Array, low: float, high: float) -> Array:
    """Map the values from `low` to `high` linearly to 0 to 255. Values that are not finite become 0."""
    values = np.nan_to_num(image.astype(np.float32), copy=False, nan=low, posinf=low, neginf=low).clip(low, high)
    return ((values - low) * (255 / (high - low) if high > low else 0)).round().astype(np.uint8)


def resized(image: Array, height: int, width: int) -> Array:
    """Resize an image. A large reduction halves it first, which avoids aliasing and is faster than INTER_AREA."""
    while image.shape[0] > 2 * height and image.shape[1] > 2 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[:2] == (height, width) else cv2.resize(image, (width, height))


def write_image(path: Path, image: Array) -> None:
    is_encoded, encoded = cv2.imencode(path.suffix, image)
    if not is_encoded:
        raise InputError(f"{path}: an image of {image.shape[1]}x{image.shape[0]} cannot be written in this format")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded)


def is_grey(pixels: Array) -> bool:
    """Return whether an image has no colour, judging by a grid of about 8 by 8 pixels."""
    return bool(np.ptp(pixels[:: len(pixels) // 8 + 1, :: pixels.shape[1] // 8 + 1], axis=2).max() < _GREY_TOLERANCE)
