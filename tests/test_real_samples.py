"""Real files of each format. Set YOLO_OBB_SAMPLES to a folder that holds these subfolders."""

import os
from pathlib import Path

import pytest
from helpers import iou_matrix, load

SAMPLES = Path(os.environ.get("YOLO_OBB_SAMPLES", "")).absolute()
pytestmark = pytest.mark.skipif("YOLO_OBB_SAMPLES" not in os.environ, reason="YOLO_OBB_SAMPLES is not set")


@pytest.mark.parametrize(
    ("folder", "format", "counts"),
    [
        ("dota/images", "dota", {"ship": 531, "harbor": 5, "small-vehicle": 275, "large-vehicle": 82}),
        ("ucas-aod", "ucas-aod", {"car": 19, "plane": 31}),
        ("dronevehicle", "dota", {"car": 10, "truck": 9, "freight car": 1}),
        ("rolabelimg", "voc", {"car": 21, "person": 1}),
        ("4k", "yolo", {"car": 62, "bus": 2, "truck": 1, "motorcycle": 1}),
    ],
)
def test_counts(folder, format, counts):
    assert load(val=str(SAMPLES / folder), format=format, names=list(counts)).counts() == counts


def test_rolabelimg_agrees_with_its_json_twin():
    xml, twin = (
        load(val=str(SAMPLES / "rolabelimg"), format=format, names=["car", "person"]) for format in ("voc", "coco")
    )
    assert xml.starts.tolist() == twin.starts.tolist()
    for index in range(len(xml)):
        assert iou_matrix(xml.labels(index).corners, twin.labels(index).corners).max(1).min() > 0.999
