"""Which images or crops make each batch. A batch depends only on the seed and its place in the run."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from yolo_obb import config, ranks
from yolo_obb.datasets.findings import Finding
from yolo_obb.errors import InputError
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.metadata import Metadata
from yolo_obb.nn.heads.base import Targets
from yolo_obb.structures import Boxes
from yolo_obb.training.appearance import CHANGES, is_grey, restyled
from yolo_obb.training.augment import Canvas, Piece, Sample, compose, mixed
from yolo_obb.training.images import TrainingImages
from yolo_obb.training.mining import FalseAlarms
from yolo_obb.training.pasting import add_decoy, with_object
from yolo_obb.training.stitching import grids

_CROP_JITTER = 0.35  # how far a crop's centre strays from its object, as a share of its side
_PASTE_TRIES = 4
_DECOYS = 0.5  # for each pasted object
_STEPS_A_SIZE = 10  # in multi-scale training
_SMALLEST_CROP, _LARGEST_CROP = 128, 1024


class Place(NamedTuple):
    epoch: int
    step: int  # within the epoch
    is_closing: bool = False  # in the last `close_mosaic` epochs


class Batch(NamedTuple):
    images: Tensor  # (batch, height, width, 3) uint8 RGB
    targets: Targets
    files: list[str]  # the main image of each sample
    grid: tuple[int, int]  # the rows and columns to stitch its images in
    findings: list[Finding]  # made while it was loaded, which a worker process could not otherwise pass on


class Batches(Dataset[Batch]):
    """An epoch takes each image once. With crops, it takes one for each object, and at least one an image."""

    def __init__(self, images: TrainingImages, settings: config.Train, metadata: Metadata) -> None:
        self.images, self.settings, self.metadata = images, settings, metadata
        self._closing_settings = _eased(settings)
        self._objects = np.flatnonzero(~images.boxes.ignored)
        self._owners = images.split.owners
        self.false_alarms = FalseAlarms(images, settings.seed)
        # Crowded images and common classes would otherwise supply nearly all the crops.
        owners, classes = self._owners[self._objects], images.boxes.classes[self._objects]
        weights = np.bincount(owners)[owners] ** -settings.crowd_damping
        self._draws = np.cumsum(weights * np.bincount(classes, weights)[classes] ** -0.5)
        self.crop = settings.crop if settings.imgsz == "native" else 0
        if settings.tile and not self.crop and self.crop is not None and images.split.sizes.max() > settings.tile:
            self.crop = max(images.scaling.scaled(settings.tile, settings.tile))  # scenes that were not cut beforehand
        if self.crop is None:
            self.crop = _crop_for(images.boxes[self._objects])
        height, width = (self.crop, self.crop) if self.crop else images.sizes.max(0).tolist()
        self.size = images.scaling.padded(height, width, metadata.stride)
        if max(self.size) > config.LARGEST_INPUT:
            raise InputError(f"crop={self.crop}: training inputs of {width}x{height} are too large. Try crop=640.")
        if settings.batch % ranks.count():
            raise InputError(
                f"batch={settings.batch} is shared by {ranks.count()} devices, so must be a multiple of that"
            )
        if settings.batch * math.prod(self.size) <= metadata.stride**2:
            raise InputError("batch=1 at this size leaves BatchNorm one value a channel. Raise batch, imgsz or crop.")
        self.samples = max(len(images), len(self._objects)) if self.crop else len(images)

    def __len__(self) -> int:
        return math.ceil(self.samples / self.settings.batch)

    def __getitem__(self, place: Place) -> Batch:
        settings = self._closing_settings if place.is_closing else self.settings
        seed, batch = settings.seed, settings.batch
        random = np.random.default_rng([seed, place.epoch, place.step + 1, ranks.own()])
        if self.crop:
            order = [None] * batch
        else:  # the last batch is filled from the epoch's start, so that every batch has one shape
            shuffled = np.random.default_rng([seed, place.epoch, 0]).permutation(len(self.images))
            order = shuffled.take(range(place.step * batch, (place.step + 1) * batch), mode="wrap").tolist()
        pixels, labels, files, known = [], [], [], len(self.images.split.findings)
        canvas = self._canvas(place)
        for index in order[ranks.own() :: ranks.count()]:
            index, piece = self._piece(index, random)
            sample = self._sample(piece, canvas, settings, random)
            if random.random() < settings.mixup:
                other = self._sample(self._piece(None, random)[1], canvas, settings, random)
                sample = mixed(sample, other, settings, random)
            pixels.append(restyled(sample.pixels, settings, random))
            labels.append(sample.labels)
            files.append(self.images.split.images[index])
        choices = grids(len(pixels), self.crop) if self.crop and settings.stitch else [(1, 1)]
        return Batch(
            torch.from_numpy(np.stack(pixels)),
            to_targets(labels),
            files,
            choices[place.step % len(choices)],
            self.images.split.findings[known:],
        )

    def _sample(self, piece: Piece, canvas: Canvas, settings: config.Train, random: Generator) -> Sample:
        pieces = [piece]
        if random.random() < settings.mosaic:
            pieces += [self._piece(None, random)[1] for _ in range(3)]
            pieces = [pieces[i].window(*self.size, settings.visible, canvas.trims) for i in random.permutation(4)]
        shift = _CROP_JITTER if self.crop else settings.translate
        sample = compose(pieces, canvas, shift, settings, random)
        if settings.copy_paste and random.random() < settings.copy_paste:
            return self._with_pasted(sample, is_grey(piece.pixels), settings, random)
        return sample

    def _with_pasted(self, sample: Sample, wants_grey: bool, settings: config.Train, random: Generator) -> Sample:
        # A thermal blob on a daylight road would teach that any smudge is an object.
        for _ in range(_PASTE_TRIES):
            chosen = self._draw_object(random)
            owner, label = self._owners[chosen], self.images.boxes[chosen : chosen + 1]
            if (image := self.images.image(owner)) is not None and is_grey(image) == wants_grey:
                sample = with_object(sample, image, label, settings, random)
                if random.random() < _DECOYS:
                    add_decoy(sample, Sample(image, self.images.labels(owner)), label, settings, random)
                break
        return sample

    def _draw_object(self, random: Generator) -> int:
        return int(self._objects[np.searchsorted(self._draws, random.random() * self._draws[-1])])

    def _canvas(self, place: Place) -> Canvas:
        (smallest, largest), stride, side = self.settings.multi_scale, self.metadata.stride, max(self.size)
        zoom = 1.0
        if (smallest, largest) != (1, 1):
            random = np.random.default_rng([self.settings.seed, place.epoch, place.step // _STEPS_A_SIZE, 1])
            low, high = (max(round(share * side / stride), 2) for share in (smallest, largest))
            zoom = int(random.integers(low, high + 1)) * stride / side
        height, width = (math.ceil(round(length * zoom) / stride) * stride for length in self.size)
        return Canvas(height, width, self.metadata.inference.padding, zoom, self.metadata.inference.trim)

    def _piece(self, index: int | None, random: Generator) -> tuple[int, Piece]:
        if self.crop and random.random() >= self.settings.background:
            chosen = self._draw_object(random)
            index, focus = int(self._owners[chosen]), self.images.boxes.corners[chosen].mean(0)
        elif len(self.false_alarms) and random.random() < self.settings.mining:
            index, focus = self.false_alarms.draw(random)
        else:
            index = int(random.integers(len(self.images))) if index is None else index
            size = self.images.sizes[index, ::-1]
            room = np.maximum(size - self.crop, 0) if self.crop else 0
            focus = size / 2 + random.uniform(-0.5, 0.5, 2) * room
        if (image := self.images.image(index)) is None:
            return index, Piece(np.zeros((1, 1, 3), np.uint8), Boxes.of(), np.zeros(2))
        return index, Piece(image, self.images.labels(index), focus)


def _eased(settings: config.Train) -> config.Train:
    """For the closing epochs, whose samples should look like the images that the model will meet."""
    changes = ("scale", "rotate", "copy_paste", "hsv", *CHANGES)
    milder = {name: getattr(settings, name) * settings.close_augment for name in changes}
    return settings.model_copy(update=milder | {"mosaic": 0, "mixup": 0})


def _crop_for(objects: Boxes) -> int:
    """Room for all but the longest objects, with some of their surroundings."""
    length = np.percentile(to_rectangles(objects.corners)[:, 2], 98)
    return int(np.clip(math.ceil(1.5 * length / 32) * 32, _SMALLEST_CROP, _LARGEST_CROP))


def to_targets(labels: list[Boxes]) -> Targets:
    """One `Boxes` an image, as tensors."""
    joined = Boxes.join(labels)
    images = np.repeat(np.arange(len(labels)), [len(boxes) for boxes in labels])
    columns = (
        images,
        joined.corners.astype(np.float32),
        joined.classes,
        joined.scores.astype(np.float32),
        joined.ignored,
    )
    return Targets(*map(torch.from_numpy, columns))
