"""Georeferenced TIFFs, read a window at a time. rasterio is imported only when one is met."""

import math
import threading
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import PIL.TiffImagePlugin

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array
from yolo_obb.media.images import stretch_to_uint8, value_range
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError, first_line

_GEO_TAGS = {33550, 34264}  # GeoTIFF's pixel scale and transformation
_OVERVIEW_SIDE = 4096  # pixels
_CACHE_MEGABYTES = 256  # GDAL's default is a twentieth of all memory


def open_raster(path: str, problems: list[str]) -> "Raster | None":
    """Open a georeferenced TIFF, or return None for an ordinary one. Later read errors are added to `problems`."""
    if find_spec("rasterio"):
        return Raster(path, dataset, problems) if (dataset := _open_georeferenced(path)) else None
    try:
        with PIL.TiffImagePlugin.TiffImageFile(path) as image:
            if _GEO_TAGS & image.tag_v2.keys():
                console.warn(f"{path}: is read as a plain image. For detections.geojson: pip install 'yolo-obb[geo]'")
    except (OSError, SyntaxError, ValueError):
        pass  # `read_image` will report it
    return None


def _open_georeferenced(path: str) -> Any:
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
    """A georeferenced image, which may be too large for memory. `overview` is a small BGR copy of all of it."""

    def __init__(self, path: str, dataset: Any, problems: list[str]) -> None:
        from rasterio.enums import ColorInterp

        self._path, self._dataset, self._lock = path, dataset, threading.Lock()
        self._problems, self._is_damaged = problems, False
        self.shape: tuple[int, int] = dataset.height, dataset.width
        roles = list(dataset.colorinterp)
        colours = ColorInterp.blue, ColorInterp.green, ColorInterp.red
        image_bands = [number for number, role in enumerate(roles, 1) if role != ColorInterp.alpha]
        self._bands = image_bands[2::-1] if len(image_bands) > 2 else image_bands[:1]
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
        self.overview = self._to_bgr(values, has_data)

    def window(self, window: tuple[int, int, int, int], height: int, width: int) -> Array | None:
        """Return the BGR pixels of a left, top, right, bottom window at the given size, or None if it has no data."""
        try:
            values, has_data = self._read(window, height, width, smooth=True)
        except InputError as error:  # the overview can be whole where the full resolution is not
            if not self._is_damaged:
                self._problems.append(f"{error}; the windows that cannot be read are left out")
            self._is_damaged = True
            return None
        return self._to_bgr(values, has_data) if has_data.any() else None

    def to_degrees(self, points: Array) -> Array:
        """Convert (..., 2) pixel coordinates to WGS84 longitudes and latitudes."""
        from rasterio.warp import transform

        matrix = np.array(self._dataset.transform).reshape(3, 3)
        projected = affine.move_points(matrix, points.reshape(-1, 2))
        return np.column_stack(transform(self._dataset.crs, "EPSG:4326", *projected.T)).reshape(points.shape)

    def _read(self, window: tuple[int, int, int, int], height: int, width: int, smooth: bool) -> tuple[Array, Array]:
        """Return a window's (height, width, bands) values, and a (height, width) mask of the pixels with data."""
        import rasterio
        from rasterio.enums import Resampling

        left, top, right, bottom = window
        keys = {"window": ((top, bottom), (left, right)), "out_shape": (height, width)}
        resampling = Resampling.nearest
        if smooth and self._palette is None and (height, width) != (bottom - top, right - left):
            resampling = Resampling.average if height < bottom - top else Resampling.bilinear
        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES * 2**20):
                has_data = self._dataset.dataset_mask(**keys) > 0
                values = np.zeros((height, width, len(self._bands)), self._dataset.dtypes[0])
                if has_data.any():
                    self._dataset.read(self._bands, values.transpose(2, 0, 1), keys["window"], resampling=resampling)
        except rasterio.RasterioIOError as error:
            raise InputError(f"{self._path}: is damaged or cut off ({first_line(error.__cause__ or error)})") from error
        return values, has_data

    def _to_bgr(self, values: Array, has_data: Array) -> Array:
        if self._palette is not None:
            values = self._palette[values[..., 0]]
        elif self._range:
            values = stretch_to_uint8(values, *self._range)
        values = values.repeat(3, 2) if values.shape[2] == 1 else values
        return values if has_data.all() else values * has_data[..., None]


def metres_apart(first: Array, second: Array) -> Array:
    """Return the distance in metres on the WGS84 ellipsoid between nearby (..., 2) longitudes and latitudes."""
    radius, eccentricity_squared = 6378137.0, 6.69437999014e-3
    east, north = np.moveaxis(np.radians((second - first + 180) % 360 - 180), -1, 0)
    latitude = np.radians(first[..., 1])
    w_squared = 1 - eccentricity_squared * np.sin(latitude) ** 2
    normal_radius = radius / np.sqrt(w_squared)
    north_metres = north * normal_radius * (1 - eccentricity_squared) / w_squared
    return np.hypot(east * normal_radius * np.cos(latitude), north_metres)
