"""Makes one training sample from pieces of images. Each piece is resampled once, by one affine map."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import REGION, Array, Boxes
from yolo_obb.geometry.overlap import trim_to_frame
from yolo_obb.geometry.tiles import visible_fractions

_SHORTEST_LENGTH = 5  # pixels; shorter labels are ignored, as in the paper's code
_FAINTEST_TRACE = 0.1  # of a label's area; less is background


class Patch(NamedTuple):
    """An image, or a window on one, with its labels."""

    pixels: Array
    labels: Boxes
    focus: Array  # (2,) the point that goes to the middle of the sample

    def window(self, height: int, width: int, least_visible: float, trims: bool = False) -> "Patch":
        """The part round the focus, moved inside the image where it would stick out."""
        room = np.maximum(np.array(self.pixels.shape[1::-1]) - (width, height), 0)
        left, top = start = np.clip(self.focus - (width / 2, height / 2), 0, room).astype(int)
        pixels = self.pixels[top : top + height, left : left + width]
        labels = self.labels.replace(corners=self.labels.corners - start)
        return Patch(pixels, cropped(labels, len(pixels), pixels.shape[1], least_visible, trims), self.focus - start)


class Canvas(NamedTuple):
    height: int
    width: int
    padding: int  # its grey
    zoom: float  # multi-scale training changes its size and its content's together
    trims: bool = False  # whether the model boxes only the part of an object that shows


class Sample(NamedTuple):
    pixels: Array
    labels: Boxes


def cropped(labels: Boxes, height: int, width: int, least_visible: float, trims: bool = False) -> Boxes:
    """The labels that show in a frame. None is bent: one that is mostly outside, or tiny, is ignored.

    With `trims`, each is first shortened to the part that shows, as labels at the edge of a real frame are.
    """
    if not len(labels):
        return labels
    visible = visible_fractions(labels.corners, (0, 0, width, height))
    # An ignored region can be far larger than the frame, so any part of it counts.
    shows = visible > np.where(labels.classes == REGION, 0, _FAINTEST_TRACE)
    if trims:
        labels = labels.replace(corners=trim_to_frame(labels.corners, height, width))
    lengths = np.linalg.norm(np.diff(labels.corners[:, :3], axis=1), axis=2).max(1)
    is_centred = affine.within(labels.corners.mean(1), (width, height))
    is_usable = is_centred & (visible >= least_visible) & (lengths > _SHORTEST_LENGTH)
    return labels.replace(ignored=labels.ignored | ~is_usable)[is_centred | shows]


def random_pose(zoom: float, settings: config.Augmentation, random: Generator) -> Array:
    """A flip, a change of size and a turn, about the origin."""
    flips = np.where(random.random(2) < (settings.fliplr, settings.flipud), -1, 1)
    degrees = random.uniform(-settings.degrees, settings.degrees) if random.random() < settings.rotate else 0
    factor = zoom * random.uniform(1 - settings.scale, 1 + settings.scale)
    return affine.turn(degrees) @ affine.stretch(*(flips * factor))


def compose(
    pieces: list[Patch], canvas: Canvas, shift: float, settings: config.Augmentation, random: Generator
) -> Sample:
    """One piece about its focus, or four that meet at a point (Mosaic); then turned, scaled, flipped and shifted."""
    height, width, padding, zoom, trims = canvas
    # A mosaic's joint may lie anywhere in the sample.
    middle = (0.5 + random.uniform(-1, 1, 2) * (shift if len(pieces) == 1 else 0.5)) * (width, height)
    placement = affine.shift(*middle) @ random_pose(zoom, settings, random)

    pixels, labels = np.full((height, width, 3), padding, np.uint8), []
    for position, piece in enumerate(pieces):
        joint = np.array(piece.pixels.shape[1::-1]) * (position % 2, position // 2)
        matrix = placement @ affine.shift(*-(piece.focus if len(pieces) == 1 else joint))
        affine.paint(matrix, piece.pixels, pixels)
        labels.append(piece.labels.replace(corners=affine.move_points(matrix, piece.labels.corners)))
    return Sample(pixels, cropped(Boxes.join(labels), height, width, settings.visible, trims))


def mixed(first: Sample, second: Sample, settings: config.Augmentation, random: Generator) -> Sample:
    """Mixup: both samples' pixels and objects."""
    share = random.beta(settings.mixup_beta, settings.mixup_beta)
    pixels = cv2.addWeighted(first.pixels, share, second.pixels, 1 - share, 0)
    weights = (share, 1 - share) if settings.mixup_weighted else (1, 1)
    parts = zip((first.labels, second.labels), weights, strict=True)
    return Sample(pixels, Boxes.join([labels.replace(scores=labels.scores * weight) for labels, weight in parts]))
