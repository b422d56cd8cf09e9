"""Georeferenced TIFFs, read a window at a time. rasterio is imported only when one is met."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import PIL.TiffImagePlugin

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import stretched, value_range
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError, first_line

_PLACING_TAGS = {33550, 34264}  # GeoTIFF's pixel scale and transformation
_OVERVIEW_SIDE = 4096
_CACHE_MEGABYTES = 256  # GDAL's default is a twentieth of all memory


def open_raster(path: str, problems: list[str]) -> "Raster | None":
    """None for a TIFF that is not placed on the earth: an ordinary image. Damage that is met later joins `problems`."""
    if find_spec("rasterio"):
        return Raster(path, dataset, problems) if (dataset := _if_placed(path)) else None
    try:
        with PIL.TiffImagePlugin.TiffImageFile(path) as image:
            if _PLACING_TAGS & image.tag_v2.keys():
                console.warn(f"{path}: is read as a plain image. For detections.geojson: pip install 'yolo-obb[geo]'")
    except (OSError, SyntaxError, ValueError):
        pass  # the image decoder has the last word
    return None


def _if_placed(path: str) -> Any:
    import rasterio

    try:
        with warnings.catch_warnings(action="ignore"):
            # One driver and an absolute path: GDAL would follow a VRT that is named .tif, or a name like an address.
            dataset = rasterio.open(Path(path).absolute(), driver="GTiff")
    except rasterio.RasterioIOError:
        return None
    if dataset.crs and (dataset.crs.is_projected or dataset.crs.is_geographic) and not dataset.transform.is_identity:
        return dataset
    dataset.close()
    return None


class Raster:
    def __init__(self, path: str, dataset: Any, problems: list[str]) -> None:
        from rasterio.enums import ColorInterp

        self._path, self._dataset, self._lock = path, dataset, threading.Lock()
        self._problems, self._is_damaged = problems, False
        self.shape: tuple[int, int] = dataset.height, dataset.width
        roles = list(dataset.colorinterp)
        colours = ColorInterp.blue, ColorInterp.green, ColorInterp.red
        pictured = [number for number, role in enumerate(roles, 1) if role != ColorInterp.alpha]
        self._bands = pictured[2::-1] if len(pictured) > 2 else pictured[:1]
        if set(colours) <= set(roles):
            self._bands = [roles.index(colour) + 1 for colour in colours]
        self._palette = None
        if roles[0] == ColorInterp.palette:
            self._palette = np.array([colour[2::-1] for _, colour in sorted(dataset.colormap(1).items())], np.uint8)
        middle = np.array(self.shape[::-1]) / 2
        self.metres_a_pixel = float(metres_apart(*self.to_degrees(np.array([middle, middle + 1])))) / math.sqrt(2)

        factor = min(_OVERVIEW_SIDE / max(self.shape), 1)
        height, width = (max(round(side * factor), 1) for side in self.shape)
        values, has_data = self._read((0, 0, dataset.width, dataset.height), height, width, smooth=False)
        # One stretch for the whole raster, so that neighbouring windows agree.
        self._range = None if values.dtype == np.uint8 else value_range(values, has_data)
        self.overview = self._picture(values, has_data)

    def window(self, window: tuple[int, int, int, int], height: int, width: int) -> Array | None:
        """BGR pixels of a left, top, right, bottom window, at the given size. None if it has none to give."""
        try:
            values, has_data = self._read(window, height, width, smooth=True)
        except InputError as error:  # the overview can be whole where the full resolution is not
            if not self._is_damaged:
                self._problems.append(f"{error}; the windows that cannot be read are left out")
            self._is_damaged = True
            return None
        return self._picture(values, has_data) if has_data.any() else None

    def to_degrees(self, points: Array) -> Array:
        """(..., 2) pixels to WGS84 longitudes and latitudes."""
        from rasterio.warp import transform

        matrix = np.array(self._dataset.transform).reshape(3, 3)
        placed = affine.move_points(matrix, points.reshape(-1, 2))
        return np.column_stack(transform(self._dataset.crs, "EPSG:4326", *placed.T)).reshape(points.shape)

    def _read(self, window: tuple[int, int, int, int], height: int, width: int, smooth: bool) -> tuple[Array, Array]:
        from rasterio.enums import Resampling

        left, top, right, bottom = window
        keys = {"window": ((top, bottom), (left, right)), "out_shape": (height, width)}
        is_resampled = smooth and self._palette is None and (height, width) != (bottom - top, right - left)
        resampling = Resampling.nearest
        if is_resampled:
            resampling = Resampling.average if height < bottom - top else Resampling.bilinear
        with self._reading():
            has_data = self._dataset.dataset_mask(**keys) > 0
            values = np.zeros((height, width, len(self._bands)), self._dataset.dtypes[0])
            if has_data.any():
                feature_map = values.transpose(2, 0, 1)
                self._dataset.read(self._bands, feature_map, keys["window"], resampling=resampling)
        return values, has_data

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import rasterio

        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES * 2**20):
                yield
        except rasterio.RasterioIOError as error:
            raise InputError(f"{self._path}: is damaged or cut off ({first_line(error.__cause__ or error)})") from error

    def _picture(self, values: Array, has_data: Array) -> Array:
        if self._palette is not None:
            values = self._palette[values[..., 0]]
        elif self._range:
            values = stretched(values, *self._range)
        values = values.repeat(3, 2) if values.shape[2] == 1 else values
        return values if has_data.all() else values * has_data[..., None]


def metres_apart(first: Array, second: Array) -> Array:
    """The distance on the WGS84 ellipsoid between nearby (..., 2) longitudes and latitudes."""
    radius, eccentricity_squared = 6378137.0, 6.69437999014e-3
    east, north = np.moveaxis(np.radians((second - first + 180) % 360 - 180), -1, 0)
    latitude = np.radians(first[..., 1])
    flattening = 1 - eccentricity_squared * np.sin(latitude) ** 2
    across = radius / np.sqrt(flattening)
    return np.hypot(east * across * np.cos(latitude), north * across * (1 - eccentricity_squared) / flattening)
