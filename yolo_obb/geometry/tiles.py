"""Cutting a scene into overlapping tiles, and joining the boxes that were found in them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import areas, nms, overlaps
from yolo_obb.geometry.rectangles import to_corners, to_rectangles, upright_hulls
from yolo_obb.utils.errors import InputError

USUAL_OVERLAP = 200
_SAME_OBJECT = 0.5  # of the area that both tiles can see
_COVERED = 0.4  # of a fragment's box; a cut corner is a triangle, which fills only half of its box
_LEAST_TRUST = 0.25  # a box speaks for another only with at least this share of its score
_TILE_NAME = re.compile(r"(.+)__(\d+(?:\.\d+)?)__(\d+)___(\d+)")


def overlap_for(tile: int, given: int | None) -> int:
    if given is not None and given > 0.75 * tile:
        raise InputError(f"tile_overlap={given}: must be at most three quarters of the tile, which is {tile}")
    return min(USUAL_OVERLAP, tile // 5) if given is None else given


def tile_windows(height: int, width: int, side: int, overlap: int, even: bool = False) -> Array:
    """(T, 4) left, top, right, bottom. The last tile of a row ends at the scene's edge, as in DOTA's own kit.

    With `even`, `side` is only a limit, and the tiles shrink until they overlap no more than they must.
    """

    def spans(length: int) -> list[tuple[int, int]]:
        count = max(math.ceil((length - overlap) / (side - overlap)), 1)
        size = min(math.ceil((length + (count - 1) * overlap) / count) if even else side, length)
        starts = [min(number * (size - overlap), length - size) for number in range(count)]
        return [(start, start + size) for start in starts]

    return np.array([(left, top, right, bottom) for top, bottom in spans(height) for left, right in spans(width)])


def tile_name(scene: str, left: int, top: int) -> str:
    """As DOTA's own kit names a tile; the 1 is its scale."""
    return f"{scene}__1__{left}___{top}"


def tile_origin(name: str) -> tuple[str, float, int, int] | None:
    """The scene, scale, left and top in a tile's name."""
    match = _TILE_NAME.fullmatch(name)
    return (match[1], float(match[2]), int(match[3]), int(match[4])) if match and float(match[2]) else None


def visible_fractions(corners: Array, window: Sequence[float] | Array) -> Array:
    """The share of each box's area that lies in a left, top, right, bottom window."""
    inside, shares = overlaps(corners, _outlines(np.array([window], float))), np.zeros(len(corners))
    shares[inside.first] = inside.shared / areas(corners[inside.first])
    return shares


def merge_tiles(found: Sequence[Boxes], windows: Array, threshold: float, across_classes: bool = False) -> Boxes:
    """One box an object, from each tile's boxes after NMS, in the scene's pixels.

    A box that reaches a seam may be a fragment. It gives way to the whole box from another tile, whatever their
    scores; and fragments of an object that no tile holds whole are joined.
    """
    boxes, tiles = Boxes.join(found), np.repeat(np.arange(len(found)), [len(part) for part in found])
    if len(found) == 1 or not len(boxes):
        return boxes
    is_cut = _reaches_seam(boxes.corners, windows, tiles)
    fragments = np.flatnonzero(is_cut)
    pairs = overlaps(boxes.corners[fragments], boxes.corners)
    cut, other = fragments[pairs.first], pairs.second
    cut_area, other_area = _areas_in(boxes.corners, windows, tiles, cut, other)
    is_candidate = (tiles[cut] != tiles[other]) & (boxes.scores[other] >= _LEAST_TRUST * boxes.scores[cut])
    is_alike = across_classes | (boxes.classes[cut] == boxes.classes[other])
    agreement = pairs.shared / np.maximum(np.maximum(cut_area, other_area), 1e-9)
    is_covered = is_alike & (pairs.shared > _COVERED * areas(boxes.corners[cut]))

    stays = np.ones(len(boxes), bool)
    stays[cut[is_candidate & ~is_cut[other] & (is_covered | (agreement > _SAME_OBJECT))]] = False
    joins = is_candidate & is_alike & is_cut[other] & stays[cut] & stays[other] & (agreement > _SAME_OBJECT)
    joins &= boxes.scores[other] <= boxes.scores[cut]
    order = np.argsort(-agreement[joins], kind="stable")
    corners, scores = boxes.corners.copy(), boxes.scores.copy()
    for first, *rest in _groups(cut[joins][order], other[joins][order], tiles):
        corners[first] = to_corners(to_rectangles(corners[[first, *rest]].reshape(1, -1, 2)))[0]
        scores[first], stays[rest] = scores[[first, *rest]].max(), False
    return nms(boxes.replace(corners=corners, scores=scores)[stays], threshold, across_classes)


def _outlines(windows: Array) -> Array:
    return windows[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2).astype(float)


def _reaches_seam(corners: Array, windows: Array, tiles: Array) -> Array:
    """The scene's own edges are no seams."""
    is_seam = windows != np.concatenate([windows[:, :2].min(0), windows[:, 2:].max(0)])
    clearance = (upright_hulls(corners) - windows[tiles]) * (1, 1, -1, -1)
    # A network ends a fragment near the seam, not on it.
    margin = 1 + to_rectangles(corners)[:, 3:4] / 4
    return (is_seam[tiles] & (clearance < margin)).any(1)


def _areas_in(corners: Array, windows: Array, tiles: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """For pairs of boxes, the area of each that lies in the other's tile."""
    inside = overlaps(corners, _outlines(windows))
    known = dict(zip((inside.first * len(windows) + inside.second).tolist(), inside.shared.tolist(), strict=True))

    def look_up(boxes: Array, partners: Array) -> Array:
        return np.array([known.get(key, 0.0) for key in (boxes * len(windows) + tiles[partners]).tolist()])

    return look_up(first, second), look_up(second, first)


def _groups(first: Array, second: Array, tiles: Array) -> list[list[int]]:
    """Link pairs in order, never two boxes of one tile: that tile saw them as two objects."""
    group_of: dict[int, list[int]] = {}
    for a, b in zip(first.tolist(), second.tolist(), strict=True):
        ours, theirs = group_of.setdefault(a, [a]), group_of.setdefault(b, [b])
        if set(tiles[ours]).isdisjoint(tiles[theirs]):
            ours += theirs
            group_of.update(dict.fromkeys(theirs, ours))
    return [group for box, group in group_of.items() if box == group[0] and len(group) > 1]
