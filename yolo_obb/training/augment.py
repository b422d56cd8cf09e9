"""Geometric augmentation, mosaic, mixup and copy-paste. Each patch is resampled only once, by one affine map."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.geometry.overlap import overlaps, trim_to_frame
from yolo_obb.geometry.tiles import visible_fractions

_MIN_LENGTH = 5  # pixels; shorter labels are ignored, as in the paper's code
_MIN_VISIBLE_FRACTION = 0.1  # of a label's area; with less inside the image, it is background
_PASTE_SPOTS, _PASTE_RANGE = 6, (0.1, 0.9)  # how many positions are tried, and where, as fractions of each side


class Patch(NamedTuple):
    """An image, or a crop of one, with its labels."""

    pixels: Array
    labels: Boxes
    focus: Array  # (2,) the point that goes to the middle of the sample

    def crop(self, height: int, width: int, min_visible: float, trims: bool = False) -> "Patch":
        """Return the crop that is centred on the focus. It is moved inside the image where it would stick out."""
        max_start = np.maximum(np.array(self.pixels.shape[1::-1]) - (width, height), 0)
        left, top = start = np.clip(self.focus - (width / 2, height / 2), 0, max_start).astype(int)
        pixels = self.pixels[top : top + height, left : left + width]
        labels = self.labels.replace(corners=self.labels.corners - start)
        return Patch(pixels, crop_labels(labels, len(pixels), pixels.shape[1], min_visible, trims), self.focus - start)


class Canvas(NamedTuple):
    """The empty image that a sample is drawn on. Its height and width are in pixels."""

    height: int
    width: int
    padding: int  # the grey level of empty areas
    zoom: float  # Multi-scale training scales the canvas and its content by this factor.
    trims: bool = False  # whether the model boxes only the part of an object that shows


class Sample(NamedTuple):
    """One training image, (height, width, 3) uint8 BGR, with its labels."""

    pixels: Array
    labels: Boxes


def crop_labels(labels: Boxes, height: int, width: int, min_visible: float, trims: bool = False) -> Boxes:
    """Return the labels that are visible in an image of this size. Those that are mostly outside, or tiny, become
    ignored.

    A label stays a rectangle. With `trims`, it is first shortened to its visible part, as labels at the edge of a real
    frame are.
    """
    if not len(labels):
        return labels
    visible = visible_fractions(labels.corners, (0, 0, width, height))
    # An ignored region can be far larger than the frame, so any part of it counts.
    is_visible = visible > np.where(labels.classes == REGION, 0, _MIN_VISIBLE_FRACTION)
    if trims:
        labels = labels.replace(corners=trim_to_frame(labels.corners, height, width))
    lengths = np.linalg.norm(np.diff(labels.corners[:, :3], axis=1), axis=2).max(1)
    is_centred = affine.within(labels.corners.mean(1), (width, height))
    is_usable = is_centred & (visible >= min_visible) & (lengths > _MIN_LENGTH)
    return labels.replace(ignored=labels.ignored | ~is_usable)[is_centred | is_visible]


def random_affine(zoom: float, settings: config.Augmentation, random: Generator) -> Array:
    """Return the matrix of a random flip, scaling and rotation about the origin."""
    flips = np.where(random.random(2) < (settings.fliplr, settings.flipud), -1, 1)
    degrees = random.uniform(-settings.degrees, settings.degrees) if random.random() < settings.rotate else 0
    factor = zoom * random.uniform(1 - settings.scale, 1 + settings.scale)
    return affine.turn(degrees) @ affine.stretch(*(flips * factor))


def compose(
    patches: list[Patch], canvas: Canvas, shift: float, settings: config.Augmentation, random: Generator
) -> Sample:
    """Draw one patch, or a mosaic of four, on the canvas, with a random affine transform.

    A single patch has its focus at the centre, moved by up to `shift` of each side.
    """
    height, width, padding, zoom, trims = canvas
    # The point where a mosaic's patches meet may lie anywhere in the sample.
    centre = (0.5 + random.uniform(-1, 1, 2) * (shift if len(patches) == 1 else 0.5)) * (width, height)
    placement = affine.shift(*centre) @ random_affine(zoom, settings, random)

    pixels, labels = np.full((height, width, 3), padding, np.uint8), []
    for position, patch in enumerate(patches):
        joint = np.array(patch.pixels.shape[1::-1]) * (position % 2, position // 2)
        matrix = placement @ affine.shift(*-(patch.focus if len(patches) == 1 else joint))
        affine.paint(matrix, patch.pixels, pixels)
        labels.append(patch.labels.replace(corners=affine.move_points(matrix, patch.labels.corners)))
    return Sample(pixels, crop_labels(Boxes.join(labels), height, width, settings.visible, trims))


def apply_mixup(first: Sample, second: Sample, settings: config.Augmentation, random: Generator) -> Sample:
    """Blend the pixels of two samples, and keep the labels of both."""
    ratio = random.beta(settings.mixup_beta, settings.mixup_beta)
    pixels = cv2.addWeighted(first.pixels, ratio, second.pixels, 1 - ratio, 0)
    weights = (ratio, 1 - ratio) if settings.mixup_weighted else (1, 1)
    parts = zip((first.labels, second.labels), weights, strict=True)
    return Sample(pixels, Boxes.join([labels.replace(scores=labels.scores * weight) for labels, weight in parts]))


def paste_object(
    sample: Sample, image: Array, label: Boxes, settings: config.Augmentation, random: Generator
) -> Sample:
    """Copy the object that `label` outlines from `image` to a free place in `sample`, whose pixels change in place."""
    outline = _paste(sample, image, label.corners[0], settings, random)
    if outline is None:
        return sample
    return Sample(sample.pixels, Boxes.join([sample.labels, label.replace(corners=outline)]))


def paste_background(
    sample: Sample, source: Sample, template: Boxes, settings: config.Augmentation, random: Generator
) -> None:
    """Paste background in an object's shape. Otherwise the network learns that any pasted edge is an object."""
    corners = template.corners - template.corners.mean(1) + random.random(2) * source.pixels.shape[1::-1]
    if not len(overlaps(corners, source.labels.corners).first):
        _paste(sample, source.pixels, corners[0], settings, random)


def _paste(
    sample: Sample, image: Array, corners: Array, settings: config.Augmentation, random: Generator
) -> Array | None:
    """Paste the area inside (4, 2) `corners`, and return its new (1, 4, 2) corners.

    Returns None if the area is partly outside `image`, or if no free place is found.
    """
    size = np.array(sample.pixels.shape[1::-1])
    matrix = random_affine(1.0, settings, random) @ affine.shift(*-corners.mean(0))
    outline = affine.move_points(matrix, corners)
    spots = random.uniform(*_PASTE_RANGE, (_PASTE_SPOTS, 2)) * size
    is_free = np.ones(_PASTE_SPOTS, bool)
    is_free[overlaps(outline + spots[:, None], sample.labels.corners).first] = False
    if not is_free.any() or corners.min() < 0 or (corners > image.shape[1::-1]).any():
        return None
    spot = spots[is_free.argmax()]
    low = np.maximum((outline + spot).min(0).astype(int) - 2, 0)
    right, bottom = np.minimum((outline + spot).max(0).astype(int) + 3, size)
    region = sample.pixels[low[1] : bottom, low[0] : right]
    patch, mask = region.copy(), np.zeros(region.shape[:2], np.float32)
    affine.paint(affine.shift(*(spot - low)) @ matrix, image, patch)
    cv2.fillConvexPoly(mask, ((outline + spot - low - 0.5) * 16).astype(np.int32), 1, shift=4)
    mask = cv2.blur(mask, (3, 3))
    region[:] = cv2.blendLinear(patch, region, mask, 1 - mask)
    return (outline + spot)[None]
