"""Samples the images or crops of each batch. A batch depends only on the seed and on its position in the run."""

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
from yolo_obb.media.images import is_grey
from yolo_obb.nn.heads.base import Targets
from yolo_obb.training.appearance import TRANSFORMS, photometric_augment, simulate_night
from yolo_obb.training.augment import Canvas, Patch, Sample, apply_mixup, compose, paste_background, paste_object
from yolo_obb.training.images import TrainingImages
from yolo_obb.training.mining import HardNegatives
from yolo_obb.training.stitching import choose_grids
from yolo_obb.utils import distributed
from yolo_obb.utils.errors import InputError

_CROP_JITTER = 0.35  # how far a crop's centre may be from its object, as a fraction of its side
_PASTE_TRIES, _BACKGROUND_PASTE_CHANCE = 4, 0.5
_STEPS_PER_SIZE = 10  # in multi-scale training
_CLASS_DAMPING = 0.5  # An object's weight is divided by its class's total weight to this power.
_MIN_CROP, _MAX_CROP = 128, 1024  # pixels
_CROP_PERCENTILE, _CROP_MARGIN = 98, 1.5  # An automatic crop is this many times as long as that percentile of objects.
UPRIGHT_DEGREES = 45  # the least `degrees` for upright labels, which teach angles only through rotated images


class BatchIndex(NamedTuple):
    """The position of a batch in a run."""

    epoch: int
    step: int  # within the epoch
    is_closing: bool = False  # in the last `close_mosaic` epochs


class Batch(NamedTuple):
    """One rank's images and labels for one step."""

    images: Tensor  # (batch, height, width, 3) uint8 RGB
    targets: Targets
    files: list[str]  # the main image of each sample
    grid: tuple[int, int]  # the rows and columns to stitch its images in
    findings: list[Finding]  # problems met while loading; a worker process has no other way to report them


class Batches(Dataset[Batch]):
    """The augmented batches of a run. An epoch takes each image once.

    With crops, it takes as many crops as there are objects, and at least as many as there are images. A "part" is one
    entry of the dataset's `datasets`, and may have its own weight and augmentation.
    """

    def __init__(
        self, images: TrainingImages, augmentation: config.Augmentation, metadata: Metadata, learns_angles: bool = True
    ) -> None:
        self.images, self.metadata = images, metadata
        self.settings = settings = images.settings
        self._objects = np.flatnonzero(~images.boxes.ignored)
        self._label_images, parts = images.split.image_indices, images.split.parts
        mostly_upright = np.bincount(parts[self._label_images], images.boxes.upright * 2 - 1, len(images.parts)) > 0
        sets_rotation = [bool(part.settings.keys() & {"degrees", "rotate"}) for part in images.parts]
        self.rotated_parts = mostly_upright & learns_angles & ~np.array(sets_rotation)
        entries = list(zip(images.parts, self.rotated_parts, strict=True))
        self._augmentations = {
            is_closing: [_make_augmentation(augmentation, part, is_rotated, is_closing) for part, is_rotated in entries]
            for is_closing in (False, True)
        }
        self.hard_negatives = HardNegatives(images, settings.seed)
        self._image_weights = np.array([part.weight for part in images.parts])[parts]
        self._object_cumsum, self._image_cumsum = self._object_weights().cumsum(), self._image_weights.cumsum()
        self.crop = settings.crop if settings.imgsz == "native" else 0
        if settings.tile and not self.crop and self.crop is not None and images.split.sizes.max() > settings.tile:
            self.crop = max(images.scaling.scaled(settings.tile, settings.tile))  # scenes that were not cut beforehand
        if self.crop is None:
            self.crop = _choose_crop_size(images.boxes[self._objects])
        height, width = (self.crop, self.crop) if self.crop else images.sizes.max(0).tolist()
        self.size = images.scaling.padded(height, width, metadata.stride)
        if max(self.size) > config.LARGEST_INPUT:
            raise InputError(f"crop={self.crop}: training inputs of {width}x{height} are too large. Try crop=640.")
        if settings.batch % (devices := distributed.world_size()):
            raise InputError(f"batch={settings.batch} is shared by {devices} devices, so must be a multiple of that")
        if settings.batch * math.prod(self.size) <= metadata.stride**2:
            raise InputError("batch=1 at this size leaves BatchNorm one value a channel. Raise batch, imgsz or crop.")
        self.samples = max(len(images), len(self._objects)) if self.crop else len(images)

    def __len__(self) -> int:
        return math.ceil(self.samples / self.settings.batch)

    def __getitem__(self, position: BatchIndex) -> Batch:
        split, seed, batch = self.images.split, self.settings.seed, self.settings.batch
        random = np.random.default_rng([seed, position.epoch, position.step + 1, distributed.rank()])
        if self.crop:
            order = [None] * batch
        else:  # the last batch is filled from the epoch's start, so that every batch has one shape
            shuffled = self._epoch_order(np.random.default_rng([seed, position.epoch, 0]))
            order = shuffled.take(range(position.step * batch, (position.step + 1) * batch), mode="wrap").tolist()
        pixels, labels, unlabelled, files, finding_count = [], [], [], [], len(split.findings)
        canvas = self._make_canvas(position)
        for index in order[distributed.rank() :: distributed.world_size()]:
            index, patch = self._draw_patch(index, random)
            settings, sources = self._augmentations[position.is_closing][split.parts[index]], [index]
            sample = self._make_sample(patch, sources, canvas, settings, random)
            if random.random() < settings.mixup:
                other = self._make_sample(self._draw_extra_patch(sources, random), sources, canvas, settings, random)
                sample = apply_mixup(sample, other, settings, random)
            if settings.night and random.random() < settings.night:
                sample = simulate_night(sample, random)
            pixels.append(photometric_augment(sample.pixels, settings, random))
            labels.append(sample.labels)
            unlabelled.append(split.unlabelled[split.parts[sources]].any(0))
            files.append(split.images[index])
        choices = choose_grids(len(pixels), self.crop) if self.crop and self.settings.stitch else [(1, 1)]
        images, targets = torch.from_numpy(np.stack(pixels)), to_targets(labels, split.classes, np.array(unlabelled))
        return Batch(images, targets, files, choices[position.step % len(choices)], split.findings[finding_count:])

    def _object_weights(self) -> Array:
        """Return the relative probability that a crop is centred on each object.

        Crowded images and common classes are damped, or they would supply nearly all the crops. Each dataset's total
        follows its number of images and its `weight`, however many labels it has.
        """
        object_images, classes = self._label_images[self._objects], self.images.boxes.classes[self._objects]
        weights = np.bincount(object_images)[object_images] ** -self.settings.crowd_damping
        weights *= np.bincount(classes, weights)[classes] ** -_CLASS_DAMPING
        parts = self.images.split.parts
        object_parts = parts[object_images]
        part_totals = np.bincount(parts, self._image_weights)[object_parts]
        return weights * (part_totals / np.bincount(object_parts, weights)[object_parts])

    def _epoch_order(self, random: Generator) -> Array:
        """Return an epoch's shuffled image indices.

        With unequal weights, heavier images repeat and lighter ones drop out.
        """
        count, total = len(self.images), self._image_cumsum[-1]
        evenly_spaced = (np.arange(count) + (random.random() if np.ptp(self._image_weights) else 0.5)) * total / count
        return random.permutation(np.searchsorted(self._image_cumsum, evenly_spaced))

    def _draw_extra_patch(self, sources: list[int], random: Generator) -> Patch:
        """Draw one more patch for a mosaic or a mixup, and add its image's index to `sources`."""
        index, patch = self._draw_patch(None, random)
        sources.append(index)
        return patch

    def _make_sample(
        self, patch: Patch, sources: list[int], canvas: Canvas, settings: config.Augmentation, random: Generator
    ) -> Sample:
        patches = [patch]
        if random.random() < settings.mosaic:
            patches += [self._draw_extra_patch(sources, random) for _ in range(3)]
            patches = [patches[i].crop(*self.size, settings.visible, canvas.trims) for i in random.permutation(4)]
        shift = _CROP_JITTER if self.crop else settings.translate
        sample = compose(patches, canvas, shift, settings, random)
        if settings.copy_paste and random.random() < settings.copy_paste:
            return self._copy_paste(sample, is_grey(patch.pixels), settings, random)
        return sample

    def _copy_paste(
        self, sample: Sample, sample_is_grey: bool, settings: config.Augmentation, random: Generator
    ) -> Sample:
        """Paste a random object into the sample. Both must be grey, or both in colour.

        A thermal object on a daylight road would teach the network that any smudge is an object.
        """
        for _ in range(_PASTE_TRIES):
            chosen = self._draw_object(random)
            source, label = self._label_images[chosen], self.images.boxes[chosen : chosen + 1]
            if (image := self.images.image(source)) is not None and is_grey(image) == sample_is_grey:
                sample = paste_object(sample, image, label, settings, random)
                if random.random() < _BACKGROUND_PASTE_CHANCE:
                    paste_background(sample, Sample(image, self.images.labels(source)), label, settings, random)
                break
        return sample

    def _draw_object(self, random: Generator) -> int:
        return int(self._objects[_draw_index(self._object_cumsum, random)])

    def _make_canvas(self, position: BatchIndex) -> Canvas:
        (smallest, largest), stride, side = self.settings.multi_scale, self.metadata.stride, max(self.size)
        zoom = 1.0
        if (smallest, largest) != (1, 1):
            random = np.random.default_rng([self.settings.seed, position.epoch, position.step // _STEPS_PER_SIZE, 1])
            low, high = (max(round(factor * side / stride), 2) for factor in (smallest, largest))
            zoom = int(random.integers(low, high + 1)) * stride / side
        height, width = (math.ceil(round(length * zoom) / stride) * stride for length in self.size)
        return Canvas(height, width, self.metadata.inference.padding, zoom, self.metadata.inference.trim)

    def _draw_patch(self, index: int | None, random: Generator) -> tuple[int, Patch]:
        """Return an image's index and a patch of it, focused on an object, a hard negative or a random point."""
        if self.crop and random.random() >= self.settings.background:
            chosen = self._draw_object(random)
            index, focus = int(self._label_images[chosen]), self.images.boxes.corners[chosen].mean(0)
        elif len(self.hard_negatives) and random.random() < self.settings.mining:
            index, focus = self.hard_negatives.draw(random)
        else:
            index = _draw_index(self._image_cumsum, random) if index is None else index
            size = self.images.sizes[index, ::-1]
            free_space = np.maximum(size - self.crop, 0) if self.crop else 0
            focus = size / 2 + random.uniform(-0.5, 0.5, 2) * free_space
        if (image := self.images.image(index)) is None:
            return index, Patch(np.zeros((1, 1, 3), np.uint8), Boxes.of(), np.zeros(2))
        return index, Patch(image, self.images.labels(index), focus)


def _draw_index(cumulative_weights: Array, random: Generator) -> int:
    return int(np.searchsorted(cumulative_weights, random.random() * cumulative_weights[-1]))


def _make_augmentation(
    settings: config.Augmentation, part: Part, is_rotated: bool, is_closing: bool
) -> config.Augmentation:
    """Return the augmentation settings for one dataset's images.

    They are milder in the closing epochs, whose samples should look like the images that the model will meet.
    """
    settings = settings.model_copy(update=part.settings)
    if is_closing:
        names = ("scale", "rotate", "copy_paste", "night", "hsv", *TRANSFORMS)
        milder = {name: getattr(settings, name) * settings.close_augment for name in names}
        settings = settings.model_copy(update=milder | {"mosaic": 0, "mixup": 0})
    if is_rotated:
        return settings.model_copy(update={"degrees": max(settings.degrees, UPRIGHT_DEGREES), "rotate": 1.0})
    return settings


def _choose_crop_size(objects: Boxes) -> int:
    """Return a side, in pixels, that holds all but the longest objects with some of their surroundings."""
    length = np.percentile(to_rectangles(objects.corners)[:, 2], _CROP_PERCENTILE)
    return int(np.clip(math.ceil(_CROP_MARGIN * length / 32) * 32, _MIN_CROP, _MAX_CROP))


def to_targets(labels: list[Boxes], classes: Classes, unlabelled: Array | None = None) -> Targets:
    """Convert one `Boxes` for each image to the tensors of a batch.

    `unlabelled` is an (images, classes) mask of the classes that each image may show without a label.
    """
    joined = Boxes.join(labels)
    images = np.repeat(np.arange(len(labels)), [len(boxes) for boxes in labels])
    # An object that is too hard or too cut off to learn from is no evidence against any class.
    possible = classes.members[joined.classes] | joined.ignored[:, None]
    if unlabelled is not None and unlabelled.any():  # Add an ignored label over the image, for those classes.
        partial = np.flatnonzero(unlabelled.any(1))
        everywhere = upright_corners(0, 0, config.LARGEST_INPUT, config.LARGEST_INPUT)
        joined = Boxes.join([joined, Boxes.of([everywhere] * len(partial), ignored=True)])
        images, possible = np.append(images, partial), np.vstack([possible, unlabelled[partial]])
    corners, weights = joined.corners.astype(np.float32), joined.scores.astype(np.float32)
    columns = images, corners, possible.argmax(1), weights, joined.ignored, possible, joined.upright
    return Targets(*map(torch.from_numpy, columns))
