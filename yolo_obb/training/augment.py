"""Makes one training sample from pieces of images. Each piece is resampled once, by one affine map."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.geometry import affine
from yolo_obb.geometry.tiles import visible_shares
from yolo_obb.structures import Array, Boxes

_SHORTEST_LENGTH = 5  # pixels; shorter labels are ignored, as in the paper's code
_LEAST_VISIBLE = 0.4  # of a label's area, for it to be learnt from
_FAINTEST_TRACE = 0.1  # of a label's area; less is background


class Piece(NamedTuple):
    """An image, or a window on one, with its labels."""

    pixels: Array
    labels: Boxes
    focus: Array  # (2,) the point that goes to the middle of the sample

    def window(self, height: int, width: int) -> "Piece":
        """The part round the focus, moved inside the image where it would stick out."""
        room = np.maximum(np.array(self.pixels.shape[1::-1]) - (width, height), 0)
        left, top = start = np.clip(self.focus - (width / 2, height / 2), 0, room).astype(int)
        pixels = self.pixels[top : top + height, left : left + width]
        labels = self.labels.replace(corners=self.labels.corners - start)
        return Piece(pixels, cropped(labels, *pixels.shape[:2]), self.focus - start)


class Canvas(NamedTuple):
    height: int
    width: int
    padding: int  # its grey
    zoom: float  # multi-scale training changes its size and its content's together


class Sample(NamedTuple):
    pixels: Array
    labels: Boxes


def cropped(labels: Boxes, height: int, width: int) -> Boxes:
    """The labels that show in a frame. None is bent: one that is mostly outside, or tiny, is ignored."""
    lengths = np.linalg.norm(labels.corners[:, 1] - labels.corners[:, 0], axis=1)
    visible = visible_shares(labels.corners, (0, 0, width, height))
    centres = labels.corners.mean(1)
    is_centred = ((centres >= 0) & (centres < (width, height))).all(1)
    is_usable = is_centred & (visible >= _LEAST_VISIBLE) & (lengths > _SHORTEST_LENGTH)
    return labels.replace(ignored=labels.ignored | ~is_usable)[is_centred | (visible > _FAINTEST_TRACE)]


def compose(pieces: list[Piece], canvas: Canvas, shift: float, settings: config.Train, random: Generator) -> Sample:
    """One piece about its focus, or four that meet at a point (Mosaic); then turned, scaled, flipped and shifted."""
    height, width, padding, zoom = canvas
    flips = np.where(random.random(2) < (settings.fliplr, settings.flipud), -1, 1)
    degrees = random.uniform(-settings.degrees, settings.degrees) if random.random() < settings.rotate else 0
    # A mosaic's joint may lie anywhere in the sample.
    middle = (0.5 + random.uniform(-1, 1, 2) * (shift if len(pieces) == 1 else 0.5)) * (width, height)
    factor = zoom * random.uniform(1 - settings.scale, 1 + settings.scale)
    placement = affine.shift(*middle) @ affine.turn(degrees) @ affine.stretch(*(flips * factor))

    pixels, labels = np.full((height, width, 3), padding, np.uint8), []
    for position, piece in enumerate(pieces):
        joint = np.array(piece.pixels.shape[1::-1]) * (position % 2, position // 2)
        matrix = placement @ affine.shift(*-(piece.focus if len(pieces) == 1 else joint))
        affine.paint(matrix, piece.pixels, pixels)
        labels.append(piece.labels.replace(corners=affine.move_points(matrix, piece.labels.corners)))
    return Sample(pixels, cropped(Boxes.join(labels), height, width))


def mixed(first: Sample, second: Sample, settings: config.Train, random: Generator) -> Sample:
    """Mixup: both samples' pixels and objects."""
    share = random.beta(settings.mixup_beta, settings.mixup_beta)
    pixels = cv2.addWeighted(first.pixels, share, second.pixels, 1 - share, 0)
    weights = (share, 1 - share) if settings.mixup_weighted else (1, 1)
    parts = zip((first.labels, second.labels), weights, strict=True)
    return Sample(pixels, Boxes.join([labels.replace(scores=labels.scores * weight) for labels, weight in parts]))


def recoloured(pixels: Array, settings: config.Train, random: Generator) -> Array:
    """BGR pixels as RGB, with hue, saturation and brightness changed."""
    hue, saturation, value = random.uniform(-1, 1, 3) * (settings.hsv_h, settings.hsv_s, settings.hsv_v)
    if not (hue or saturation or value) or (settings.hsv < 1 and random.random() >= settings.hsv):
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    levels = np.arange(256)
    table = np.stack([(levels + round(hue * 180)) % 180, levels * (1 + saturation), levels * (1 + value)], 1)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV), table.round().clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
