"""What all of a track's detections say of its vehicle: its class, its size, and whether it is one at all."""

from collections.abc import Iterable

import numpy as np

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.tracking.detections import DETECTION, is_cut, rectangles_of
from yolo_obb.tracking.vehicles import Vehicle

_CUT_WEIGHT = 0.02  # a cut box says next to nothing of a vehicle's size or class, unless there is no other
_VANISHED_SECONDS = 0.5


def vehicles_of(tracks: dict[int, Array], batches: Iterable[Array], steps: Array, classes: int) -> dict[int, Vehicle]:
    """By their tracks' keys, in the order of their identities. `batches` hold the detections of these tracks alone."""
    keys = np.array(sorted(tracks), int)
    votes, best_weights, best_views = (
        np.zeros((len(keys), classes)),
        np.zeros(len(keys)),
        np.zeros(len(keys), DETECTION),
    )
    shots, side_sums = np.full(len(keys), steps["shot"].max()), np.zeros((len(keys), 3))
    for detections in batches:
        owners, at = np.searchsorted(keys, detections["track"]), steps.take(detections["step"])
        trust = detections["score"] * np.where(is_cut(detections), _CUT_WEIGHT, 1)
        # A view counts by its pixels. So one from far away, or of a part of the vehicle, counts for little.
        weights = trust * detections["sides"].prod(1)
        np.add.at(votes, (owners, detections["class"]), weights)
        np.maximum.at(best_weights, owners, weights)
        is_best = weights == best_weights[owners]
        best_views[owners[is_best]] = detections[is_best]
        # Each shot has a scale of its own. A vehicle is measured in the lowest that it is seen in.
        earlier = shots.copy()
        np.minimum.at(shots, owners, at["shot"])
        side_sums[shots < earlier] = 0
        sides = to_rectangles(affine.project_each(at["to_ground"], to_corners(rectangles_of(detections))))[:, 2:4]
        trust *= at["shot"] == shots[owners]
        np.add.at(side_sums, owners, np.column_stack([sides * trust[:, None], trust]))

    frame_seconds = np.median(np.diff(steps["seconds"])) if len(steps) > 1 else 1.0
    vehicles = {}
    for row, key in sorted(enumerate(keys.tolist()), key=lambda entry: tracks[entry[1]]["id"]):
        if side_sums[row, 2]:  # an interrupted run may have tracked further than it recorded
            track = tracks[key]
            # A vehicle does not vanish in plain view, but a false alarm does. The frames after that count as zeros,
            # which sinks a brief track and hardly touches a long one.
            vanished = min(float(track["missed"]), _VANISHED_SECONDS) / frame_seconds
            vehicles[key] = Vehicle(
                id=int(track["id"]),
                shot=int(shots[row]),
                sides=side_sums[row, :2] / side_sums[row, 2],
                class_index=int(votes[row].argmax()),
                score=track["score_sum"] / track["hits"],
                confidence=track["score_sum"] / (track["hits"] + vanished),
                best_view=best_views[row],
            )
    return vehicles
