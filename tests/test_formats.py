import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import load, polygon_xml, tags, voc_xml, write_blank, write_file

from yolo_obb import InputError
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.rectangles import to_rectangles

BOX = (320, 256, 100, 20, 45)
R = math.sqrt(0.5)
# Worked out by hand: the long edge runs down and to the right.
CORNERS = [
    320 - 40 * R,
    256 - 60 * R,
    320 + 60 * R,
    256 + 40 * R,
    320 + 40 * R,
    256 + 60 * R,
    320 - 60 * R,
    256 - 40 * R,
]
TEXT = " ".join(map(str, CORNERS))
POINTS = np.reshape(CORNERS, (4, 2))
DIOR_R = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
ROTATION = f"<attributes>{tags('attribute', name='rotation', value=45)}</attributes>"
LS_SIZE = {"original_width": 640, "original_height": 512}
LS_BOX = {"x": CORNERS[0] / 6.4, "y": CORNERS[1] / 5.12, "width": 100 / 6.4, "height": 20 / 5.12, "rotation": 45}


def coco(image="a.jpg", **annotation):
    images, categories = [{"id": 7, "file_name": image, "width": 640, "height": 512}], [{"id": 3, "name": "Bus"}]
    annotations = [{"image_id": 7, "category_id": 3, **annotation}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


def cvat(shape, name="a.jpg"):
    return f'<annotations>\n<image name="{name}" width="640" height="512">{shape}</image></annotations>'


def label_studio(*values, image="/data/upload/3/0a1b2c3d-a.jpg"):
    result = [LS_SIZE | {"id": "r", "value": value} for value in values]
    annotations = [{"result": [], "updated_at": "2024"}, {"result": result, "updated_at": "2025"}]
    return json.dumps([{"data": {"image": image}, "annotations": [*annotations, {"was_cancelled": True}]}])


SAVED = [
    ("yolo", "labels/a.txt", "1 " + " ".join(map(str, (POINTS / (640, 512)).ravel()))),
    ("dota", "labelTxt/a.txt", f"imagesource:Google Earth\r\ngsd:null\r\n{TEXT} bus 0\r\n"),
    ("dota", "labels/a.txt", TEXT.replace(" ", ",") + ",BUS"),
    ("ucas-aod", "images/a.txt", f"bus  {TEXT}\t45\t1\t2\t3\t4\t\n"),
    ("voc", "Annotations/a.xml", voc_xml(("bus", tags("robndbox", cx=320, cy=256, w=100, h=20, angle=math.pi / 4)))),
    ("voc", "images/a.XML", "\ufeff" + voc_xml((" Bus\n", polygon_xml(BOX)), size=(0, 0))),
    ("voc", "labels/a.xml", voc_xml(("bus", tags("robndbox", **dict(zip(DIOR_R, CORNERS, strict=True)))))),
    ("voc", "labels/a.xml", voc_xml(("bus", tags("bndbox", xmin=270, ymin=246, xmax=370, ymax=266) + ROTATION))),
    ("voc", "annotations.xml", cvat('<box label="bus" xtl="270" ytl="246" xbr="370" ybr="266" rotation="45"/>')),
    ("voc", "annotations.xml", cvat(f'<polygon label="bus" points="{";".join(f"{x},{y}" for x, y in POINTS)}"/>', "a")),
    ("dronevehicle", "labels/a.xml", voc_xml(("bus", polygon_xml((420, 356, 100, 20, 45))), size=(712, 840))),
    ("coco", "images/_annotations.coco.json", coco(segmentation=[CORNERS], bbox=[0, 0, 9, 9])),
    ("coco", "annotations/instances_val.json", coco("C:\\x\\a.jpg", segmentation=[[*CORNERS, 320, 256]])),
    ("coco", "any.json", coco(bbox=[320, 256, 100, 20, math.pi / 4], segmentation=[])),
    ("coco", "any.json", coco(bbox=[270, 246, 100, 20], attributes={"rotation": 45})),
    ("label-studio", "export.json", label_studio(LS_BOX | {"rectanglelabels": ["bus"]})),
    ("label-studio", "export.json", label_studio(LS_BOX, LS_BOX | {"labels": ["bus"]}, image="/x/?d=a%20b/a.jpg")),
    (
        "label-studio",
        "export.json",
        label_studio({"points": (POINTS / (6.4, 5.12)).tolist(), "polygonlabels": ["bus"]}),
    ),
    (
        "label-studio",
        "min.json",
        json.dumps([{"image": "a.jpg", "label": [LS_SIZE | LS_BOX | {"rectanglelabels": ["bus"]}]}]),
    ),
]


@pytest.fixture(autouse=True)
def one_image(in_scratch_folder):
    write_blank("images/a.jpg")


def assert_is_the_box(split, index=0):
    assert to_rectangles(split.labels(index).corners).tolist() == [pytest.approx(BOX, abs=0.01)]
    assert split.labels(index).classes.tolist() == [1]


@pytest.mark.parametrize(("format", "path", "content"), SAVED, ids=[f"{i}-{case[0]}" for i, case in enumerate(SAVED)])
def test_every_format_gives_the_same_rectangle(format, path, content):
    write_file(path, content)
    split = load(format=format)
    assert_is_the_box(split)
    assert split.findings == []


@pytest.mark.parametrize("format", ["yolo", "dota", "coco"])
def test_conversion_keeps_boxes_names_and_folders(format, command):
    for folder in ("x", "y"):
        write_blank(f"images/{folder}/a.jpg")
    write_file("labelTxt/x/a.txt", f"{TEXT} school bus 0")
    write_file("labelTxt/y/a.txt", f"{TEXT} car 1")
    load(format="dota", names=["car", "school bus"])
    outcome = command("prepare", data="data.yaml", format=format)
    split = load_split(read_dataset(outcome.summary["data"]), "val")
    assert [len(split.labels(index)) for index in range(3)] == [0, 1, 1]
    assert_is_the_box(split, 1)
    assert split.labels(2).ignored.tolist() == [format != "yolo"]
    assert ("1 difficult objects" in outcome.err) == (format == "yolo")
    assert Path(split.images[1]).read_bytes() == Path("images/x/a.jpg").read_bytes()


@pytest.mark.parametrize(
    ("format", "path", "content"),
    [
        ("dota", "labelTxt/a.txt", f"{TEXT} bus 2"),
        ("voc", "labels/a.xml", voc_xml(("bus", "<difficult>1</difficult>" + polygon_xml(BOX)))),
        ("coco", "a.json", coco(segmentation=[CORNERS], iscrowd=1)),
    ],
)
def test_difficult_objects_are_marked(format, path, content):
    write_file(path, content)
    assert load(format=format).boxes.ignored.tolist() == [True]


def test_ucas_aod_takes_the_class_from_the_folder():
    for folder in ("CAR", "BUS"):
        write_blank(f"{folder}/P0001.png")
        write_file(f"{folder}/P0001.txt", f"{TEXT} 45 1 2 3 4")
    assert load(format="ucas-aod", val=["BUS", "CAR"]).boxes.classes.tolist() == [1, 0]


def test_angles_in_degrees_are_not_guessed():
    write_file("a.json", coco(bbox=[320, 256, 100, 20, -45]))
    with pytest.raises(InputError, match="angles: degrees-anticlockwise"):
        load(format="coco")
    assert_is_the_box(load(format="coco", angles="degrees-anticlockwise"))


def test_labels_for_a_resized_image_are_scaled_and_reported():
    write_file("labels/a.xml", voc_xml(("bus", polygon_xml((640, 512, 200, 40, 45))), size=(1024, 1280)))
    split = load(format="voc")
    assert_is_the_box(split)
    assert [finding.kind for finding in split.findings] == ["repaired"]


def test_voc_image_sets_share_one_folder_of_labels():
    for name in "abc":
        write_blank(f"JPEGImages/{name}.jpg")
        write_file(f"Annotations/{name}.xml", voc_xml(("bus", polygon_xml(BOX))))
    split = load(format="voc", val=str(write_file("ImageSets/Main/val.txt", "b\n")))
    assert (len(split), split.findings) == (1, [])
    assert_is_the_box(split)


def test_a_collection_reports_what_only_one_side_has():
    write_blank("images/unlisted.jpg")
    write_blank("other/b.jpg")
    content = json.loads(coco(segmentation=[CORNERS]))
    content["images"] += [{"id": 8, "file_name": "b.jpg"}, {"id": 9, "file_name": "gone.jpg"}]
    write_file("all.json", json.dumps(content))
    write_file("unrelated.json", "{}")
    split = load(format="coco", labels="all.json", train="other")
    assert len(split) == 1
    assert [(Path(finding.where).name, finding.cause[:12]) for finding in split.findings] == [
        ("unlisted.jpg", "not labelled"),
        ("all.json (gone.jpg)", "labels with "),
    ]


@pytest.mark.parametrize(
    ("format", "path", "content", "message"),
    [
        ("dota", "labels/a.txt", f"gsd:1\n{TEXT}", "a.txt:2: has 8 columns"),
        ("voc", "labels/a.xml", "<annotation>\n<object>", "a.xml:2: not valid XML"),
        ("voc", "labels/a.xml", voc_xml(("bus", tags("bndbox", xmin=1))), "a.xml:2: <bndbox> has no <ymin>"),
        ("voc", "labels/a.xml", voc_xml(("bus", tags("robndbox", cx=9, cy=9, w=9, h=9, angle=45))), "not in radians"),
        ("voc", "labels/a.xml", voc_xml(size=(640, 512)), "for an image of 512x640, not 640x512"),
        ("voc", "annotations.xml", "<annotations><track/></annotations>", "Export the task as 'CVAT for images'"),
        ("coco", "a.json", '{\n"images": [', "a.json:2: not valid JSON"),
        ("coco", "a.json", "[]", "a.json: is not COCO JSON"),
        ("coco", "a.json", coco(), "a.json: a.jpg: the key 'bbox' is missing"),
        ("label-studio", "a.json", coco(), "a.json: is not a Label Studio JSON export"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(format, path, content, message):
    write_file(path, content)
    with pytest.raises(InputError, match=re.escape(message)):
        load(format=format)


def test_images_with_one_name_in_two_splits_never_share_labels():
    for split in ("train", "val"):
        write_blank(f"pictures/{split}/a.jpg")
    keys = {"train": "pictures/train", "val": "pictures/val"}
    write_file("annotations/instances_train.json", coco(segmentation=[CORNERS]))
    assert_is_the_box(load("train", format="coco", **keys))
    with pytest.raises(InputError, match="found no coco labels"):
        load(format="coco", **keys)

    content = json.loads(coco("val/a.jpg", segmentation=[CORNERS]))
    content["images"].append({"id": 8, "file_name": "train/a.jpg"})
    write_file("both.json", json.dumps(content))
    train, val = (load(split, format="coco", labels="both.json", **keys) for split in keys)
    assert (len(train.boxes), len(val.boxes), train.findings, val.findings) == (0, 1, [], [])

    write_file("mirror/val/a.txt", f"{TEXT} bus 0")
    assert_is_the_box(load(format="dota", labels="mirror", **keys))
    write_file("flat/a.txt", f"{TEXT} bus 0")
    with pytest.raises(InputError, match="another image has the same label file"):
        load(format="dota", labels="flat", **keys)
