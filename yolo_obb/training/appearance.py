"""Photometric augmentation: changes of light and camera, which move no label."""

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import is_grey
from yolo_obb.training.augment import Sample

_LEVELS = np.arange(256)
# The ranges that random values are drawn from. Levels go from 0 to 255.
_SHADOW_LEVELS, _SKYLIGHT_RGB = (60, 190), np.array([0.9, 1, 1.15])
_LOG_GAMMA, _LOG_GAIN, _BRIGHTNESS_LEVELS = (-0.5, 0.5), (-0.7, 0.4), (-20, 20)
_BLUR_SIGMA_PIXELS, _NOISE_FRACTION, _JPEG_QUALITY = (0.4, 1.6), (0.02, 0.14), (15, 70)

_MIN_DAYLIGHT = 70  # mean level; a darker picture is not turned into a night one
# The colours of street lamps, as BGR factors: sodium, warm white, neutral and cold LED.
_STREET_LAMPS = np.array([(0.25, 0.75, 1), (0.55, 0.9, 1), (0.9, 1, 1), (1, 0.85, 0.55)], np.float32)
_HEADLIGHT, _TAIL_LIGHT = np.array([255, 245, 235]), np.array([50, 60, 255])
_LIT_FRACTION = 0.6  # of the vehicles; the rest are parked
_STRAY_LIGHTS = 3  # in a sample, on average; without them the network learns that any light is a vehicle
_MAIN_LAMP_CHANCE, _VISIBLE_END_CHANCE = 0.75, 0.65  # A tilted camera may see only one end of a vehicle.
_NIGHT_BRIGHTNESS, _NIGHT_GAMMA, _NIGHT_HAZE = (0.3, 0.85), (1, 1.5), (0, 0.3)  # ranges of factors
_LAMP_RADIUS, _BEAM_DISTANCES = (0.12, 0.3), (1.6, 2.1, 2.6)  # in half widths and half lengths of the vehicle


def photometric_augment(pixels: Array, settings: config.Augmentation, random: Generator) -> Array:
    """Apply each transform with its probability. It takes (height, width, 3) uint8 BGR pixels, and returns RGB."""
    pixels = _jitter_hsv(pixels, settings, random)
    for name, transform in TRANSFORMS.items():
        if (probability := getattr(settings, name)) and random.random() < probability:
            pixels = transform(pixels, random)
    return pixels


def _jitter_hsv(pixels: Array, settings: config.Augmentation, random: Generator) -> Array:
    hue, saturation, value = random.uniform(-1, 1, 3) * (settings.hsv_h, settings.hsv_s, settings.hsv_v)
    if not (hue or saturation or value) or (settings.hsv < 1 and random.random() >= settings.hsv):
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    table = np.stack([(_LEVELS + round(hue * 180)) % 180, _LEVELS * (1 + saturation), _LEVELS * (1 + value)], 1)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV), table.round().clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _to_grey(pixels: Array, random: Generator) -> Array:
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _invert(pixels: Array, random: Generator) -> Array:
    """Swap white-hot and black-hot in a thermal image. A colour image stays as it is."""
    return cv2.bitwise_not(pixels) if is_grey(pixels) else pixels


def _add_shadow(pixels: Array, random: Generator) -> Array:
    """Darken a random polygon. The shadow is slightly blue, because only the sky lights it."""
    height, width = pixels.shape[:2]
    light = np.full((height // 4 + 1, width // 4 + 1, 3), 255, np.uint8)
    outline = random.uniform(-0.3, 1.3, (5, 2)) * light.shape[1::-1]
    shade = random.uniform(*_SHADOW_LEVELS) * _SKYLIGHT_RGB
    cv2.fillPoly(light, [outline.astype(np.int32)], shade.tolist(), cv2.LINE_AA)
    return cv2.multiply(pixels, cv2.resize(light, (width, height)), scale=1 / 255)


def _jitter_contrast(pixels: Array, random: Generator) -> Array:
    gamma, gain = np.exp([random.uniform(*_LOG_GAMMA), random.uniform(*_LOG_GAIN)])
    curve = 255 * (_LEVELS / 255) ** gamma
    pivot = curve[int(pixels[::8, ::8].mean())]
    curve = (curve - pivot) * gain + pivot + random.uniform(*_BRIGHTNESS_LEVELS)
    return cv2.LUT(pixels, curve.clip(0, 255).astype(np.uint8))


def _blur_or_sharpen(pixels: Array, random: Generator) -> Array:
    """Blur the image, as bad focus or shaking does. One time in four, sharpen it instead, as cameras do."""
    sigma_x, sigma_y = random.uniform(*_BLUR_SIGMA_PIXELS), random.uniform(*_BLUR_SIGMA_PIXELS)
    soft = cv2.GaussianBlur(pixels, (7, 7), sigma_x, sigmaY=sigma_y)
    return soft if random.random() < 0.75 else cv2.addWeighted(pixels, 2.2, soft, -1.2, 0)


def _add_noise(pixels: Array, random: Generator) -> Array:
    grain = np.frombuffer(random.bytes(pixels[..., 0].size), np.uint8).reshape(pixels.shape[:2])
    strength = random.uniform(*_NOISE_FRACTION)
    return cv2.addWeighted(pixels, 1, cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB), strength, -127.5 * strength)


def _compress_jpeg(pixels: Array, random: Generator) -> Array:
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(*_JPEG_QUALITY))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


# Each key is the setting that gives the probability. The order is that of a real camera, from the scene to the file.
TRANSFORMS = {
    "shadow": _add_shadow,
    "grey": _to_grey,
    "invert": _invert,
    "contrast": _jitter_contrast,
    "blur": _blur_or_sharpen,
    "noise": _add_noise,
    "jpeg": _compress_jpeg,
}


def simulate_night(sample: Sample, random: Generator) -> Sample:
    """Return the sample as it might look at night, with uneven lamplight, haze and the vehicles' own lights.

    A grey or dark sample is returned as it is.
    """
    pixels, labels = sample
    if is_grey(pixels) or pixels[::8, ::8].mean() < _MIN_DAYLIGHT:
        return sample
    size = pixels.shape[1::-1]
    is_main_lamp = random.random((3, 3)) < _MAIN_LAMP_CHANCE
    colours = _STREET_LAMPS[np.where(is_main_lamp, random.integers(4), random.integers(4, size=(3, 3)))]
    lamplight = colours * np.exp(random.normal(0, 0.45, (3, 3, 1))) * random.uniform(*_NIGHT_BRIGHTNESS)
    light = cv2.resize((255 * lamplight).clip(0, 255).astype(np.uint8), size)
    curve = 255 * (_LEVELS / 255) ** random.uniform(*_NIGHT_GAMMA)
    lit = cv2.multiply(cv2.LUT(pixels, curve.astype(np.uint8)), light, scale=1 / 255)
    hazy = cv2.addWeighted(lit, 1, light, random.uniform(*_NIGHT_HAZE), 0)

    lamps, beams = np.zeros_like(pixels), np.zeros_like(pixels)
    for corners in labels.corners[~labels.ignored & (random.random(len(labels)) < _LIT_FRACTION)]:
        _draw_vehicle_lights(lamps, beams, corners, random)
    for _ in range(random.poisson(_STRAY_LIGHTS)):
        colour = random.uniform(120, 255, 3) if random.random() < 0.6 else _TAIL_LIGHT
        _draw_light(lamps, random.random(2) * size, random.uniform(1, 4), colour)
    glow = cv2.blur(cv2.blur(cv2.add(beams, lamps), (11, 11)), (11, 11))
    return Sample(cv2.add(cv2.add(hazy, cv2.blur(lamps, (3, 3))), glow), labels)


def _draw_vehicle_lights(lamps: Array, beams: Array, corners: Array, random: Generator) -> None:
    """Draw a vehicle's lamps and headlight beams. A label does not say which end is the front, so that is random."""
    centre, across = corners.mean(0), (corners[2] - corners[1]) / 2
    forward, half_width = (corners[1] - corners[0]) / 2 * random.choice([-1, 1]), float(np.hypot(*across))
    for end, colour in ((1, _HEADLIGHT), (-1, _TAIL_LIGHT)):
        if random.random() < _VISIBLE_END_CHANCE:
            radius, strength = half_width * random.uniform(*_LAMP_RADIUS), random.uniform(0.5, 1)
            for side in (-0.6, 0.6):
                _draw_light(lamps, centre + 0.85 * end * forward + side * across, radius, colour * strength)
    strength = random.uniform(0, 0.5)
    for distance in _BEAM_DISTANCES:
        _draw_light(beams, centre + distance * forward, half_width * distance / 2.2, _HEADLIGHT * strength)


def _draw_light(canvas: Array, centre: Array, radius: float, colour: Array) -> None:
    cv2.circle(canvas, centre.round().astype(int).tolist(), max(round(radius), 1), colour.tolist(), -1)
