"""Makes a night picture from a daylight one: uneven lamplight, haze, and the vehicles' own lights."""

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb.geometry.boxes import Array
from yolo_obb.training.appearance import is_grey
from yolo_obb.training.augment import Sample

_DARKEST_DAY = 70  # mean level, of 255; a darker picture is left as it is
# Colours are BGR shares: sodium, warm white, neutral and cold LED.
_STREET_LAMPS = np.array([(0.25, 0.75, 1), (0.55, 0.9, 1), (0.9, 1, 1), (1, 0.85, 0.55)], np.float32)
_HEADLIGHT, _TAIL_LIGHT = np.array([255, 245, 235]), np.array([50, 60, 255])
_LIT_SHARE = 0.6  # of the vehicles; the rest are parked
_STRAY_LIGHTS = 3  # a sample, on average; without them the network learns that any light is a vehicle


def at_night(sample: Sample, random: Generator) -> Sample:
    pixels, labels = sample
    if is_grey(pixels) or pixels[::8, ::8].mean() < _DARKEST_DAY:
        return sample
    size = pixels.shape[1::-1]
    colours = _STREET_LAMPS[np.where(random.random((3, 3)) < 0.75, random.integers(4), random.integers(4, size=(3, 3)))]
    lamplight = colours * np.exp(random.normal(0, 0.45, (3, 3, 1))) * random.uniform(0.3, 0.85)
    light = cv2.resize((255 * lamplight).clip(0, 255).astype(np.uint8), size)
    curve = 255 * (np.arange(256) / 255) ** random.uniform(1, 1.5)
    lit = cv2.multiply(cv2.LUT(pixels, curve.astype(np.uint8)), light, scale=1 / 255)
    hazy = cv2.addWeighted(lit, 1, light, random.uniform(0, 0.3), 0)

    lamps, beams = np.zeros_like(pixels), np.zeros_like(pixels)
    for corners in labels.corners[~labels.ignored & (random.random(len(labels)) < _LIT_SHARE)]:
        _light_vehicle(lamps, beams, corners, random)
    for _ in range(random.poisson(_STRAY_LIGHTS)):
        colour = random.uniform(120, 255, 3) if random.random() < 0.6 else _TAIL_LIGHT
        _spot(lamps, random.random(2) * size, random.uniform(1, 4), colour)
    glow = cv2.blur(cv2.blur(cv2.add(beams, lamps), (11, 11)), (11, 11))
    return Sample(cv2.add(cv2.add(hazy, cv2.blur(lamps, (3, 3))), glow), labels)


def _light_vehicle(lamps: Array, beams: Array, corners: Array, random: Generator) -> None:
    """A label does not say which end is the front, so either may be."""
    centre, across = corners.mean(0), (corners[2] - corners[1]) / 2
    ahead, half_width = (corners[1] - corners[0]) / 2 * random.choice([-1, 1]), float(np.hypot(*across))
    for end, colour in ((1, _HEADLIGHT), (-1, _TAIL_LIGHT)):
        if random.random() < 0.65:  # a tilted camera sees one end only
            radius, strength = half_width * random.uniform(0.12, 0.3), random.uniform(0.5, 1)
            for side in (-0.6, 0.6):
                _spot(lamps, centre + 0.85 * end * ahead + side * across, radius, colour * strength)
    strength = random.uniform(0, 0.5)
    for distance in (1.6, 2.1, 2.6):
        _spot(beams, centre + distance * ahead, half_width * distance / 2.2, _HEADLIGHT * strength)


def _spot(canvas: Array, centre: Array, radius: float, colour: Array) -> None:
    cv2.circle(canvas, centre.round().astype(int).tolist(), max(round(radius), 1), colour.tolist(), -1)
