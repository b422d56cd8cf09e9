"""Damaged files, full disks and runs that start together."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import read_table, run_python, write_file

from yolo_obb import YOLO, InputError
from yolo_obb.datasets.synthetic import Scene, write_clip
from yolo_obb.media.images import write_image
from yolo_obb.utils import files

SCENE = Scene(3, 160, 192).frame()[0]
FIXTURES = Path(__file__).parent / "fixtures"


def damaged(content, seed):
    """Cut short, or with a stretch of noise."""
    random, content = np.random.default_rng(seed), bytearray(content)
    start = int(len(content) * random.random() ** 2)
    content[start : start + 40 if seed % 2 else None] = random.bytes(40 * (seed % 2))
    return bytes(content)


def test_damaged_media_in_a_folder_cost_only_themselves(command):
    write_clip(Path("clean/a.mp4"), frames=12, height=96, width=128)
    for ending in ("jpg", "png", "tif", "webp", "bmp"):
        write_image(Path(f"clean/a.{ending}"), SCENE)
    for path in Path("clean").iterdir():
        for seed in range(12):
            write_file(f"in/{path.suffix[1:]}{seed}{path.suffix}", damaged(path.read_bytes(), seed))
    write_image(Path("in/z.png"), SCENE)
    summary = command("predict", 1, source="in", zoom=1).summary
    named = {Path(problem.split(": ")[0]).stem for problem in summary["unreadable"]}
    assert named >= {
        f"{ending}{seed}" for ending in ("jpg", "png", "tif", "webp", "bmp", "mp4") for seed in range(0, 12, 2)
    }
    assert sum(Path(row["source"]).name == "z.png" for row in read_table("runs/predict/exp/detections.csv")) == len(
        YOLO()(SCENE, zoom=1)[0]
    )


def test_damaged_weights_are_refused():
    for seed in range(20):
        path = write_file(f"{seed}.safetensors", damaged((FIXTURES / "format2.safetensors").read_bytes(), seed))
        with pytest.raises(InputError, match=f"{seed}.safetensors"):
            YOLO(path)(SCENE, runtime="pytorch")


def test_a_damaged_cache_changes_no_result(monkeypatch):
    monkeypatch.setenv("YOLO_OBB_CACHE", "cache")
    expected = YOLO()(SCENE)[0].obb.xywhr
    for seed, entry in enumerate(Path("cache/entries").iterdir()):
        write_file(entry, damaged(entry.read_bytes(), seed))
    assert np.array_equal(YOLO()(SCENE)[0].obb.xywhr, expected)


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_machine_code_that_is_cut_short_is_compiled_again_and_kept(ending):
    write_file("kernel.py", "from yolo_obb.geometry.jit import jit\ndouble = jit(lambda x: 2 * x)\n")
    code = "import kernel; print(kernel.double(4), len(kernel.double.dispatcher.stats.cache_hits))"
    assert run_python(code).split() == ["8", "0"]
    (stored,) = Path().rglob(f"*.{ending}")
    write_file(stored, stored.read_bytes()[:100])
    assert [run_python(code).split() for _ in range(3)] == [["8", "0"], ["8", "0"], ["8", "1"]]


def test_two_runs_at_once_on_one_cache_and_project(monkeypatch):
    monkeypatch.setenv("YOLO_OBB_CACHE", "cache")
    write_image(Path("a.png"), SCENE)
    runs = [subprocess.Popen([sys.executable, "-m", "yolo_obb", "predict", "source=a.png"]) for _ in range(2)]
    assert [run.wait(200) for run in runs] == [0, 0]
    assert read_table("runs/predict/exp/detections.csv") == read_table("runs/predict/exp2/detections.csv") != []


def test_training_runs_that_start_together_get_a_folder_each():
    def start(number):
        return files.ResultFolder(Path("runs/exp")).made_with(lambda draft: files.write(draft / "own", str(number)))

    with ThreadPoolExecutor(8) as pool:
        assert [(folder / "own").read_text() for folder in pool.map(start, range(40))] == list(map(str, range(40)))
    assert len(list(Path("runs").iterdir())) == 40


@pytest.mark.skipif(sys.platform != "linux", reason="a limit on file size stands in for a full disk")
def test_a_full_disk_ends_the_run_with_one_message_and_whole_rows():
    write_clip(Path("clip.mp4"), frames=120, height=128, width=192)
    YOLO().track("clip.mp4")  # fills the caches
    code = """
import contextlib, io, json, resource
from yolo_obb import cli
resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
for call in ("predict save=False", "predict conf=0.999", "track", "track save=False"):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        print(json.dumps([cli.main([*call.split(), "source=clip.mp4"]), said.getvalue().splitlines()[-1]]))
"""
    for status, message in map(json.loads, run_python(code).splitlines()):
        assert status == 2 and message.startswith("error: ") and message.endswith(os.strerror(errno.EFBIG)), message
    tables = list(Path("runs").rglob("*.csv"))
    assert len(tables) >= 6
    for table in tables:
        assert table.read_bytes().endswith(b"\n") and all(None not in row.values() for row in read_table(table))
