"""detections.geojson: boxes on a georeferenced source, as RFC 7946 has them."""

import json
from pathlib import Path

import numpy as np

from yolo_obb.geometry.rectangles import to_corners, to_rectangles
from yolo_obb.inference.results import Result
from yolo_obb.media.rasters import Raster, metres_apart
from yolo_obb.utils import files


def features(result: Result, raster: Raster) -> list[str]:
    boxes = result.detections
    rings = raster.to_degrees(to_corners(to_rectangles(boxes.corners)))
    sides = np.sort(metres_apart(rings[:, :2], rings[:, 1:3]), axis=1)
    (east, north), (next_east, next_north) = (rings[:, 1] - rings[:, 0]).T, (rings[:, 2] - rings[:, 1]).T
    is_clockwise = east * next_north < north * next_east
    rings[is_clockwise] = rings[is_clockwise, ::-1]
    columns = rings[:, [0, 1, 2, 3, 0]].round(8), boxes.classes, boxes.scores.round(5), sides.round(2)
    found = []
    for ring, index, score, (width, length) in zip(*(column.tolist() for column in columns), strict=True):
        facts = {
            "source": result.path,
            "class": result.names[index],
            "score": score,
            "length_m": length,
            "width_m": width,
        }
        geometry = {"type": "Polygon", "coordinates": [ring]}
        found.append(json.dumps({"type": "Feature", "geometry": geometry, "properties": facts}))
    return found


def write_collection(path: Path, all_features: list[str]) -> None:
    files.write(path, '{"type": "FeatureCollection", "features": [\n' + ",\n".join(all_features) + "\n]}\n")
