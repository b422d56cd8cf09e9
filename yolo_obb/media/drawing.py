"""Boxes on images, crops of boxes, and sheets of images."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.charts import font_for, foreign_letters
from yolo_obb.media.images import resized

Colour = tuple[int, int, int]  # BGR

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_SUBPIXEL_BITS = 3
_IGNORED_COLOUR = (160, 160, 160)
_MAX_CAPTIONS = 40  # in one image of a sheet; more would hide the objects


@cache
def class_colour(index: int) -> Colour:
    """Return a class's bright BGR colour. Golden-ratio steps of hue keep neighbouring classes apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + index * 0.618) % 1, 0.7, 1)
    return round(blue * 255), round(green * 255), round(red * 255)


def draw_boxes(
    image: Array, boxes: Boxes, names: Sequence[str] | None, scores: bool = True, line_width: int | None = None
) -> Array:
    """Return a copy of `image` with outlines, and with captions if there are `names`. Ignored labels are grey."""
    canvas = image.copy()
    line_width = line_width or usual_line_width(image)
    for index in np.unique(boxes.classes).tolist():
        outlines = boxes.corners[(boxes.classes == index) & ~boxes.ignored]
        draw_lines(canvas, outlines, class_colour(index), line_width, True)
    draw_lines(canvas, boxes.corners[boxes.ignored], _IGNORED_COLOUR, line_width, True)
    if names is not None:
        shown = boxes[~boxes.ignored][::-1]  # the best is drawn last, on top
        anchors = shown.corners.min(1).tolist()
        for anchor, index, score in zip(anchors, shown.classes.tolist(), shown.scores.tolist(), strict=True):
            text = f"{names[index]} {score:.2f}" if scores else names[index]
            draw_caption(canvas, text, anchor, class_colour(index), line_width)
    return canvas


def usual_line_width(image: Array) -> int:
    """Return the default line width: one pixel for every 1,000 of the image's long side."""
    return max(round(max(image.shape[:2]) / 1000), 1)


def draw_lines(
    canvas: Array, lines: Array | list[Array], colour: Colour, line_width: int, closed: bool = False
) -> None:
    """Draw (lines, points, 2) polylines on `canvas`, with sub-pixel accuracy."""
    points = ((np.asarray(lines) - 0.5) * 2**_SUBPIXEL_BITS).round().clip(-(2**24), 2**24).astype(np.int32)
    cv2.polylines(canvas, points, closed, colour, line_width, cv2.LINE_AA, _SUBPIXEL_BITS)


def draw_caption(canvas: Array, text: str, anchor: Sequence[float], colour: Colour, line_width: int) -> None:
    """Draw `text` with its lower left corner at `anchor`, or as near to it as fits."""
    height, width = canvas.shape[:2]
    caption = _caption(text, colour, line_width)[:height, :width]
    left = min(max(int(anchor[0]), 0), width - caption.shape[1])
    top = min(max(int(anchor[1]) - caption.shape[0], 0), height - caption.shape[0])
    canvas[top : top + caption.shape[0], left : left + caption.shape[1]] = caption


@lru_cache(2048)
def _caption(text: str, colour: Colour, line_width: int) -> Array:
    """Render a caption as a BGR patch. It is cached, since text is slow to draw and most captions recur."""
    scale = 0.2 + 0.15 * line_width
    if letters := foreign_letters(text):  # OpenCV's font has few scripts
        text, font = " ".join(text.split()), PIL.ImageFont.truetype(font_for(letters), round(30 * scale))
        image = PIL.Image.new("RGB", (math.ceil(font.getlength(text)) + 2, sum(font.getmetrics())), colour)
        PIL.ImageDraw.Draw(image).text((1, 0), text, (0, 0, 0), font)
        return np.asarray(image)
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    patch = np.full((height + descent + 1, width + 2, 3), colour, np.uint8)
    cv2.putText(patch, text, (1, height), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return patch


def cut_out(image: Array, corners: Array) -> Array:
    """Crop one (4, 2) box, rotated so that its long edge is horizontal. What lies outside the image is black."""
    x, y, length, width, degrees = to_rectangles(corners[None])[0]
    crop = np.zeros((max(round(width), 1), max(round(length), 1), 3), np.uint8)
    affine.paint(affine.shift(length / 2, width / 2) @ affine.turn(-degrees) @ affine.shift(-x, -y), image, crop)
    return crop


def sheet(panels: Sequence[tuple[Array, Boxes]], names: Sequence[str], scores: bool = False, side: int = 1920) -> Array:
    """Draw images with their boxes, in a grid that is at most `side` pixels wide."""
    columns = math.ceil(math.sqrt(len(panels)))
    cell = min(side // columns, 2 * max(max(image.shape[:2]) for image, _ in panels))
    drawn = []
    for image, boxes in panels:
        factor = (cell - 4) / max(image.shape[:2])
        small = resized(image, max(round(image.shape[0] * factor), 1), max(round(image.shape[1] * factor), 1))
        captions = names if len(boxes) <= _MAX_CAPTIONS else None
        drawn.append(draw_boxes(small, boxes.replace(corners=boxes.corners * factor), captions, scores))
    row_height = max(image.shape[0] for image in drawn) + 4
    grid = np.full((row_height * math.ceil(len(drawn) / columns), cell * columns, 3), 255, np.uint8)
    for position, image in enumerate(drawn):
        top, left = position // columns * row_height + 2, position % columns * cell + 2
        grid[top : top + image.shape[0], left : left + image.shape[1]] = image
    return grid


def feature_sheet(image: Array, feature_map: Array, side: int = 640) -> Array:
    """Draw a (channels, rows, columns) feature map: a heat map over the image, beside the 16 most varied channels."""
    # A trained network has a few cells far above the rest, which would leave all others one colour.
    feature_map = feature_map.clip(*np.percentile(feature_map, (1, 99), axis=(1, 2), keepdims=True))
    factor = side / max(image.shape[:2])
    height, width = (max(round(length * factor / 4), 1) for length in image.shape[:2])

    def colourise(values: Array, scale: int, interpolation: int) -> Array:
        levels = cv2.normalize(np.ascontiguousarray(values), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        enlarged = cv2.resize(levels, (width * scale, height * scale), interpolation=interpolation)
        return cv2.applyColorMap(enlarged, cv2.COLORMAP_VIRIDIS)

    heat = colourise(np.abs(feature_map).mean(0), 4, cv2.INTER_LINEAR)
    overlay = cv2.addWeighted(resized(image, 4 * height, 4 * width), 0.4, heat, 0.6, 0)
    tiles = np.zeros((16, height, width, 3), np.uint8)
    for position, channel in enumerate(np.argsort(-feature_map.std((1, 2)))[:16]):
        tiles[position, 1:, 1:] = colourise(feature_map[channel], 1, cv2.INTER_NEAREST)[1:, 1:]
    return np.hstack([overlay, tiles.reshape(4, 4, height, width, 3).swapaxes(1, 2).reshape(4 * height, 4 * width, 3)])
