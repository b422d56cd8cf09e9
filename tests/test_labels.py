import numpy as np
import pytest
from helpers import boxes, write_blank, write_yaml

from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.rectangles import to_rectangles


def test_a_label_over_the_edge_costs_nothing(tmp_path):
    rectangles = [(648, 256, 40, 16, 30), (100, 100, 40, 16, 0)]
    write_blank("images/a.jpg")
    write_labels(tmp_path / "labels/a.txt", boxes(*rectangles), 512, 640)
    split = load_split(read_dataset(write_yaml("data.yaml", val="images", names=["car"])), "val")
    assert to_rectangles(split.labels(0).corners) == pytest.approx(np.array(rectangles), abs=1e-3)
    assert split.findings == []
