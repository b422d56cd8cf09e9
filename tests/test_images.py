"""Images as sensors write them, alike from a path, from PIL and in a dataset."""

import cv2
import numpy as np
import PIL.Image
import pytest
from helpers import load, write_file

from yolo_obb.media.images import from_memory, image_size, read_image


def all_ways(path):
    """The image, which must be the same however it arrives."""
    write_file("labels/a.txt", "")
    image = read_image(path)
    assert (image.dtype, image.shape) == (np.uint8, (*image_size(str(path)), 3))
    assert np.abs(from_memory(PIL.Image.open(path)).astype(int) - image).max() <= 2
    assert np.array_equal(load().image(0), image)
    return image


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("flaw", [None, "hot pixel", "margin"])
def test_16_bits_keep_their_contrast(suffix, flaw, folder):
    pixels = np.full((512, 640), 7500, np.uint16)
    pixels[100:106, 100:112] = 7650
    pixels[300, 300] = 65535 if flaw == "hot pixel" else 7500
    pixels[:, -10:] = 0 if flaw == "margin" else 7500
    cv2.imwrite(str(folder / f"a.{suffix}"), pixels)
    image = all_ways(folder / f"a.{suffix}")
    assert (image[0, 0].tolist(), image[103, 106].tolist()) == ([0] * 3, [255] * 3)
    assert np.array_equal(from_memory(pixels), image)


@pytest.mark.parametrize(
    ("mode", "expected"), [("L", [76] * 3), ("LA", [76] * 3), ("P", [0, 0, 255]), ("RGBA", [0, 0, 255])]
)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_grey_palette_and_alpha(mode, expected, suffix, folder):
    PIL.Image.new("RGB", (40, 30), "red").convert(mode).save(folder / f"a.{suffix}")
    assert all_ways(folder / f"a.{suffix}")[5, 5].tolist() == expected


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_exif_orientation_is_applied(suffix, folder):
    stored, exif = np.zeros((32, 64), np.uint8), PIL.Image.Exif()
    stored[:16, :16], exif[0x0112] = 255, 6
    PIL.Image.fromarray(stored).save(folder / f"a.{suffix}", exif=exif)
    image = all_ways(folder / f"a.{suffix}")
    assert image.shape == (64, 32, 3)
    assert image[:14, 18:].min() > 240  # top left as stored is top right as shown
