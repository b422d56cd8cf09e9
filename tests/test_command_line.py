from pathlib import Path

import av
import pytest
from helpers import read_table, run_python

from yolo_obb import cli, config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train epoch=3", "Did you mean 'epochs'?"),
        ("train --epochs 3", "is not key=value. Did you mean 'epochs'?"),
        ("train epochs = 3", "no spaces round the sign"),
        ("train epochs=3 epochs=4", "given twice"),
        ("train epochs=many", "epochs=many: input should be a valid integer"),
        ("train lr0=nan", "lr0=nan"),
        ("train optimizer=adamv", "Did you mean 'AdamW'?"),
        ("train model=mldet.yaml", "data= is missing"),
        ("predict conf=2", "conf=2: input should be less than or equal to 1"),
        ("predict imgsz=0", "imgsz=0: give a long side"),
        ("predict runtime=onx", "Did you mean 'onnx'?"),
        ("predict json=maybe", "json=maybe"),
        ("info model=mldt.yaml", "Did you mean 'mldet.yaml'?"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(arguments, message, capsys):
    assert cli.main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("mode", config.MODES)
def test_help_lists_every_key_without_heavy_imports(mode):
    code = f"""
import sys, yolo_obb.cli
yolo_obb.cli.main([{mode!r}, "--help"])
print({{"torch", "numpy"}} & set(sys.modules))
"""
    *lines, heavy = run_python(code).splitlines()
    assert heavy == "set()"
    assert {line.split("=")[0].strip() for line in lines[4:]} == {*config.MODES[mode].model_fields, "json"}


def test_stdout_is_empty_without_json(command):
    assert command("info", model="mldet-tiny.yaml", json=False).out == ""


def test_verbose_false_leaves_only_warnings(command):
    assert command("info", model="mldet-tiny.yaml", verbose=False).err == ""
    assert command("export", model="mldet-tiny.yaml", format="safetensors", verbose=False).err.startswith("warning")


def test_demo_annotates_a_rendered_clip_or_the_users_file(command):
    outcome = command("demo")
    summary = outcome.summary
    assert "drawn, not filmed" in outcome.err
    with av.open(summary["video"]) as video:
        assert video.streams.video[0].frames == summary["frames"] == 200
        next(video.decode(video=0)).to_image().save("own.png")
    assert summary["crossings"] > 10
    summary = command("demo", source="own.png").summary
    assert len(read_table(Path(summary["save_dir"], "detections.csv"))) == summary["detections"] > 10


def test_nothing_connects_or_changes_the_process(few_scenes):
    code = f"""
import os, sys
os.environ.pop("CI", None)  # which would silence some telemetry by itself
os.environ.pop("OMP_NUM_THREADS", None)
calls, watched = [], ("socket.connect", "socket.getaddrinfo", "urllib.Request")
sys.addaudithook(lambda event, arguments: event in watched and calls.append(event))
import cv2, numpy, PIL.Image, torch
def state():
    threads = torch.get_num_threads(), cv2.getNumThreads(), os.environ.get("OMP_NUM_THREADS")
    return threads, torch.save, PIL.Image.open, str(numpy.array([1 / 3])), str(torch.ones(40))
before = state()
from yolo_obb import YOLO
model = YOLO("mldet-tiny.yaml")
model.train(data={str(few_scenes)!r}, epochs=1, plots=False)
model.predict(numpy.zeros((64, 64), "uint8"), runtime="onnx")
YOLO().export(int8=True, data={str(few_scenes)!r})
YOLO().track([numpy.zeros((64, 64), "uint8")] * 3, fps=5, save=True)
print(calls, state() == before, "openvino_telemetry" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    assert run_python(code).split() == ["[]", "True", "False", "1"]
