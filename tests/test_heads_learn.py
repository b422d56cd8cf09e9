"""Each kind of head learns rendered scenes, behind one small body. The CSL head does so in test_training.py."""

import pytest
from helpers import write_file

from yolo_obb import YOLO
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.rectangles import upright_corners, upright_hulls

BODY = """
reg_max: {bins}
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [24, 3, 2]]
  - [-1, 1, Conv, [32, 3, 1]]
  - [-1, 1, Conv, [48, 3, 2]]
  - [-1, 2, Conv, [48, 3, 1]]
  - [[-1], 1, {head}]
recipe: {{imgsz: native, crop: 96, nbs: 16, optimizer: AdamW, lr0: 0.008, warmup_epochs: 0, warmup_steps: 20, mosaic: 0,
  scale: 0.1, flipud: 0.5}}
"""


def with_upright_labels(scenes, folder):
    for name in ("train", "val"):
        split = load_split(read_dataset(scenes), name)
        for index, image in enumerate(split.images):
            labels = split.labels(index)
            hulls = Boxes.of([upright_corners(*hull) for hull in upright_hulls(labels.corners)], labels.classes)
            write_labels(folder / "labels" / f"{image[-8:-4]}.txt", hulls, *split.sizes[index])
    return write_file("upright.yaml", f"base: {scenes}\nlabels: {folder / 'labels'}")


@pytest.mark.usefixtures("no_compiling")
@pytest.mark.parametrize("head", ["DirectSoftmaxOBB, [nc]", "CSLHead, [nc]", "DSCHead, [nc]", "OBB26, [nc, 1]"])
def test_it_learns_angles_from_upright_labels(head, scenes, tmp_path):
    model = YOLO(write_file("model.yaml", BODY.format(head=head, bins=1)))
    model.train(data=with_upright_labels(scenes, tmp_path), epochs=8, val=False, plots=False)
    # Against the true labels, a perfect upright box scores under 0.3.
    assert model.val(data=scenes, single_cls=True).map50 > 0.7


@pytest.mark.usefixtures("no_compiling")
@pytest.mark.parametrize(
    ("head", "bins"),
    [
        ("DSCHead, [nc, dsc]", 1),
        ("DSCHead, [nc, four-value, ideal]", 1),
        ("DSCHead, [nc, gliding, sigmoid]", 1),
        ("DSCHead, [nc, upright]", 1),
        ("OBB, [nc, 1]", 16),
        ("OBB26, [nc, 1]", 1),
    ],
)
def test_it_learns_rendered_scenes(head, bins, scenes, tmp_path):
    data = with_upright_labels(scenes, tmp_path) if "upright" in head else scenes
    model = YOLO(write_file("model.yaml", BODY.format(head=head, bins=bins)))
    metrics = model.train(data=data, epochs=4, val=False, plots=False)
    assert metrics.map50 > 0.7
