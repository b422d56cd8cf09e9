"""YOLO-OBB text and the dataset YAML as people save them, and the index's cache."""

import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import boxes, load, write_blank, write_file, write_yaml

from yolo_obb import InputError
from yolo_obb.datasets import indexing
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry.rectangles import to_rectangles

ROW = "1 0.25 0.25 0.5 0.25 0.5 0.375 0.25 0.375"
RECTANGLE = [240, 160, 160, 64, 0]


@pytest.fixture(autouse=True)
def two_images(in_scratch_folder):
    for name in "ab":
        write_blank(f"images/{name}.jpg")
        write_file(f"labels/{name}.txt", ROW)


def test_a_label_over_the_edge_costs_nothing(tmp_path):
    rectangles = [(648, 256, 40, 16, 30), (100, 100, 40, 16, 0)]
    write_labels(tmp_path / "labels/a.txt", boxes(*rectangles), 512, 640)
    split = load()
    assert to_rectangles(split.labels(0).corners) == pytest.approx(np.array(rectangles), abs=1e-3)
    assert split.findings == []


@pytest.mark.parametrize(
    ("text", "repairs"),
    [
        (f"{ROW}\r\n", 0),
        (f"{ROW}\r", 0),
        (f"\ufeff{ROW}\n", 0),
        (f"\n \n  {ROW} \n\n", 0),
        (f"# a comment\n{ROW}", 0),
        (ROW.replace(" ", "\t"), 0),
        (ROW.replace(" ", ","), 0),
        (ROW.replace(" ", ", "), 0),
        (ROW.replace(" ", ";") + "\n;;;\n", 0),
        (ROW.replace(" ", "\u00a0"), 0),
        (" ".join(f"{float(field):e}" for field in ROW.split()), 0),
        (f"{ROW} 0.9", 0),
        ("1 0.375 0.3125 0.25 0.125", 0),
        ("1 160 128 320 128 320 192 160 192", 1),
    ],
)
def test_text_as_people_save_it(text, repairs):
    write_file("labels/a.txt", text)
    split = load()
    assert to_rectangles(split.labels(0).corners).tolist() == [pytest.approx(RECTANGLE)]
    assert split.labels(0).classes.tolist() == [1]
    assert [finding.kind for finding in split.findings] == ["repaired"] * repairs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ROW}\n1 0.5 0.5 0.1 0.1 0.3", "a.txt:2: has 6 columns"),
        (ROW.replace(".", ","), "a.txt:1: '0,25' is not a number; write decimals with a point"),
        (ROW.replace("0.5", "nan"), "a.txt:1: 'nan' is not a finite number"),
        ("1.5" + ROW[1:], "a.txt:1: the first column must be a class number"),
        ("1 240 160 160 64", "a.txt:1: has five columns in pixels"),
        (f"{ROW}\n1 160 128 320 128 320 192 160 192", "a.txt:2: is in pixels, but other rows"),
        (ROW.encode("utf-16"), "a.txt: is not UTF-8 text"),
    ],
)
def test_text_that_cannot_be_read_costs_its_image_and_is_named(text, message, command):
    write_file("labels/a.txt", text)
    split = load()
    assert [Path(image).name for image in split.images] == ["b.jpg"]
    assert message in split.unreadable[0]
    assert command("check", 1, data="data.yaml", plots=False).summary["skipped"] == split.unreadable
    write_file("labels/b.txt", text)
    assert message in command("check", 2, data="data.yaml").err


def test_nothing_is_dropped_without_being_counted():
    write_file("labels/a.txt", f"{ROW}\n7{ROW[1:]}\n0 .1 .1 .1 .1 .1 .2 .1 .2\n0 1.1 .1 1.2 .1 1.2 .2 1.1 .2")
    write_file("labels/gone.txt", ROW)
    write_file("labels/classes.txt", "car\nbus")
    write_blank("images/bare.jpg")
    write_blank("images/b.png")
    split = load()
    assert [Path(image).name for image in split.images] == ["a.jpg", "bare.jpg"]
    assert split.counts() == {"car": 0, "bus": 1}
    assert {(Path(finding.where).name, finding.cause) for finding in split.findings} == {
        ("a.txt:2", "class '7' is not in `names`"),
        ("a.txt:3", "box with no area"),
        ("a.txt:4", "box wholly outside the image"),
        ("gone.txt", "label file with no image"),
        ("bare.jpg", "no label file, so taken as background"),
        ("b.jpg", "another image has the same label file"),
        ("b.png", "another image has the same label file"),
    }


def test_letter_case_spaces_and_other_scripts_in_paths():
    write_blank("мои данные/Images/День 1/车.v2.JPG")
    write_file("мои данные/LABELS/День 1/车.V2.TXT", ROW)
    write_file("мои данные/Images/._junk.jpg", "")
    split = load(val="мои данные/images")
    assert (len(split), len(split.boxes), split.findings) == (1, 1, [])


@pytest.mark.parametrize(
    "text",
    [
        "val: images\nnames: {1: bus, 0: car}",
        "\ufeffval:\r\n  - images\r\nnames:\r\n  - car\r\n  - bus\r\ntest:\r\n",
        "val: ../images\nnc: 2\nnames: ['car', 'bus']\nroboflow: {version: 3}\ndownload: import os",
        "path: labels\nval: ..\\images\nnames: [car, bus]",
        "val: list.txt\nnames: [car, bus]\nformat: YOLO",
        "val: images\nnames: [car, bus]".encode("utf-16"),
    ],
)
def test_yaml_as_people_write_it(text):
    write_file("list.txt", f"./images/a.jpg\r\n\r\n{Path('images/b.jpg').absolute()}\r\n")
    assert load_split(read_dataset(write_file("data.yaml", text)), "val").counts() == {"car": 0, "bus": 2}


def test_class_names_stay_text():
    assert read_dataset(write_file("data.yaml", "names: [no, 007, 1.10]")).names == ["no", "007", "1.10"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"names": {0: "car", 2: "bus"}}, "with no gaps"),
        ({"names": ["car", "Car"]}, "two classes have the same name"),
        ({"nc": 3}, "nc is 3, but `names` lists 2"),
        ({"fromat": "dota"}, "unknown key 'fromat'. Did you mean 'format'?"),
        ({"format": "dotta"}, "Did you mean 'dota'?"),
        ({"format": "voc"}, "found no voc labels"),
        ({"format": "dota"}, "a.txt:1: has 9 columns and no class"),
        ({"val": "nowhere"}, "nowhere does not exist"),
        ({"aliases": {"van": "cra"}}, "aliases: 'cra' is not in `names`"),
        ({"settings": {"plugins": "evil.py"}}, "only the caller can set 'plugins'"),
    ],
)
def test_a_mistake_in_the_yaml_is_named(keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(**keys)


def test_aliases_and_ignore():
    assert load(aliases={"Bus": "car"}).counts() == {"car": 2, "bus": 0}
    split = load(ignore="bus")
    assert (len(split), len(split.boxes), [finding.kind for finding in split.findings]) == (2, 0, ["skipped"] * 2)


def test_the_index_is_cached_away_from_the_data_and_never_stale(monkeypatch):
    reads, read = [], indexing._Indexer.read
    monkeypatch.setattr(indexing._Indexer, "read", lambda indexer: reads.append(1) or read(indexer))
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)  # as if no file were fresh
    first, again = load(), load()
    assert (len(reads), again.images, again.boxes.corners.tolist()) == (1, first.images, first.boxes.corners.tolist())
    time.sleep(0.05)
    before = os.stat("labels/a.txt")
    write_file("labels/a.txt", "0" + ROW[1:])  # the same size, and then the same time
    os.utime("labels/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load().counts() == {"car": 1, "bus": 1}
    write_blank("images/a.jpg", 256, 320)
    assert load().sizes.tolist() == [[256, 320], [512, 640]]
    assert {path.name for path in Path().rglob("*.*")} == {"a.jpg", "b.jpg", "a.txt", "b.txt", "data.yaml"}


def test_check_counts_draws_and_finds_shared_images(command):
    write_blank("more/images/other.jpg", 100, 100)
    write_file("more/images/renamed.jpg", Path("images/a.jpg").read_bytes())
    write_file("more/labels/renamed.txt", ROW)
    outcome = command("check", data=write_yaml("d.yaml", train="images", val="more/images", names=["$a^", "<b>"]))
    assert outcome.summary["splits"]["val"] == {
        "images": 2,
        "objects": {"$a^": 0, "<b>": 1},
        "difficult": 0,
        "upright": 0,
        "ignored_regions": 0,
    }
    assert [Path(shared["val"]).name for shared in outcome.summary["shared"]] == ["renamed.jpg"]
    assert "in both train and val" in outcome.err
    assert len(outcome.summary["repairs"]) == 1
    written = {path.name for path in Path("runs/check/exp").iterdir()}
    assert written == {"check.json", "labels.png", "train_labels.jpg", "val_labels.jpg"}


def test_a_repeated_row_and_a_folder_without_labels_are_reported():
    write_file("labels/a.txt", f"{ROW}\n0{ROW[1:]}\n{ROW}")
    write_blank("elsewhere/c.jpg")
    kept = [finding for finding in load(val=["images", "elsewhere"]).findings if finding.kind == "kept"]
    assert [Path(finding.where).name for finding in kept] == ["a.txt:3", "elsewhere"]
