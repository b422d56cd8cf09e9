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
from yolo_obb.geometry.rectangles import square_up

_VOTING_IOU = 0.5  # a suppressed box votes only if it overlaps the kept box by more than this


class Overlaps(NamedTuple):
    """The pairs of boxes, one from each of two sets, that intersect."""

    first: Array  # (pairs,) index into the first set
    second: Array  # (pairs,) index into the second set
    shared: Array  # (pairs,) area of the intersection
    iou: Array


def overlaps(first: Array, second: Array) -> Overlaps:
    """Find every overlapping pair between (N, 4, 2) and (M, 4, 2) corners."""
    return overlaps_by_image(first, np.array([0, len(first)]), second, np.array([0, len(second)]))


def overlaps_by_image(first: Array, first_starts: Array, second: Array, second_starts: Array) -> Overlaps:
    """Find the overlapping pairs within each of many images. The `starts` are as in `Boxes.where`."""
    pairs = _pairs_by_image(_as_kernel_input(first), first_starts, _as_kernel_input(second), second_starts)
    return Overlaps(pairs[:, 0].astype(np.int64), pairs[:, 1].astype(np.int64), pairs[:, 2], pairs[:, 3])


def areas(corners: Array) -> Array:
    """Return the (N,) areas of (N, 4, 2) corners."""
    return _prepare(_as_kernel_input(corners))[2]


def nms(boxes: Boxes, threshold: float, across_classes: bool = False, vote: bool = False) -> Boxes:
    """Run greedy non-maximum suppression with an IoU `threshold`. Return the kept boxes, best first.

    With `vote` (box voting), a kept box becomes the mean, weighted by score, of itself and the close matches that it
    suppressed. A mean of rectangles is a parallelogram, so it is made a rectangle again.
    """
    ranked = boxes[np.argsort(-boxes.scores, kind="stable")]
    groups = np.zeros(len(ranked), np.int64) if across_classes else ranked.classes
    keep, corners = _greedy_nms(_as_kernel_input(ranked.corners), groups, float(threshold), ranked.scores * vote)
    return ranked[keep].replace(corners=square_up(corners[keep])) if vote else ranked[keep]


def trim_to_frame(rectangles: Array, height: int, width: int) -> Array:
    """Shrink (N, 4, 2) rectangles along their own axes, so that each just holds its part inside the frame."""
    frame = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float64)
    return _trim_to_frame(_as_kernel_input(rectangles), frame)


def _as_kernel_input(corners: Array) -> Array:
    """Give every input the same array type, so that Numba compiles each kernel only once."""
    return np.require(corners, np.float64, ["C", "W"])


@jit
def _prepare(corners: Array) -> tuple[Array, Array, Array]:
    """Return the (N, 4, 2) convex hulls, (N, 4) upright bounds and (N,) areas of quadrilaterals.

    All hulls have the same winding, and a triangle repeats a corner. The hull is the largest of the three orders of
    four corners and the four triangles. The area of each is half the cross product of its diagonals.
    """
    outlines, bounds, sizes = np.empty_like(corners), np.empty((len(corners), 4)), np.zeros(len(corners))
    for n in range(len(corners)):
        quad = corners[n]
        best, largest = (0, 1, 2, 3), 0.0
        for ring in ((0, 1, 2, 3), (0, 1, 3, 2), (0, 2, 1, 3), (0, 1, 2, 2), (0, 1, 3, 3), (0, 2, 3, 3), (1, 2, 3, 3)):
            a, b, c, d = ring
            ac_x, ac_y = quad[c, 0] - quad[a, 0], quad[c, 1] - quad[a, 1]
            doubled = ac_x * (quad[d, 1] - quad[b, 1]) - ac_y * (quad[d, 0] - quad[b, 0])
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
                fraction = before / (before - side)
                scratch[new, kept, 0], scratch[new, kept, 1] = px + fraction * (x - px), py + fraction * (y - py)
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
def _intersection_area(first: Array, second: Array, scratch: Array) -> float:
    """Return the area that two convex outlines share, by the shoelace formula."""
    count, doubled = _clip(first, second, scratch), 0.0
    for k in range(count):
        following = (k + 1) % count
        doubled += scratch[0, k, 0] * scratch[0, following, 1] - scratch[0, k, 1] * scratch[0, following, 0]
    return max(doubled / 2, 0.0)


@jit
def _make_scratch() -> Array:
    """Make the two buffers of points that `_clip` works in.

    Eight points are enough in exact arithmetic. With rounding along collinear edges, each cut can add 50% more.
    """
    return np.empty((2, 24, 2))


@jit
def _bounds_intersection(first: Array, i: int, second: Array, j: int) -> float:
    """Return the area that two upright bounds share. It is a cheap upper limit on what their boxes share."""
    width = min(first[i, 2], second[j, 2]) - max(first[i, 0], second[j, 0])
    height = min(first[i, 3], second[j, 3]) - max(first[i, 1], second[j, 1])
    return width * height if width > 0 and height > 0 else 0.0


@jit
def _cell_range(bounds: Array, i: int, grid: tuple[float, float, float, int, int]) -> tuple[int, int, int, int]:
    """Return the grid cells that box `i` touches, as x0, y0, x1, y1. The ends are exclusive."""
    left, top, side, columns, rows = grid
    return (
        int(min(max((bounds[i, 0] - left) / side, 0), columns - 1)),
        int(min(max((bounds[i, 1] - top) / side, 0), rows - 1)),
        int(min(max((bounds[i, 2] - left) / side, 0), columns - 1)) + 1,
        int(min(max((bounds[i, 3] - top) / side, 0), rows - 1)) + 1,
    )


@jit
def _build_grid(bounds: Array, sizes: Array) -> tuple[tuple[float, float, float, int, int], Array, Array, Array]:
    """Build a spatial index: a grid with, for each cell, a linked list of the boxes that touch it.

    Returns (grid, first, following, members). `grid` is (left, top, cell side, columns, rows). A cell's list starts at
    entry `first[cell]`, goes on at `following[entry]` and ends at -1. `members[entry]` is the box. Flat and non-finite
    boxes overlap nothing, so they are left out.
    """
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
        x0, y0, x1, y1 = _cell_range(bounds, i, grid)
        entries += (x1 - x0) * (y1 - y0)
    first = np.full(grid[3] * grid[4], -1)
    following, members = np.empty(entries, np.int64), np.empty(entries, np.int64)
    for i in usable:
        x0, y0, x1, y1 = _cell_range(bounds, i, grid)
        for y in range(y0, y1):
            for cell in range(y * grid[3] + x0, y * grid[3] + x1):
                entries -= 1
                members[entries], following[entries], first[cell] = i, first[cell], entries
    return grid, first, following, members


@jit
def _find_neighbours(bounds: Array, i: int, index: tuple, last_query: Array, neighbours: Array) -> int:
    """Write the indexed boxes that share a cell with box `i` into `neighbours`, and return their number.

    `last_query[j]` is the last box whose search met box `j`. It keeps a box from being listed twice.
    """
    grid, first, following, members = index
    x0, y0, x1, y1 = _cell_range(bounds, i, grid)
    count = 0
    for y in range(y0, y1):
        for cell in range(y * grid[3] + x0, y * grid[3] + x1):
            entry = first[cell]
            while entry >= 0:
                if last_query[members[entry]] != i:
                    last_query[members[entry]] = i
                    neighbours[count] = members[entry]
                    count += 1
                entry = following[entry]
    return count


@jit
def _pairs_by_image(first: Array, first_starts: Array, second: Array, second_starts: Array) -> Array:
    """Return a (pairs, 4) table of first index, second index, intersection area and IoU."""
    first, first_bounds, first_sizes = _prepare(first)
    second, second_bounds, second_sizes = _prepare(second)
    last_query, neighbours, scratch = np.full(len(second), -1), np.empty(len(second), np.int64), _make_scratch()
    pairs = []
    for image in range(len(first_starts) - 1):
        low, high = second_starts[image], second_starts[image + 1]
        index = _build_grid(second_bounds[low:high], second_sizes[low:high])
        for i in range(first_starts[image], first_starts[image + 1]):
            count = _find_neighbours(first_bounds, i, index, last_query, neighbours) if first_sizes[i] else 0
            for position in range(count):
                j = low + neighbours[position]
                if _bounds_intersection(first_bounds, i, second_bounds, j) > 0:
                    area = min(_intersection_area(first[i], second[j], scratch), first_sizes[i], second_sizes[j])
                    if area > 0:
                        pairs.append((float(i), float(j), area, area / (first_sizes[i] + second_sizes[j] - area)))
    table = np.empty((len(pairs), 4))
    for row, pair in enumerate(pairs):
        table[row, 0], table[row, 1], table[row, 2], table[row, 3] = pair
    return table


@jit
def _greedy_nms(ranked: Array, groups: Array, threshold: float, votes: Array) -> tuple[Array, Array]:
    """Return the mask of kept boxes, and all corners after voting. `ranked` is sorted by falling score."""
    outlines, bounds, sizes = _prepare(ranked)
    index, scratch = _build_grid(bounds, sizes), _make_scratch()
    last_query, neighbours = np.full(len(ranked), -1), np.empty(len(ranked), np.int64)
    keep, voted = np.ones(len(ranked), np.bool_), ranked.copy()
    for i in range(len(ranked)):
        if not keep[i] or not sizes[i]:
            continue
        total = votes[i]
        for j in neighbours[: _find_neighbours(bounds, i, index, last_query, neighbours)]:
            if j > i and keep[j] and groups[j] == groups[i]:
                # IoU passes the threshold exactly when the shared area passes this.
                needed = (sizes[i] + sizes[j]) * threshold / (1 + threshold)
                if min(_bounds_intersection(bounds, i, bounds, j), sizes[i], sizes[j]) > needed:
                    area = _intersection_area(outlines[i], outlines[j], scratch)
                    keep[j] = area <= needed
                    if not keep[j] and votes[j] > 0 and area > _VOTING_IOU * (sizes[i] + sizes[j] - area):
                        total += votes[j]
                        _move_towards(voted[i], ranked[j], votes[j] / total)
    return keep, voted


@jit
def _move_towards(box: Array, other: Array, fraction: float) -> None:
    """Move each corner of `box` a `fraction` of the way to the matching corner of `other`, in place."""
    best, least = 0, np.inf
    for turn in range(4):
        distance = 0.0
        for k in range(4):
            distance += (box[k, 0] - other[(k + turn) % 4, 0]) ** 2 + (box[k, 1] - other[(k + turn) % 4, 1]) ** 2
        if distance < least:
            best, least = turn, distance
    for k in range(4):
        for axis in range(2):
            box[k, axis] += fraction * (other[(k + best) % 4, axis] - box[k, axis])


@jit
def _trim_to_frame(rectangles: Array, frame: Array) -> Array:
    """Clip each rectangle by the frame, and project what is left on to the rectangle's two axes.

    The axes are the edges from corner 0 to corners 1 and 3. Along each, the whole rectangle spans 0 to 1.
    """
    result, scratch = rectangles.copy(), _make_scratch()
    for n in range(len(rectangles)):
        quad = rectangles[n]
        count = _clip(quad, frame, scratch)
        for end in (1, 3):
            x, y = quad[end, 0] - quad[0, 0], quad[end, 1] - quad[0, 1]
            low, high = 1.0, 0.0
            for k in range(count):
                fraction = (scratch[0, k, 0] * x + scratch[0, k, 1] * y) / max(x * x + y * y, 1e-12)
                low, high = min(low, fraction), max(high, fraction)
            for k in range(4 if count else 0):
                move = high - 1 if k in (end, 2) else low
                result[n, k, 0] += move * x
                result[n, k, 1] += move * y
    return result
