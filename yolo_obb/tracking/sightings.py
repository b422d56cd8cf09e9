"""A detection as a record on the ground, and how to complete one that the frame's edge has cut."""

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles

SIGHTING = np.dtype([
    ("track", np.int64),
    ("step", np.int64),  # counts the frames that were tracked
    ("seconds", np.float64),
    ("score", np.float64),
    ("class", np.int64),
    ("centre", np.float64, 2),
    ("sides", np.float64, 2),
    ("radians", np.float64),  # from +x to the first side
    ("outward", np.float64, 2),  # a unit vector to the frame's edge that the box reaches; zero if it reaches none
])  # fmt: skip
_EDGE_MARGIN = 0.15  # of a box's width


def sighted(boxes: Boxes, to_ground: Array, shape: tuple[int, int], step: int, seconds: float) -> Array:
    sightings, on_ground = np.zeros(len(boxes), SIGHTING), to_rectangles(affine.project(to_ground, boxes.corners))
    sightings["step"], sightings["seconds"], sightings["score"] = step, seconds, boxes.scores
    sightings["class"], sightings["centre"], sightings["sides"] = boxes.classes, on_ground[:, :2], on_ground[:, 2:4]
    sightings["radians"] = np.radians(on_ground[:, 4])
    margin, centres = _EDGE_MARGIN * on_ground[:, 3:4] / affine.scale_of(to_ground), boxes.corners.mean(1)
    edges = (boxes.corners.max(1) > shape[::-1] - margin).astype(float) - (boxes.corners.min(1) < margin)
    outward = affine.project(to_ground, centres + edges) - affine.project(to_ground, centres)
    sightings["outward"] = outward / np.maximum(np.linalg.norm(outward, axis=1, keepdims=True), 1e-9)
    return sightings


def is_cut(sightings: Array) -> Array:
    return (sightings["outward"][:, 0] != 0) | (sightings["outward"][:, 1] != 0)


def aligned(sightings: Array, radians: Array) -> tuple[Array, Array]:
    """Each one's angle and sides, described from within 45 degrees of `radians`."""
    quarters = np.round((sightings["radians"] - radians) / (np.pi / 2))
    sides = np.where(quarters[:, None] % 2 == 0, sightings["sides"], sightings["sides"][:, ::-1])
    return sightings["radians"] - quarters * np.pi / 2, sides


def completed(sightings: Array, radians: Array, full_sides: Array) -> Array:
    """The centres that the vehicles would have if seen whole, given their usual angle and size."""
    radians, sides = aligned(sightings, radians)
    centres = sightings["centre"].copy()
    for axis, direction in enumerate((unit(radians), unit(radians + np.pi / 2))):
        lean = (direction * sightings["outward"]).sum(1)
        missing = np.maximum(full_sides[..., axis] - sides[:, axis], 0) * (np.abs(lean) > 0.3)
        centres += direction * (np.sign(lean) * missing / 2)[:, None]
    return centres


def unit(radians: Array) -> Array:
    return np.stack([np.cos(radians), np.sin(radians)], -1)
