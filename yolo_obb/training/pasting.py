"""Pastes a labelled object on to other ground."""

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import overlaps
from yolo_obb.training.augment import Sample, random_pose

_TRIES = 6


def with_object(sample: Sample, image: Array, label: Boxes, settings: config.Augmentation, random: Generator) -> Sample:
    """`sample`, changed in place, with the one object of `image` that `label` outlines."""
    outline = _paste(sample, image, label.corners[0], settings, random)
    return (
        sample
        if outline is None
        else Sample(sample.pixels, Boxes.join([sample.labels, label.replace(corners=outline)]))
    )


def add_decoy(sample: Sample, source: Sample, like: Boxes, settings: config.Augmentation, random: Generator) -> None:
    """Paste background in an object's shape. Without these, the network learns that a pasted edge is an object."""
    corners = like.corners - like.corners.mean(1) + random.random(2) * source.pixels.shape[1::-1]
    if not len(overlaps(corners, source.labels.corners).first):
        _paste(sample, source.pixels, corners[0], settings, random)


def _paste(
    sample: Sample, image: Array, corners: Array, settings: config.Augmentation, random: Generator
) -> Array | None:
    """Returns the (1, 4, 2) corners where it went, if it lies wholly in `image` and a free spot turns up."""
    size = np.array(sample.pixels.shape[1::-1])
    pose = random_pose(1.0, settings, random) @ affine.shift(*-corners.mean(0))
    outline = affine.move_points(pose, corners)
    spots = random.uniform(0.1, 0.9, (_TRIES, 2)) * size
    is_free = np.ones(_TRIES, bool)
    is_free[overlaps(outline + spots[:, None], sample.labels.corners).first] = False
    if not is_free.any() or corners.min() < 0 or (corners > image.shape[1::-1]).any():
        return None
    spot = spots[is_free.argmax()]
    low = np.maximum((outline + spot).min(0).astype(int) - 2, 0)
    right, bottom = np.minimum((outline + spot).max(0).astype(int) + 3, size)
    ground = sample.pixels[low[1] : bottom, low[0] : right]
    patch, mask = ground.copy(), np.zeros(ground.shape[:2], np.float32)
    affine.paint(affine.shift(*(spot - low)) @ pose, image, patch)
    cv2.fillConvexPoly(mask, ((outline + spot - low - 0.5) * 16).astype(np.int32), 1, shift=4)
    mask = cv2.blur(mask, (3, 3))
    ground[:] = cv2.blendLinear(patch, ground, mask, 1 - mask)
    return (outline + spot)[None]
