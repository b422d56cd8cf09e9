"""Clips with known truth, for the tests of tracking."""

import csv
from fractions import Fraction

import cv2
import numpy as np
from helpers import read_table, write_video

from yolo_obb import config
from yolo_obb.camera.ground import FrameInfo, Pose
from yolo_obb.flight.inputs import read_rules
from yolo_obb.flight.result import FlightRecorder
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.inference.table import CORNER_COLUMNS
from yolo_obb.tracking.tracker import Tracker


def ground(height, width, seed=0):
    blobs = np.random.default_rng(seed).integers(256, size=(height // 6, width // 6, 3), dtype=np.uint8)
    return cv2.resize(blobs, (width, height), interpolation=cv2.INTER_CUBIC)


def filmed(image, to_frame, shape=(240, 320)):
    canvas = np.zeros((*shape, 3), np.uint8)
    affine.paint(to_frame, image, canvas)
    return canvas


def write_flight(name, images, rectangles, rate=30):
    """A clip, and a table of each frame's rectangles as its detections. Returns the keys that name them."""
    write_video(f"{name}.mp4", images, Fraction(rate))
    with open(f"{name}.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["frame", "class", "score", *CORNER_COLUMNS])
        for frame, own in enumerate(rectangles):
            table.writerows([frame, "car", 0.9, *corners.ravel()] for corners in to_corners(own))
    return {"source": f"{name}.mp4", "detections": f"{name}.csv", "save": False}


def follow(frames, rate=30, shape=(400, 400), names=("car",), poses=None, **keys):
    """Track each frame's rectangles, or `Boxes`, by default under a fixed camera. Returns a reader of the tables."""
    settings = config.Track(stabilize=False, **keys)
    recorder = FlightRecorder(Tracker(settings.track_conf), np.zeros((*shape, 3), np.uint8))
    for index, boxes in enumerate(frames):
        frame = FrameInfo("clip.mp4", index, index / rate, shape, poses[index] if poses else Pose(np.eye(3), 0))
        boxes = boxes if isinstance(boxes, Boxes) else Boxes.of(to_corners(boxes), scores=0.9)
        recorder.add(recorder.tracker.update(frame, boxes))
    recorder.finish(settings, read_rules(settings), list(names), "the truth").report("out")
    return lambda name: read_table(f"out/{name}.csv")


def tilted_flight(speed, vehicles, frames, rate=10):
    """A 400x400 camera, 40 m up and looking 45 degrees down, that flies north at `speed` metres a second.

    Each vehicle is 4.5 by 1.8 m, and is given as metres east, metres north and its speed northwards.
    Returns each frame's {vehicle: rectangle} of those wholly in view, and its pose.
    """
    tilt = np.sqrt(0.5)
    lens = np.array([[400, 0, 200], [0, 400, 200], [0, 0, 1]]) @ [
        [1, 0, 0],
        [0, -tilt, 40 * tilt],
        [0, tilt, 40 * tilt],
    ]
    seen, poses = [], []
    for seconds in np.arange(frames) / rate:
        view = lens @ affine.shift(0, -speed * seconds)
        to_reference = lens @ np.linalg.inv(view)
        poses.append(Pose(to_reference / to_reference[2, 2], 0))
        quads = affine.project(view, to_corners([(x, y + own * seconds, 4.5, 1.8, 90) for x, y, own in vehicles]))
        shown = np.flatnonzero(affine.within(quads, (400, 400)).all(1))
        seen.append(dict(zip(shown.tolist(), to_rectangles(quads[shown]), strict=True)))
    return seen, poses


def column(rows, name):
    return np.array([row[name] or "nan" for row in rows], float)


def identities(rows):
    return {row["track_id"] for row in rows}


def drive(points, speed, start=0):
    """{frame: rectangle} of a 40x16 vehicle that goes through the points at `speed` pixels a frame, corners rounded."""
    points = np.array(points, float)
    lengths = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    along = np.arange(0, lengths[-1], speed)
    near = along[:, None] + np.linspace(-20, 20, 21)
    x, y = (np.interp(near, lengths, points[:, axis]).mean(1) for axis in (0, 1))
    degrees = np.degrees(np.arctan2(np.gradient(y), np.gradient(x)))
    return {start + frame: (x[frame], y[frame], 40, 16, degrees[frame]) for frame in range(len(along))}


def together(*vehicles):
    return [[one[frame] for one in vehicles if frame in one] for frame in range(max(map(max, vehicles)) + 1)]
