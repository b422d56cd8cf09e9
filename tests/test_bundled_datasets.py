"""The papers' datasets, on small trees in the layout of each download."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import boxes, polygon_xml, read_table, tags, voc_xml, write_blank, write_file

from yolo_obb import config
from yolo_obb.checkpoints.native import read_metadata
from yolo_obb.config import catalog
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats import yolo
from yolo_obb.datasets.formats.dota import write_labels
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.mivehicle import select_images
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.inference.views import Scaling
from yolo_obb.loader import open_model, open_pipeline
from yolo_obb.media.images import write_image

VEHICLE = polygon_xml((420, 356, 40, 16, 30))
ROOT = Path("datasets/DroneVehicle")


def drone_frame(path, seed):
    picture = np.random.default_rng(seed).integers(60, 90, (512, 640, 3), dtype=np.uint8)
    picture = picture[..., 0] if seed % 2 else picture  # infrared files have one channel or three
    write_image(path, cv2.copyMakeBorder(picture, *[100] * 4, cv2.BORDER_CONSTANT, value=[255] * 3))


@pytest.fixture
def dronevehicle():
    """Three pairs a split, with 2 visible and 5 infrared labels each; in `train`, every defect of the real one."""
    for offset, split in enumerate(("train", "val", "test")):
        for number in (1, 2, 3):
            for kind, count in (("", 2), ("r", 5)):
                drone_frame(ROOT / split / f"{split}img{kind}" / f"{number:05}.jpg", 100 * offset + 10 * number + count)
                xml = voc_xml(*[("car", VEHICLE)] * count, size=(712, 840))
                write_file(ROOT / split / f"{split}label{kind}" / f"{number:05}.xml", xml)
    misspelt = [(name, VEHICLE) for name in ("feright_car", "feright car", "feright", "truvk", "*")]
    others = [("bus", tags("bndbox", xmin=200, ymin=200, xmax=260, ymax=220)), ("van", tags("point", x=300, y=300))]
    write_file(ROOT / "train/trainlabelr/00001.xml", voc_xml(*misspelt, *others, size=(712, 840)))
    write_file(ROOT / "train/trainlabelr/00009.xml", voc_xml(("car", VEHICLE), size=(712, 840)))
    cut = ROOT / "train/trainimgr/00003.jpg"
    cut.write_bytes(cut.read_bytes()[:9000])


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("name", sorted(path.name for path in catalog.bundled("data").glob("*.yaml")))
def test_a_missing_download_gets_one_message(name, command):
    message = command("train", 2, model="mldet.yaml", data=name).err
    assert message.count("\n") == 1
    assert "https://" in message
    assert f"Put it in {Path('datasets').absolute()}" in message
    assert list(Path().iterdir()) == []


def test_dronevehicles_defects_are_mended_or_reported(dronevehicle):
    split = load_split(read_dataset("dronevehicle.yaml"), "train")
    assert split.counts() == {"car": 5, "truck": 1, "bus": 1, "van": 0, "freight_car": 3}
    assert {
        Path(finding.where).name: finding.cause[:24]
        for finding in split.findings
        if finding.kind in ("skipped", "unreadable")
    } == {
        "00001.xml:6": "class '*' is not in `nam",
        "00001.xml:8": "object with no box, such",
        "00003.jpg": "is not a readable image:",
        "00009.xml": "label file with no image",
    }
    assert sum(finding.kind == "repaired" for finding in split.findings) == 4


@pytest.mark.parametrize("name", ["dronevehicle", "mivehicle"])
def test_the_border_is_cut_and_each_modality_keeps_its_own_labels(name, dronevehicle):
    for suffix, count in (("", 5), ("-visible", 2)):
        split = load_split(ready_dataset(Path(f"{name}{suffix}.yaml")), "val")
        assert split.image(0).shape == (512, 640, 3)
        assert split.image(0).max() < 200
        assert to_rectangles(split.labels(0).corners) == pytest.approx(
            np.array([(320, 256, 40, 16, 30)] * count), abs=0.01
        )


def test_the_promised_command_then_val_then_predict(dronevehicle, command):
    before = snapshot(ROOT)
    # The paper's recipe on a narrow copy of its network, to keep this quick.
    model = write_file("narrow.yaml", "base: mldet.yaml\nwidth_multiple: 0.125")
    outcome = command("train", model=model, data="mivehicle.yaml", epochs=1, batch=2, plots=False)
    assert "approximates" in outcome.err
    assert "00003.jpg" in outcome.err
    assert command("val", plots=False).summary["images"] == 3
    assert command("predict", model=outcome.summary["model"], source=ROOT / "test/testimgr").summary["frames"] == 3
    assert snapshot(ROOT) == before

    pairs = read_table("datasets/MiVehicle/images.csv")
    assert [pair["split"] for pair in pairs] == ["train"] * 2 + ["val"] * 3 + ["test"] * 3
    assert all(pair["infrared"] == pair["visible"].replace("img/", "imgr/") for pair in pairs)
    assert all(pair["infrared"].startswith(pair["split"]) for pair in pairs)
    assert command("val", 1, data="dronevehicle.yaml", split="train", plots=False).summary["trained_on_images"] == 2
    assert "already prepared" in command("prepare", 2, data="mivehicle-visible.yaml").err

    metadata = read_metadata(Path(outcome.summary["model"]))
    scaling = Scaling(**{name: getattr(metadata, name) for name in config.SCALING_KEYS})
    papers = Scaling((736, 864)).factor(712, 840)
    assert [scaling.factor(712, 840), scaling.factor(512, 640)] == pytest.approx([papers, papers])


def test_saved_predictions_are_shares_of_the_file_with_its_border(dronevehicle, command):
    for number in (1, 2, 3):
        yolo.write_labels(Path(f"found/{number:05}.txt"), boxes((420, 356, 40, 16, 30)), 712, 840, scores=True)
    summary = command("val", predictions="found", data="dronevehicle-visible.yaml", save_txt=True, plots=False).summary
    assert summary["mAP50-95"] == 0.5  # each image has its label twice
    assert Path("runs/val/exp/labels/00001.txt").read_text() == Path("found/00001.txt").read_text()


def test_the_draw_follows_the_seed_and_nears_the_papers_shares():
    random = np.random.default_rng(0)
    counts = random.poisson((22, 1.5, 3, 2, 1), (6000, 5)) * (random.random((6000, 5)) < (1, 0.4, 0.4, 0.3, 0.3))
    counts[:, 0] = counts[:, 0] * random.exponential(1, 6000)
    shares = np.array([0.48, 0.19, 0.15, 0.10, 0.08])
    first, again, other = (select_images(counts, shares, 800, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == 800
    assert counts[:, 0].sum() / counts.sum() > 0.85
    assert counts[first].sum(0) / counts[first].sum() == pytest.approx(shares, abs=0.03)


@pytest.mark.usefixtures("no_compiling")
def test_dota_is_tiled_for_training_and_scored_whole(command):
    names = read_dataset("dota.yaml").names
    for split, shade in (("train", 60), ("val", 90), ("test", 120)):
        write_image(Path(f"download/{split}/images/P{shade}.png"), np.full((1000, 2000, 3), shade, np.uint8))
        if split != "test":
            labels = boxes((1020, 500, 120, 30, 0), (100, 100, 40, 16, 0), classes=4)
            write_labels(Path(f"download/{split}/labelTxt/P{shade}.txt"), labels, names)
    for name in ("dota.yaml", "dota-lodet.yaml"):
        command("prepare", data=name, source="download")
    tiles = load_split(read_dataset("dota.yaml"), "train")
    assert [Path(path).stem for path in tiles.images] == [f"P60__1__{left}___0" for left in (0, 824, 976)]
    assert to_rectangles(tiles.labels(1).corners).tolist() == [pytest.approx([196, 500, 120, 30, 0])]
    assert tiles.boxes.ignored.tolist() == [True, False, False, False]
    assert [Path(path).stem for path in read_dataset("dota-lodet.yaml").images("train")] == [
        "P60__1__0___0",
        "P60__1__650___0",
        "P60__1__650___200",
    ]

    model = write_file("narrow.yaml", "base: mldet.yaml\nwidth_multiple: 0.125")
    summary = command("train", model=model, data="dota-trainval.yaml", epochs=1, imgsz=128, plots=False).summary
    assert (summary["images"], summary["trained_on_images"]) == (1, 1)
    assert {key: summary["protocol"][key] for key in ("ap", "tile")} == {"ap": "11-point", "tile": 1024}
    assert "save_dota=True" in command("val", 2, split="test").err
    assert command("check", data="dota.yaml", plots=False).summary["splits"]["test"]["images"] == 1
    assert command("val", imgsz=64, plots=False).summary["protocol"]["tile"] == 1024
    assert open_pipeline(open_model(Path(summary["model"])), config.Predict(imgsz=640)).scaling.scaled(512, 640) == (
        512,
        640,
    )
    write_file("download/train/labelTxt/P60.txt", "")
    assert "P60.txt was edited" in command("check", 2, data="dota.yaml").err


def test_ucas_aod_is_dealt_with_a_seed(command, monkeypatch):
    for folder, count in (("CAR", 510), ("PLANE", 1000)):
        for number in range(count):
            write_blank(f"UCAS_AOD/{folder}/P{number:04}.png", 20, 20)
            write_file(f"UCAS_AOD/{folder}/P{number:04}.txt", "1 1 9 1 9 5 1 5 0 1 1 8 4")
    dealt = []
    for home, seed in (("a", 0), ("b", 0), ("c", 1)):
        monkeypatch.setenv("YOLO_OBB_DATASETS", home)
        command("prepare", data="ucas-aod.yaml", source="UCAS_AOD", seed=seed)
        dealt.append([read_dataset("ucas-aod.yaml").images(split) for split in ("train", "val", "test")])
    assert [len(images) for images in dealt[0]] == [755, 302, 453]
    assert len({path for images in dealt[0] for path in images}) == 1510
    assert dealt[0] == dealt[1] != dealt[2]
    assert load_split(read_dataset("ucas-aod.yaml"), "val").counts() == {"car": 102, "plane": 200}


def test_dior_reads_upright_boxes_and_dior_r_oriented_ones():
    for folder, name in (("JPEGImages-trainval", "00001"), ("JPEGImages-test", "11726")):
        write_blank(f"datasets/DIOR/{folder}/{name}.jpg")
        upright = voc_xml(("expressway-service-area", tags("bndbox", xmin=10, ymin=10, xmax=50, ymax=30)))
        write_file(f"datasets/DIOR/Annotations/Horizontal Bounding Boxes/{name}.xml", upright)
        write_file(f"datasets/DIOR/Annotations/Oriented Bounding Boxes/{name}.xml", voc_xml(("ship", VEHICLE)))
    for name, index, degrees in (("dior.yaml", 7, 0), ("dior-r.yaml", 13, 30)):
        split = load_split(read_dataset(name), "train")
        assert (split.boxes.classes.tolist(), split.findings) == ([index], [])
        assert to_rectangles(split.boxes.corners)[0, 4] == pytest.approx(degrees)
