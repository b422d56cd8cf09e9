import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from helpers import iou_matrix, read_table, write_file
from rasterio.warp import transform

from yolo_obb import YOLO
from yolo_obb.datasets.synthetic import Scene
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media import rasters

SCENE, LABELS = Scene(7, 384, 512).frame()
LABELS = LABELS[~LABELS.ignored]
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.12, 0, 500_000, 0, -0.12, 5_000_000)}


def write_tiff(feature_map, **keys):
    bands, height, width = feature_map.shape
    with rasterio.open("map.tif", "w", "GTiff", width, height, bands, dtype=feature_map.dtype, **UTM | keys) as file:
        file.write(feature_map)


def recall(result, offset=0):
    return (iou_matrix(LABELS.corners + offset, result.obb.xyxyxyxy).max(1) > 0.5).mean()


@pytest.mark.parametrize(
    "place",
    [
        UTM,
        # At 60 degrees north, a metre of Web Mercator is half a metre on the ground.
        {"crs": "EPSG:3857", "transform": rasterio.Affine(0.24, 0, 1_000_000, 0, -0.24, 8_399_738)},
        {"crs": "EPSG:4326", "transform": rasterio.Affine(0.12 / 55_800, 0, 10, 0, -0.12 / 111_412, 60)},
    ],
)
def test_geojson_is_in_wgs84_with_true_metres(place, command):
    write_tiff(SCENE[..., ::-1].transpose(2, 0, 1), **place)
    command("predict", source="map.tif", save_crop=True)
    features = json.loads(Path("runs/predict/exp/detections.geojson").read_text())["features"]
    rows = read_table("runs/predict/exp/detections.csv")
    assert len(features) == len(rows) == len(list(Path("runs").rglob("map_*.jpg"))) > 10
    for feature, row in zip(features, rows, strict=True):
        polygon = shapely.geometry.shape(feature["geometry"])
        x, y = place["transform"] @ (float(row["cx"]), float(row["cy"]))
        assert polygon.exterior.is_ccw
        assert polygon.centroid.coords[0] == pytest.approx(
            np.ravel(transform(place["crs"], "EPSG:4326", [x], [y])), abs=2e-7
        )
        for side in ("length", "width"):
            assert feature["properties"][f"{side}_m"] == pytest.approx(0.12 * float(row[side]), rel=0.015)


def test_windows_without_data_are_skipped(monkeypatch):
    feature_map = np.zeros((3, 4500, 4500), np.uint8)
    feature_map[:, 1000:1384, 1000:1512] = SCENE[..., ::-1].transpose(2, 0, 1).clip(1)
    write_tiff(feature_map, nodata=0, tiled=True, compress="deflate")
    views, pixels = [], Pipeline._pixels
    monkeypatch.setattr(Pipeline, "_pixels", lambda self, batch: views.append(batch) or pixels(self, batch))
    (result,) = YOLO()("map.tif", tile=512, zoom=1)
    assert recall(result, 1000) > 0.9
    assert len(views) < 12  # of 121
    assert (result.orig_shape, result.plot().shape) == ((4500, 4500), (4096, 4096, 3))


def test_sixteen_bits_and_a_fourth_band():
    feature_map = SCENE[..., [2, 1, 0, 0]].transpose(2, 0, 1).astype(np.uint16) * 8 + 7000
    feature_map[:, :8] = 65535
    write_tiff(feature_map, nodata=65535)
    assert recall(YOLO()("map.tif")[0]) > 0.85


def test_without_rasterio_the_extra_is_named(command, monkeypatch):
    write_tiff(SCENE.transpose(2, 0, 1))
    monkeypatch.setattr(rasters, "find_spec", lambda name: None)
    assert "pip install 'yolo-obb[geo]'" in command("predict", source="map.tif").err


def test_a_cut_raster_is_named(command):
    write_tiff(SCENE.transpose(2, 0, 1))
    write_file("map.tif", Path("map.tif").read_bytes()[:200_000])
    assert "map.tif: is damaged or cut off" in command("predict", 2, source="map.tif").err


def test_damaged_tiles_under_a_whole_overview_cost_only_their_windows(command, monkeypatch):
    monkeypatch.setattr(rasters, "_OVERVIEW_SIDE", 256)
    feature_map = np.tile(SCENE[..., ::-1].transpose(2, 0, 1), (1, 1, 2))
    write_tiff(feature_map, tiled=True, blockxsize=128, blockysize=128, compress="deflate")
    with rasterio.open("map.tif", "r+") as file:
        file.build_overviews([4])
        start = int(file.get_tag_item("BLOCK_OFFSET_7_0", "TIFF", 1))
    whole = Path("map.tif").read_bytes()
    write_file("in/a.tif", whole[:start] + bytes(50) + whole[start + 50 :])
    write_file("in/b.tif", whole)
    (problem,) = command("predict", 1, source="in", tile=512, save_crop=True).summary["unreadable"]
    assert "a.tif: is damaged" in problem
    found = [Path(row["source"]).stem for row in read_table("runs/predict/exp/detections.csv")]
    assert 10 < found.count("a") < found.count("b")
