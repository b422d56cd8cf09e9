"""Changes of light and camera. None moves a label."""

import cv2
import numpy as np
from numpy.random import Generator

from yolo_obb import config
from yolo_obb.geometry.boxes import Array

_LEVELS = np.arange(256)


def photometric_augment(pixels: Array, settings: config.Augmentation, random: Generator) -> Array:
    """BGR pixels as RGB, after each change whose chance comes up."""
    pixels = _recoloured(pixels, settings, random)
    for name, change in CHANGES.items():
        if (chance := getattr(settings, name)) and random.random() < chance:
            pixels = change(pixels, random)
    return pixels


def is_grey(pixels: Array) -> bool:
    return bool(np.ptp(pixels[:: len(pixels) // 8 + 1, :: pixels.shape[1] // 8 + 1], axis=2).max() < 4)


def _recoloured(pixels: Array, settings: config.Augmentation, random: Generator) -> Array:
    hue, saturation, value = random.uniform(-1, 1, 3) * (settings.hsv_h, settings.hsv_s, settings.hsv_v)
    if not (hue or saturation or value) or (settings.hsv < 1 and random.random() >= settings.hsv):
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    table = np.stack([(_LEVELS + round(hue * 180)) % 180, _LEVELS * (1 + saturation), _LEVELS * (1 + value)], 1)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_BGR2HSV), table.round().clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _grey(pixels: Array, random: Generator) -> Array:
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _inverted(pixels: Array, random: Generator) -> Array:
    """Black-hot for white-hot. A picture in colour has no polarity, and stays as it is."""
    return cv2.bitwise_not(pixels) if is_grey(pixels) else pixels


def _shadowed(pixels: Array, random: Generator) -> Array:
    height, width = pixels.shape[:2]
    light = np.full((height // 4 + 1, width // 4 + 1, 3), 255, np.uint8)
    outline = random.uniform(-0.3, 1.3, (5, 2)) * light.shape[1::-1]
    shade = random.uniform(60, 190) * np.array([0.9, 1, 1.15])  # skylight is blue
    cv2.fillPoly(light, [outline.astype(np.int32)], shade.tolist(), cv2.LINE_AA)
    return cv2.multiply(pixels, cv2.resize(light, (width, height)), scale=1 / 255)


def _contrasted(pixels: Array, random: Generator) -> Array:
    gamma, gain = np.exp(random.uniform((-0.5, -0.7), (0.5, 0.4)))
    curve = 255 * (_LEVELS / 255) ** gamma
    pivot = curve[int(pixels[::8, ::8].mean())]
    return cv2.LUT(pixels, ((curve - pivot) * gain + pivot + random.uniform(-20, 20)).clip(0, 255).astype(np.uint8))


def _blurred(pixels: Array, random: Generator) -> Array:
    """Out of focus or shaken; one time in four, sharpened as cameras do."""
    soft = cv2.GaussianBlur(pixels, (7, 7), random.uniform(0.4, 1.6), sigmaY=random.uniform(0.4, 1.6))
    return soft if random.random() < 0.75 else cv2.addWeighted(pixels, 2.2, soft, -1.2, 0)


def _noisy(pixels: Array, random: Generator) -> Array:
    grain = np.frombuffer(random.bytes(pixels[..., 0].size), np.uint8).reshape(pixels.shape[:2])
    strength = random.uniform(0.02, 0.14)
    return cv2.addWeighted(pixels, 1, cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB), strength, -127.5 * strength)


def _compressed(pixels: Array, random: Generator) -> Array:
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(15, 70))])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


# By the key that gives each one's chance, in the order in which light meets them.
CHANGES = {
    "shadow": _shadowed,
    "grey": _grey,
    "invert": _inverted,
    "contrast": _contrasted,
    "blur": _blurred,
    "noise": _noisy,
    "jpeg": _compressed,
}
