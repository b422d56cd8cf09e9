"""Rendered aerial scenes with exact labels, for the demo and the tests."""

from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import overlaps
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.media.frames import Timing
from yolo_obb.media.images import write_image
from yolo_obb.media.video import VideoWriter
from yolo_obb.utils import files

NAMES = ["car", "truck"]
_SIZES = np.array([(30, 14), (54, 18)])  # length and width in pixels, by class
_COLOURS = [
    (235, 235, 235),
    (200, 195, 190),
    (45, 45, 200),
    (190, 110, 40),
    (40, 200, 230),
    (25, 25, 25),
    (150, 220, 160),
]
_LANE_WIDTH, _SLOT_LENGTH = 24, 70  # pixels; a slot is the stretch of a lane that holds at most one vehicle
_PIXELS_PER_PARKED, _PIXELS_PER_ROOF, _PIXELS_PER_TREE = 6000, 25_000, 8000  # of the scene's area
_TRUCK_FRACTION, _FPS = 0.3, 25


class Scene:
    """Fields, roofs and trees, parked vehicles, and two roads with traffic. Time is counted in frames."""

    def __init__(self, seed: int, height: int = 256, width: int = 256) -> None:
        random = np.random.default_rng(seed)
        self._size = np.array([width, height])
        self._ground = _draw_background(height, width, random)
        self._span = span = float(np.hypot(height, width)) + 2 * _SIZES.max()
        # For each vehicle: its lane's middle (x, y) and direction in degrees, its position along it, and its speed.
        places: list[tuple[float, ...]] = []
        roads, degrees = [], random.uniform(0, 180)
        for side in (-1, 1):  # the roads are parallel, so that traffic never collides
            across = _unit_vector(degrees + 90)
            offset = random.uniform(1.2 * _LANE_WIDTH, max(min(height, width) / 3, 1.2 * _LANE_WIDTH))
            middle = self._size / 2 + across * side * offset
            roads.append([*middle, 2 * span, 2 * _LANE_WIDTH + 4, degrees])
            _draw_road(self._ground, np.array(roads[-1]))
            for lane in (-1, 1):
                x, y = middle + across * lane * _LANE_WIDTH / 2
                speed = random.uniform(1.5, 3.5)  # pixels per frame
                slots = np.arange(0, span - _SLOT_LENGTH, _SLOT_LENGTH) + random.uniform(0, _SLOT_LENGTH)
                places += [(x, y, degrees + 90 - 90 * lane, along, speed) for along in slots if random.random() < 0.5]
        parked = random.uniform(0, (width, height, 360), (height * width // _PIXELS_PER_PARKED, 3))
        places += [(x, y, heading, span / 2, 0) for x, y, heading in _free_parking_spots(roads, parked)]
        self._places = np.array(places).reshape(-1, 5)
        self._classes = (random.random(len(places)) < _TRUCK_FRACTION).astype(int)
        self._sides = _SIZES[self._classes] * random.uniform(0.9, 1.1, (len(places), 1))
        self._paints = [_COLOURS[i] for i in random.integers(len(_COLOURS), size=len(places))]

    def frame(self, time: float = 0) -> tuple[Array, Boxes]:
        """Render the scene at a time. Return the image and its labels; a vehicle centred outside it is ignored."""
        along = (self._places[:, 3] + self._places[:, 4] * time) % self._span - self._span / 2
        centres = self._places[:, :2] + _unit_vector(self._places[:, 2]).T * along[:, None]
        rectangles = np.column_stack([centres, self._sides, self._places[:, 2]])
        image = self._ground.copy()
        for rectangle, index, paint in zip(rectangles, self._classes, self._paints, strict=True):
            draw_vehicle(image, rectangle, NAMES[index], paint)
        is_outside = ((centres < 0) | (centres >= self._size)).any(1)
        labels = Boxes.of(to_corners(rectangles), self._classes, ignored=is_outside)
        return image, labels[((labels.corners.max(1) > 0) & (labels.corners.min(1) < self._size)).all(1)]


def write_dataset(folder: Path, train: int = 200, val: int = 24, side: int = 256) -> Path:
    """Render a YOLO-OBB dataset, and return its YAML."""
    for seed in range(train + val):
        split = "train" if seed < train else "val"
        image, labels = Scene(seed, side, side).frame()
        write_image(folder / "images" / split / f"{seed:04}.jpg", image)
        write_labels(folder / "labels" / split / f"{seed:04}.txt", labels[~labels.ignored], side, side)
    files.write_yaml(folder / "data.yaml", {"train": "images/train", "val": "images/val", "names": NAMES})
    return folder / "data.yaml"


def write_clip(path: Path, frames: int = 200, height: int = 384, width: int = 640) -> None:
    """Render a video of a scene that `write_dataset` never uses."""
    scene, tick = Scene(2**32, height, width), Fraction(1, _FPS)
    with closing(VideoWriter(path, height, width, Timing(0, 1, tick))) as video:
        for index in range(frames):
            video.write(scene.frame(index)[0], Timing(index, 1, tick))


def _unit_vector(degrees: float | Array) -> Array:
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def _free_parking_spots(roads: list[list[float]], parked: Array) -> Iterator[Array]:
    """Yield the (x, y, heading) spots where even a truck would touch neither a road nor an earlier spot."""
    spots = np.column_stack([parked[:, :2], np.tile(1.15 * _SIZES[-1], (len(parked), 1)), parked[:, 2]])
    for number, spot in enumerate(spots):
        others = np.concatenate([to_corners(roads), to_corners(spots[:number])])
        if not len(overlaps(to_corners(spot), others).shared):
            yield parked[number]


def _draw_background(height: int, width: int, random: Generator) -> Array:
    """Draw fields, roofs and trees."""
    fields = random.normal((75, 125, 105), 10, (height // 48 + 2, width // 48 + 2, 3))
    ground = cv2.resize(fields, (width, height), interpolation=cv2.INTER_CUBIC)
    ground = (ground + random.normal(0, 4, (height, width, 1))).clip(0, 255).astype(np.uint8)
    for _ in range(height * width // _PIXELS_PER_ROOF + 1):
        x, y, shade = random.uniform(0, width), random.uniform(0, height), random.uniform(0.8, 1.3)
        roof = to_corners([x, y, random.uniform(50, 90), random.uniform(36, 50), random.uniform(0, 180)])[0]
        _fill_polygon(ground, roof, (85 * shade, 105 * shade, 150 * shade))
    for _ in range(height * width // _PIXELS_PER_TREE):
        centre = int(random.integers(width)), int(random.integers(height))
        cv2.circle(ground, centre, int(random.integers(5, 13)), (40, 80, 45), -1, cv2.LINE_AA)
    return ground


def _draw_road(image: Array, rectangle: Array) -> None:
    _fill_polygon(image, to_corners(rectangle)[0], (92, 90, 88))
    middle, length, degrees = rectangle[:2], rectangle[2], rectangle[4]
    for along in np.arange(-length / 2, length / 2, 28):  # the dashes of the centre line
        dash = to_corners([*(middle + _unit_vector(degrees) * along), 12, 1, degrees])[0]
        _fill_polygon(image, dash, (215, 215, 215))


def draw_vehicle(image: Array, rectangle: Array, name: str, paint: tuple[int, int, int]) -> None:
    """Draw a car or a truck into a (cx, cy, length, width, degrees) rectangle. `paint` is its BGR colour.

    Each part is given by its middle along the vehicle, its length and its width, as fractions of the vehicle's.
    """
    x, y, length, width, degrees = rectangle
    to_image = affine.shift(x, y) @ affine.turn(degrees) @ affine.stretch(length, width)
    glass = (70, 55, 45) if max(paint) > 60 else (150, 135, 120)
    parts = [((0.2, 0.16, 0.8), glass), ((-0.3, 0.1, 0.74), glass)]
    if name == "truck":
        parts = [((-0.14, 0.72, 1), (225, 228, 230)), ((0.41, 0.07, 0.85), glass)]
    _fill_polygon(image, to_corners(rectangle)[0] + 1.5, (45, 48, 45))  # the shadow
    for (middle, *sides), colour in [((0, 1, 1), paint), *parts]:
        _fill_polygon(image, affine.move_points(to_image, to_corners([middle, 0, *sides, 0])[0]), colour)


def _fill_polygon(image: Array, corners: Array, colour: tuple[float, ...]) -> None:
    """Fill a convex polygon with smooth edges. OpenCV takes its corners in sixteenths of a pixel."""
    cv2.fillConvexPoly(image, ((corners - 0.5) * 16).round().astype(np.int32), colour, cv2.LINE_AA, 4)
