"""The one overlap kernel: exact areas of convex quadrilaterals, for NMS, tile merging and scoring.

A quadrilateral stands for the convex hull of its corners, so their order does not matter. A grid finds the pairs
that can touch, which keeps time and memory in step with the number of boxes. The compiled functions share one file
because Numba's cache does not notice a change to a callee in another.
"""

import math
from typing import NamedTuple

import numpy as np

from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.jit import jit
from yolo_obb.geometry.rectangles import squared

_VOTING_IOU = 0.5


class Overlaps(NamedTuple):
    """The pairs of two sets of boxes that share some area."""

    first: Array
    second: Array
    shared: Array
    iou: Array


def overlaps(first: Array, second: Array) -> Overlaps:
    """Every overlapping pair between (N, 4, 2) and (M, 4, 2) corners."""
    return overlaps_by_image(first, np.array([0, len(first)]), second, np.array([0, len(second)]))


def overlaps_by_image(first: Array, first_starts: Array, second: Array, second_starts: Array) -> Overlaps:
    """The same within each of many images. The starts say where each image's boxes begin, and the last one's end."""
    pairs = _pairs_by_image(_plain(first), first_starts, _plain(second), second_starts)
    return Overlaps(pairs[:, 0].astype(np.int64), pairs[:, 1].astype(np.int64), pairs[:, 2], pairs[:, 3])


def areas(corners: Array) -> Array:
    return _prepare(_plain(corners))[2]


def nms(boxes: Boxes, threshold: float, across_classes: bool = False, vote: bool = False) -> Boxes:
    """Greedy suppression: the boxes that no better kept box overlaps by more than `threshold`, best first.

    With `vote`, each becomes the mean, weighted by score, of itself and the close matches that it suppressed.
    """
    ranked = boxes[np.argsort(-boxes.scores, kind="stable")]
    groups = np.zeros(len(ranked), np.int64) if across_classes else ranked.classes
    keep, corners = _greedy(_plain(ranked.corners), groups, float(threshold), ranked.scores * vote)
    kept = ranked[keep]
    # A mean of rectangles is a parallelogram.
    return kept.replace(corners=squared(corners[keep])) if vote else kept


def trimmed(rectangles: Array, height: int, width: int) -> Array:
    """Each (4, 2) rectangle, shrunk along its own axes to just hold its part of a frame. Its angle is kept."""
    return _trimmed(_plain(rectangles), np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float64))


def _plain(corners: Array) -> Array:
    # One array type, so that each kernel is compiled once.
    return np.require(corners, np.float64, ["C", "W"])


@jit
def _prepare(corners: Array) -> tuple[Array, Array, Array]:
    """Convex outlines with one winding (a triangle repeats a corner), upright bounds, and areas."""
    outlines, bounds, sizes = np.empty_like(corners), np.empty((len(corners), 4)), np.zeros(len(corners))
    for n in range(len(corners)):
        quad = corners[n]
        # The hull is the largest of the three four-corner rings and the four triangles. Each has half the
        # cross product of its diagonals as its area.
        best, largest = (0, 1, 2, 3), 0.0
        for ring in ((0, 1, 2, 3), (0, 1, 3, 2), (0, 2, 1, 3), (0, 1, 2, 2), (0, 1, 3, 3), (0, 2, 3, 3), (1, 2, 3, 3)):
            a, b, c, d = ring
            doubled = (quad[c, 0] - quad[a, 0]) * (quad[d, 1] - quad[b, 1]) - (quad[c, 1] - quad[a, 1]) * (
                quad[d, 0] - quad[b, 0]
            )
            if abs(doubled) > largest:
                best, largest = (ring if doubled > 0 else (d, c, b, a)), abs(doubled)
        sizes[n] = largest / 2 if np.isfinite(quad.sum()) else 0.0
        for axis in range(2):
            for k in range(4):
                outlines[n, k, axis] = quad[best[k], axis]
            bounds[n, axis] = min(quad[0, axis], quad[1, axis], quad[2, axis], quad[3, axis])
            bounds[n, axis + 2] = max(quad[0, axis], quad[1, axis], quad[2, axis], quad[3, axis])
    return outlines, bounds, sizes


@jit
def _clip(first: Array, second: Array, scratch: Array) -> int:
    """Clip one outline by each edge of the other (Sutherland-Hodgman).

    Returns the number of points left. They are in `scratch[0]`, measured from the first outline's first corner.
    """
    x0, y0 = first[0, 0], first[0, 1]  # a local origin keeps map coordinates exact
    for k in range(4):
        scratch[0, k, 0], scratch[0, k, 1] = first[k, 0] - x0, first[k, 1] - y0
    count = 4
    for edge in range(4):
        old, new = edge % 2, 1 - edge % 2
        ax, ay = second[edge, 0] - x0, second[edge, 1] - y0
        ex, ey = second[(edge + 1) % 4, 0] - second[edge, 0], second[(edge + 1) % 4, 1] - second[edge, 1]
        px, py = scratch[old, count - 1, 0], scratch[old, count - 1, 1]
        before = ex * (py - ay) - ey * (px - ax)
        kept = 0
        for k in range(count):
            x, y = scratch[old, k, 0], scratch[old, k, 1]
            side = ex * (y - ay) - ey * (x - ax)
            if (side >= 0) != (before >= 0):
                share = before / (before - side)
                scratch[new, kept, 0], scratch[new, kept, 1] = px + share * (x - px), py + share * (y - py)
                kept += 1
            if side >= 0:
                scratch[new, kept, 0], scratch[new, kept, 1] = x, y
                kept += 1
            px, py, before = x, y, side
        count = kept
        if count < 3:
            return 0
    return count


@jit
def _shared_area(first: Array, second: Array, scratch: Array) -> float:
    count, doubled = _clip(first, second, scratch), 0.0
    for k in range(count):
        following = (k + 1) % count
        doubled += scratch[0, k, 0] * scratch[0, following, 1] - scratch[0, k, 1] * scratch[0, following, 0]
    return max(doubled / 2, 0.0)


@jit
def _scratch() -> Array:
    # Rounding along collinear edges can add half as many points again at each of the four cuts.
    return np.empty((2, 24, 2))


@jit
def _shared_bound(first: Array, i: int, second: Array, j: int) -> float:
    """The area that two upright bounds share: no less than their boxes do."""
    width = min(first[i, 2], second[j, 2]) - max(first[i, 0], second[j, 0])
    height = min(first[i, 3], second[j, 3]) - max(first[i, 1], second[j, 1])
    return width * height if width > 0 and height > 0 else 0.0


@jit
def _cells(bounds: Array, i: int, grid: tuple[float, float, float, int, int]) -> tuple[int, int, int, int]:
    left, top, side, columns, rows = grid
    return (
        int(min(max((bounds[i, 0] - left) / side, 0), columns - 1)),
        int(min(max((bounds[i, 1] - top) / side, 0), rows - 1)),
        int(min(max((bounds[i, 2] - left) / side, 0), columns - 1)) + 1,
        int(min(max((bounds[i, 3] - top) / side, 0), rows - 1)) + 1,
    )


@jit
def _index(bounds: Array, sizes: Array) -> tuple[tuple[float, float, float, int, int], Array, Array, Array]:
    """A grid, and for each cell a linked list of the boxes that reach into it: (grid, first, following, members)."""
    # Flat and non-finite boxes overlap nothing, and stay out.
    usable = np.array([i for i in range(len(bounds)) if 0 < sizes[i] < np.inf])
    left, top, right, bottom, squares = np.inf, np.inf, -np.inf, -np.inf, 0.0
    for i in usable:
        left, top = min(left, bounds[i, 0]), min(top, bounds[i, 1])
        right, bottom = max(right, bounds[i, 2]), max(bottom, bounds[i, 3])
        squares += max(bounds[i, 2] - bounds[i, 0], bounds[i, 3] - bounds[i, 1]) ** 2
    grid = (0.0, 0.0, 1.0, 1, 1)
    if len(usable):
        # Cells of the boxes' RMS size give each box a few entries; the other terms bound the number of cells.
        width, height, count = right - left, bottom - top, len(usable)
        side = max(math.sqrt(squares / count), math.sqrt(width * height / (4 * count)), (width + height) / (4 * count))
        grid = (left, top, side, int(width / side) + 1, int(height / side) + 1)
    entries = 0
    for i in usable:
        x0, y0, x1, y1 = _cells(bounds, i, grid)
        entries += (x1 - x0) * (y1 - y0)
    first = np.full(grid[3] * grid[4], -1)
    following, members = np.empty(entries, np.int64), np.empty(entries, np.int64)
    for i in usable:
        x0, y0, x1, y1 = _cells(bounds, i, grid)
        for y in range(y0, y1):
            for cell in range(y * grid[3] + x0, y * grid[3] + x1):
                entries -= 1
                members[entries], following[entries], first[cell] = i, first[cell], entries
    return grid, first, following, members


@jit
def _neighbours(bounds: Array, i: int, index: tuple, last_asker: Array, found: Array) -> int:
    """Write the indexed boxes that share a cell with box `i` into `found`, each once, and return their number."""
    grid, first, following, members = index
    x0, y0, x1, y1 = _cells(bounds, i, grid)
    count = 0
    for y in range(y0, y1):
        for cell in range(y * grid[3] + x0, y * grid[3] + x1):
            entry = first[cell]
            while entry >= 0:
                if last_asker[members[entry]] != i:
                    last_asker[members[entry]] = i
                    found[count] = members[entry]
                    count += 1
                entry = following[entry]
    return count


@jit
def _pairs_by_image(first: Array, first_starts: Array, second: Array, second_starts: Array) -> Array:
    first, first_bounds, first_sizes = _prepare(first)
    second, second_bounds, second_sizes = _prepare(second)
    last_asker, found, scratch = np.full(len(second), -1), np.empty(len(second), np.int64), _scratch()
    pairs = []
    for image in range(len(first_starts) - 1):
        low, high = second_starts[image], second_starts[image + 1]
        index = _index(second_bounds[low:high], second_sizes[low:high])
        for i in range(first_starts[image], first_starts[image + 1]):
            for place in range(_neighbours(first_bounds, i, index, last_asker, found) if first_sizes[i] else 0):
                j = low + found[place]
                if _shared_bound(first_bounds, i, second_bounds, j) > 0:
                    shared = min(_shared_area(first[i], second[j], scratch), first_sizes[i], second_sizes[j])
                    if shared > 0:
                        pairs.append((float(i), float(j), shared, shared / (first_sizes[i] + second_sizes[j] - shared)))
    table = np.empty((len(pairs), 4))
    for row, pair in enumerate(pairs):
        table[row, 0], table[row, 1], table[row, 2], table[row, 3] = pair
    return table


@jit
def _greedy(ranked: Array, groups: Array, threshold: float, votes: Array) -> tuple[Array, Array]:
    outlines, bounds, sizes = _prepare(ranked)
    index, scratch = _index(bounds, sizes), _scratch()
    last_asker, found = np.full(len(ranked), -1), np.empty(len(ranked), np.int64)
    keep, voted = np.ones(len(ranked), np.bool_), ranked.copy()
    for i in range(len(ranked)):
        if not keep[i] or not sizes[i]:
            continue
        total = votes[i]
        for j in found[: _neighbours(bounds, i, index, last_asker, found)]:
            if j > i and keep[j] and groups[j] == groups[i]:
                # IoU passes the threshold exactly when the shared area passes this.
                needed = (sizes[i] + sizes[j]) * threshold / (1 + threshold)
                if min(_shared_bound(bounds, i, bounds, j), sizes[i], sizes[j]) > needed:
                    shared = _shared_area(outlines[i], outlines[j], scratch)
                    keep[j] = shared <= needed
                    if not keep[j] and votes[j] > 0 and shared > _VOTING_IOU * (sizes[i] + sizes[j] - shared):
                        total += votes[j]
                        _pull(voted[i], ranked[j], votes[j] / total)
    return keep, voted


@jit
def _pull(box: Array, other: Array, share: float) -> None:
    """Move each corner this share of the way to its counterpart in a box of the same winding."""
    best, least = 0, np.inf
    for turn in range(4):
        distance = 0.0
        for k in range(4):
            distance += (box[k, 0] - other[(k + turn) % 4, 0]) ** 2 + (box[k, 1] - other[(k + turn) % 4, 1]) ** 2
        if distance < least:
            best, least = turn, distance
    for k in range(4):
        for axis in range(2):
            box[k, axis] += share * (other[(k + best) % 4, axis] - box[k, axis])


@jit
def _trimmed(rectangles: Array, frame: Array) -> Array:
    result, scratch = rectangles.copy(), _scratch()
    for n in range(len(rectangles)):
        quad = rectangles[n]
        count = _clip(quad, frame, scratch)
        # The rectangle is its first corner plus shares, from 0 to 1, of the edges to corners 1 and 3.
        for end in (1, 3):
            x, y = quad[end, 0] - quad[0, 0], quad[end, 1] - quad[0, 1]
            low, high = 1.0, 0.0
            for k in range(count):
                share = (scratch[0, k, 0] * x + scratch[0, k, 1] * y) / max(x * x + y * y, 1e-12)
                low, high = min(low, share), max(high, share)
            for k in range(4 if count else 0):
                move = high - 1 if k in (end, 2) else low
                result[n, k, 0] += move * x
                result[n, k, 1] += move * y
    return result
