import runpy
from pathlib import Path

import pytest
from helpers import read_table, write_file

from yolo_obb.config import catalog
from yolo_obb.training.loop import TrainingLoop

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "ablation.py"))


def test_the_papers_sets_are_bundled():
    assert all(catalog.find("models", f"{name}.yaml") for names in SCRIPT["SETS"].values() for name in names)


@pytest.mark.usefixtures("no_compiling")
def test_it_picks_up_where_it_stopped(few_scenes, monkeypatch):
    write_file("plain.yaml", "base: yolov5s-obb.yaml\nwidth_multiple: 0.125")
    arguments = ["plain.yaml", "mldet-tiny.yaml", f"data={few_scenes}", "epochs=2", "batch=4", "plots=False"]
    arguments += ["--imgsz", "64", "--seeds", "0", "1"]
    epochs, train_epoch = [], TrainingLoop._train_epoch

    def counted(loop, folder):
        epochs.append(folder.name)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return train_epoch(loop, folder)

    monkeypatch.setattr(TrainingLoop, "_train_epoch", counted)
    assert [SCRIPT["main"](arguments) for _ in range(3)] == [130, 0, 0]
    assert len(epochs) == 2 * 2 * 2 + 1
    rows = read_table("runs/ablation/table.csv")
    assert [(row["imgsz"], row["seeds"], row["parameters (M)"]) for row in rows] == [
        ("64", "2", "0.18"),
        ("64", "2", "0.60"),
    ]
    assert "±" in rows[0]["frames/s"]
    assert {"AP50 car", "mAP50", "GFLOPs"} < rows[0].keys()
    assert SCRIPT["main"]([*arguments[:3], "epochs=3", *arguments[4:]]) == 2
    write_file("plain.yaml", "base: yolov5s-obb.yaml\nwidth_multiple: 0.25")
    assert SCRIPT["main"](arguments) == 2
