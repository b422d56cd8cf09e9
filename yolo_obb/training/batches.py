"""Which images or crops make each batch. A batch depends only on the seed and its place in the run."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from yolo_obb import config
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets.classes import Classes
from yolo_obb.datasets.description import Part
from yolo_obb.datasets.findings import Finding
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles, upright_corners
from yolo_obb.nn.heads.base import Targets
from yolo_obb.training.appearance import CHANGES, is_grey, photometric_augment
from yolo_obb.training.augment import Canvas, Patch, Sample, compose, mixed
from yolo_obb.training.images import TrainingImages
from yolo_obb.training.mining import HardNegatives
from yolo_obb.training.night import at_night
from yolo_obb.training.pasting import add_decoy, with_object
from yolo_obb.training.stitching import grids
from yolo_obb.utils import distributed
from yolo_obb.utils.errors import InputError

_CROP_JITTER = 0.35  # how far a crop's centre strays from its object, as a share of its side
_PASTE_TRIES = 4
_DECOYS = 0.5  # for each pasted object
_STEPS_A_SIZE = 10  # in multi-scale training
_SMALLEST_CROP, _LARGEST_CROP = 128, 1024
UPRIGHT_DEGREES = 45  # upright labels teach angles only through turned images, so `degrees` is at least this for them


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

    def __init__(
        self, images: TrainingImages, augmentation: config.Augmentation, metadata: Metadata, learns_angles: bool = True
    ) -> None:
        self.images, self.metadata = images, metadata
        self.settings = settings = images.settings
        self._objects = np.flatnonzero(~images.boxes.ignored)
        self._owners, parts = images.split.image_indices, images.split.parts
        mostly_upright = np.bincount(parts[self._owners], images.boxes.upright * 2 - 1, len(images.parts)) > 0
        states_turns = [bool(part.settings.keys() & {"degrees", "rotate"}) for part in images.parts]
        self.turned_parts = mostly_upright & learns_angles & ~np.array(states_turns)
        self._part_settings, self._closing_settings = (
            [_for_part(augmentation, *entry, is_closing) for entry in zip(images.parts, self.turned_parts, strict=True)]
            for is_closing in (False, True)
        )
        self.hard_negatives = HardNegatives(images, settings.seed)
        # Crowded images and common classes would otherwise supply nearly all the crops.
        owners, classes = self._owners[self._objects], images.boxes.classes[self._objects]
        weights = np.bincount(owners)[owners] ** -settings.crowd_damping
        weights *= np.bincount(classes, weights)[classes] ** -0.5
        # A dataset's share of the samples follows its images and its `weight`, however many labels it has.
        self._chances = np.array([part.weight for part in images.parts])[parts]
        weights *= np.bincount(parts, self._chances)[parts[owners]] / np.bincount(parts[owners], weights)[parts[owners]]
        self._object_draws, self._image_draws = weights.cumsum(), self._chances.cumsum()
        self.crop = settings.crop if settings.imgsz == "native" else 0
        if settings.tile and not self.crop and self.crop is not None and images.split.sizes.max() > settings.tile:
            self.crop = max(images.scaling.scaled(settings.tile, settings.tile))  # scenes that were not cut beforehand
        if self.crop is None:
            self.crop = _crop_for(images.boxes[self._objects])
        height, width = (self.crop, self.crop) if self.crop else images.sizes.max(0).tolist()
        self.size = images.scaling.padded(height, width, metadata.stride)
        if max(self.size) > config.LARGEST_INPUT:
            raise InputError(f"crop={self.crop}: training inputs of {width}x{height} are too large. Try crop=640.")
        if settings.batch % distributed.world_size():
            raise InputError(
                f"batch={settings.batch} is shared by {distributed.world_size()} devices, so must be a multiple of that"
            )
        if settings.batch * math.prod(self.size) <= metadata.stride**2:
            raise InputError("batch=1 at this size leaves BatchNorm one value a channel. Raise batch, imgsz or crop.")
        self.samples = max(len(images), len(self._objects)) if self.crop else len(images)

    def __len__(self) -> int:
        return math.ceil(self.samples / self.settings.batch)

    def __getitem__(self, place: Place) -> Batch:
        by_part = self._closing_settings if place.is_closing else self._part_settings
        split, seed, batch = self.images.split, self.settings.seed, self.settings.batch
        random = np.random.default_rng([seed, place.epoch, place.step + 1, distributed.rank()])
        if self.crop:
            order = [None] * batch
        else:  # the last batch is filled from the epoch's start, so that every batch has one shape
            shuffled = self._epoch_order(np.random.default_rng([seed, place.epoch, 0]))
            order = shuffled.take(range(place.step * batch, (place.step + 1) * batch), mode="wrap").tolist()
        pixels, labels, unlabelled, files, known = [], [], [], [], len(split.findings)
        canvas = self._canvas(place)
        for index in order[distributed.rank() :: distributed.world_size()]:
            index, piece = self._piece(index, random)
            settings, shown = by_part[split.parts[index]], [index]
            sample = self._sample(piece, shown, canvas, settings, random)
            if random.random() < settings.mixup:
                other = self._sample(self._another_piece(shown, random), shown, canvas, settings, random)
                sample = mixed(sample, other, settings, random)
            if settings.night and random.random() < settings.night:
                sample = at_night(sample, random)
            pixels.append(photometric_augment(sample.pixels, settings, random))
            labels.append(sample.labels)
            unlabelled.append(split.unlabelled[split.parts[shown]].any(0))
            files.append(split.images[index])
        choices = grids(len(pixels), self.crop) if self.crop and self.settings.stitch else [(1, 1)]
        return Batch(
            torch.from_numpy(np.stack(pixels)),
            to_targets(labels, split.classes, np.array(unlabelled)),
            files,
            choices[place.step % len(choices)],
            split.findings[known:],
        )

    def _epoch_order(self, random: Generator) -> Array:
        """Each image once; or, with weights, as many images, each as often as its weight says."""
        count, total = len(self.images), self._image_draws[-1]
        evenly_spaced = (np.arange(count) + (random.random() if np.ptp(self._chances) else 0.5)) * total / count
        return random.permutation(np.searchsorted(self._image_draws, evenly_spaced))

    def _another_piece(self, shown: list[int], random: Generator) -> Patch:
        """Its image is added to `shown`, the images of the sample."""
        index, piece = self._piece(None, random)
        shown.append(index)
        return piece

    def _sample(
        self, piece: Patch, shown: list[int], canvas: Canvas, settings: config.Augmentation, random: Generator
    ) -> Sample:
        pieces = [piece]
        if random.random() < settings.mosaic:
            pieces += [self._another_piece(shown, random) for _ in range(3)]
            pieces = [pieces[i].window(*self.size, settings.visible, canvas.trims) for i in random.permutation(4)]
        shift = _CROP_JITTER if self.crop else settings.translate
        sample = compose(pieces, canvas, shift, settings, random)
        if settings.copy_paste and random.random() < settings.copy_paste:
            return self._with_pasted(sample, is_grey(piece.pixels), settings, random)
        return sample

    def _with_pasted(
        self, sample: Sample, wants_grey: bool, settings: config.Augmentation, random: Generator
    ) -> Sample:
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
        return int(self._objects[_draw(self._object_draws, random)])

    def _canvas(self, place: Place) -> Canvas:
        (smallest, largest), stride, side = self.settings.multi_scale, self.metadata.stride, max(self.size)
        zoom = 1.0
        if (smallest, largest) != (1, 1):
            random = np.random.default_rng([self.settings.seed, place.epoch, place.step // _STEPS_A_SIZE, 1])
            low, high = (max(round(share * side / stride), 2) for share in (smallest, largest))
            zoom = int(random.integers(low, high + 1)) * stride / side
        height, width = (math.ceil(round(length * zoom) / stride) * stride for length in self.size)
        return Canvas(height, width, self.metadata.inference.padding, zoom, self.metadata.inference.trim)

    def _piece(self, index: int | None, random: Generator) -> tuple[int, Patch]:
        if self.crop and random.random() >= self.settings.background:
            chosen = self._draw_object(random)
            index, focus = int(self._owners[chosen]), self.images.boxes.corners[chosen].mean(0)
        elif len(self.hard_negatives) and random.random() < self.settings.mining:
            index, focus = self.hard_negatives.draw(random)
        else:
            index = _draw(self._image_draws, random) if index is None else index
            size = self.images.sizes[index, ::-1]
            room = np.maximum(size - self.crop, 0) if self.crop else 0
            focus = size / 2 + random.uniform(-0.5, 0.5, 2) * room
        if (image := self.images.image(index)) is None:
            return index, Patch(np.zeros((1, 1, 3), np.uint8), Boxes.of(), np.zeros(2))
        return index, Patch(image, self.images.labels(index), focus)


def _draw(running_weights: Array, random: Generator) -> int:
    return int(np.searchsorted(running_weights, random.random() * running_weights[-1]))


def _for_part(settings: config.Augmentation, part: Part, is_turned: bool, is_closing: bool) -> config.Augmentation:
    """The augmentation of one dataset's images."""
    own = settings.model_copy(update=part.settings)
    own = _eased(own) if is_closing else own
    if is_turned:
        return own.model_copy(update={"degrees": max(own.degrees, UPRIGHT_DEGREES), "rotate": 1.0})
    return own


def _eased(settings: config.Augmentation) -> config.Augmentation:
    """For the closing epochs, whose samples should look like the images that the model will meet."""
    changes = ("scale", "rotate", "copy_paste", "night", "hsv", *CHANGES)
    milder = {name: getattr(settings, name) * settings.close_augment for name in changes}
    return settings.model_copy(update=milder | {"mosaic": 0, "mixup": 0})


def _crop_for(objects: Boxes) -> int:
    """Room for all but the longest objects, with some of their surroundings."""
    length = np.percentile(to_rectangles(objects.corners)[:, 2], 98)
    return int(np.clip(math.ceil(1.5 * length / 32) * 32, _SMALLEST_CROP, _LARGEST_CROP))


def to_targets(labels: list[Boxes], classes: Classes, unlabelled: Array | None = None) -> Targets:
    """One `Boxes` an image, as tensors. `unlabelled` is (images, classes): what each may hold without a label."""
    joined = Boxes.join(labels)
    images = np.repeat(np.arange(len(labels)), [len(boxes) for boxes in labels])
    # An object that is too hard or too cut off to learn from is no evidence against any class.
    possible = classes.members[joined.classes] | joined.ignored[:, None]
    if unlabelled is not None and unlabelled.any():  # as an ignored label that covers the image, for those classes
        partial = np.flatnonzero(unlabelled.any(1))
        everywhere = upright_corners(0, 0, config.LARGEST_INPUT, config.LARGEST_INPUT)
        joined = Boxes.join([joined, Boxes.of([everywhere] * len(partial), ignored=True)])
        images, possible = np.append(images, partial), np.vstack([possible, unlabelled[partial]])
    corners, weights = joined.corners.astype(np.float32), joined.scores.astype(np.float32)
    columns = images, corners, possible.argmax(1), weights, joined.ignored, possible, joined.upright
    return Targets(*map(torch.from_numpy, columns))
