"""Cuts a scene into overlapping tiles, and merges the detections of the tiles."""

import math
import re
from collections.abc import Sequence

import numpy as np

from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import areas, nms, overlaps
from yolo_obb.geometry.rectangles import to_corners, to_rectangles, upright_hulls
from yolo_obb.utils.errors import InputError

USUAL_OVERLAP = 200  # pixels
_SAME_OBJECT_FRACTION = 0.5  # of the area that both tiles can see
_COVERED_FRACTION = 0.4  # of a fragment's box; a cut corner is a triangle, which fills only half of its box
_MIN_SCORE_RATIO = 0.25  # a box replaces or joins a fragment only if it has this fraction of the fragment's score
_TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d+)?)__(\d+)___(\d+)")


def overlap_for(tile: int, given: int | None) -> int:
    """Return the tiles' overlap in pixels: the `given` one, checked, or else a default that suits the tile."""
    if given is not None and given > 0.75 * tile:
        raise InputError(f"tile_overlap={given}: must be at most three quarters of the tile, which is {tile}")
    return min(USUAL_OVERLAP, tile // 5) if given is None else given


def tile_windows(height: int, width: int, side: int, overlap: int, even: bool = False) -> Array:
    """Return (tiles, 4) left, top, right, bottom. The last tile of a row ends at the scene's edge, as in DOTA's devkit.

    With `even`, `side` is only a limit, and the tiles shrink until they overlap no more than they must.
    """

    def spans(length: int) -> list[tuple[int, int]]:
        count = max(math.ceil((length - overlap) / (side - overlap)), 1)
        size = min(math.ceil((length + (count - 1) * overlap) / count) if even else side, length)
        starts = [min(number * (size - overlap), length - size) for number in range(count)]
        return [(start, start + size) for start in starts]

    return np.array([(left, top, right, bottom) for top, bottom in spans(height) for left, right in spans(width)])


def tile_name(scene: str, left: int, top: int) -> str:
    """Name a tile as DOTA's devkit does. The 1 is its scale."""
    return f"{scene}__1__{left}___{top}"


def tile_origin(name: str) -> tuple[str, float, int, int] | None:
    """Parse a tile's name into its scene, scale, left and top. Return None for any other name."""
    match = _TILE_NAME.fullmatch(name)
    return (match[1], float(match[2]), int(match[3]), int(match[4])) if match and float(match[2]) else None


def visible_fractions(corners: Array, window: Sequence[float] | Array) -> Array:
    """Return the fraction of each box's area that lies in a left, top, right, bottom window."""
    inside, fractions = overlaps(corners, _window_corners(np.array([window], float))), np.zeros(len(corners))
    fractions[inside.first] = inside.shared / areas(corners[inside.first])
    return fractions


def merge_tiles(detections: Sequence[Boxes], windows: Array, threshold: float, across_classes: bool = False) -> Boxes:
    """Merge the tiles' detections into one box for each object. They come after NMS, and in the scene's pixels.

    A box that reaches a seam between tiles may be a fragment of an object. There are three steps:

    1. Drop a fragment if another tile has the whole box, even with a lower score.
    2. Join the fragments of an object that no tile holds whole.
    3. Run NMS, for the objects that several tiles hold whole.
    """
    boxes, tiles = Boxes.join(detections), np.repeat(np.arange(len(detections)), [len(part) for part in detections])
    if len(detections) == 1 or not len(boxes):
        return boxes
    is_cut = _reaches_seam(boxes.corners, windows, tiles)
    fragments = np.flatnonzero(is_cut)
    pairs = overlaps(boxes.corners[fragments], boxes.corners)
    cut, other = fragments[pairs.first], pairs.second
    cut_area, other_area = _visible_areas(boxes.corners, windows, tiles, cut, other)
    is_candidate = (tiles[cut] != tiles[other]) & (boxes.scores[other] >= _MIN_SCORE_RATIO * boxes.scores[cut])
    is_same_class = across_classes | (boxes.classes[cut] == boxes.classes[other])
    agreement = pairs.shared / np.maximum(np.maximum(cut_area, other_area), 1e-9)
    is_covered = is_same_class & (pairs.shared > _COVERED_FRACTION * areas(boxes.corners[cut]))

    keep = np.ones(len(boxes), bool)
    keep[cut[is_candidate & ~is_cut[other] & (is_covered | (agreement > _SAME_OBJECT_FRACTION))]] = False
    joins = is_candidate & is_same_class & is_cut[other] & keep[cut] & keep[other] & (agreement > _SAME_OBJECT_FRACTION)
    joins &= boxes.scores[other] <= boxes.scores[cut]
    order = np.argsort(-agreement[joins], kind="stable")
    corners, scores = boxes.corners.copy(), boxes.scores.copy()
    for first, *rest in _group_fragments(cut[joins][order], other[joins][order], tiles):
        corners[first] = to_corners(to_rectangles(corners[[first, *rest]].reshape(1, -1, 2)))[0]
        scores[first], keep[rest] = scores[[first, *rest]].max(), False
    return nms(boxes.replace(corners=corners, scores=scores)[keep], threshold, across_classes)


def _window_corners(windows: Array) -> Array:
    return windows[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2).astype(float)


def _reaches_seam(corners: Array, windows: Array, tiles: Array) -> Array:
    """Return a mask of the boxes that reach an edge of their tile. The scene's own edges do not count.

    A network ends a fragment near the seam and not exactly on it, so there is a margin of a quarter of the box's width.
    """
    is_seam = windows != np.concatenate([windows[:, :2].min(0), windows[:, 2:].max(0)])
    clearance = (upright_hulls(corners) - windows[tiles]) * (1, 1, -1, -1)
    margin = 1 + to_rectangles(corners)[:, 3:4] / 4
    return (is_seam[tiles] & (clearance < margin)).any(1)


def _visible_areas(corners: Array, windows: Array, tiles: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """For pairs of boxes, return the area of each box that lies in the tile of the other."""
    inside = overlaps(corners, _window_corners(windows))
    known = dict(zip((inside.first * len(windows) + inside.second).tolist(), inside.shared.tolist(), strict=True))

    def look_up(boxes: Array, partners: Array) -> Array:
        return np.array([known.get(key, 0.0) for key in (boxes * len(windows) + tiles[partners]).tolist()])

    return look_up(first, second), look_up(second, first)


def _group_fragments(first: Array, second: Array, tiles: Array) -> list[list[int]]:
    """Link pairs of fragments into groups, in order. Two boxes of one tile are two objects, and are never linked."""
    group_of: dict[int, list[int]] = {}
    for a, b in zip(first.tolist(), second.tolist(), strict=True):
        group_a, group_b = group_of.setdefault(a, [a]), group_of.setdefault(b, [b])
        if set(tiles[group_a]).isdisjoint(tiles[group_b]):
            group_a += group_b
            group_of.update(dict.fromkeys(group_b, group_a))
    return [group for box, group in group_of.items() if box == group[0] and len(group) > 1]
