import json
import shutil
from pathlib import Path

import pytest
from helpers import write_blank, write_file, write_yaml

ROW = "0 0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2"


def test_saved_predictions_score_as_the_model_did(command, weights, scenes):
    direct = command("val", model=weights, save_txt=True).summary
    assert json.loads(Path("runs/val/exp/metrics.json").read_text()) == direct
    saved = command("val", predictions="runs/val/exp/labels", data=scenes, plots=False).summary
    assert direct["mAP50"] > 0.9
    assert (saved["mAP50"], saved["mAP50-95"]) == pytest.approx((direct["mAP50"], direct["mAP50-95"]), abs=1e-6)


def test_alone_it_scores_the_newest_run_and_says_which(command, trained):
    assert "no training run" in command("val", 2).err
    for name in ("newer", "older")[::-1]:
        shutil.copytree(trained, f"runs/train/{name}", copy_function=shutil.copy)
    outcome = command("val", plots=False)
    assert str(Path("runs/train/newer/weights/best.safetensors")) in outcome.err
    assert outcome.summary["images"] == 24


def test_it_says_when_images_were_trained_on_even_under_other_names(command, weights, scenes):
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        for source, name in (("train/0003", "a"), ("val/0201", "b")):
            write_file(f"{kind}/{name}.{suffix}", (scenes.parent / kind / f"{source}.{suffix}").read_bytes())
    outcome = command(
        "val", model=weights, data=write_yaml("d.yaml", val="images", names=["car", "truck"]), plots=False
    )
    assert "trained on 1 of these 2 images" in outcome.err
    assert "trained on" not in command("val", model=weights, plots=False).err


def test_classes_are_paired_by_name(model, scenes):
    shutil.copytree(scenes.parent / "images/val", "images")
    for path in (scenes.parent / "labels/val").iterdir():
        write_file(
            f"labels/{path.name}", "".join(f"{2 - int(row[0]) * 2}{row[1:]}\n" for row in path.read_text().splitlines())
        )
    metrics = model.val(data=write_yaml("data.yaml", val="images", names=["lorry", "bus", "C-ar"]))
    assert metrics["classes"] == {"C-ar": model.val(classes="car")["classes"]["car"]}
    assert metrics["classes_left_out"] == {"model": ["truck"], "data": ["lorry", "bus"]}
    assert not Path("runs").exists()


def test_images_with_one_stem_keep_their_own_labels_and_predictions(command):
    for folder in "ab":
        write_blank(f"images/{folder}/1.jpg")
    write_file("labels/a/1.txt", ROW)
    write_file("labels/b/1.txt", ROW.replace("0.3", "0.9"))
    write_file("found/a/1.txt", ROW + " 0.9")
    write_file("found/b/1.txt", ROW + " 0.8")
    data = write_yaml("data.yaml", val="images", names=["car"])
    assert command("val", predictions="found", data=data, plots=False).summary["mAP50"] == 0.5


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("1.txt", ROW, "1.txt:1: has 9 columns, not 10: save predictions with save_conf=True"),
        ("1.txt", "3" + ROW[1:] + " 0.5", "1.txt:1: has class 3"),
        ("1.txt", "0 10 10 90 10 90 40 10 40 0.5", "1.txt:1: is in pixels"),
        ("2.txt", ROW + " 0.5", "no file is named after an image"),
    ],
)
def test_predictions_that_would_be_misread_are_refused(name, row, message, command):
    write_blank("images/1.jpg")
    write_file("labels/1.txt", ROW)
    write_file(f"found/{name}", row)
    assert message in command("val", 2, predictions="found", data=write_yaml("d.yaml", val="images", names=["car"])).err
