import re

import numpy as np
import pytest
import torch
from helpers import write_file

from yolo_obb import YOLO, InputError
from yolo_obb.config.architecture import read_architecture
from yolo_obb.nn import registry
from yolo_obb.nn.graph import Network

ROWS = """
nc: 2
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - second: [-1, 1, Conv, [16, 3, 4]]
  - third: [-1, 4, C3, [32]]
  - [[-1, 1], 1, Concat, [1]]
head:
  - [[-1], 1, CSLHead, [nc]]
"""
PLUGIN = """
from torch import nn
from yolo_obb.nn import register

@register
class Mine(nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)

    def forward(self, x):
        return super().forward(x) * 1
"""


@pytest.fixture(autouse=True)
def forget_plugins():
    built_in = dict(registry.BLOCKS)
    yield
    registry.BLOCKS.clear()
    registry.BLOCKS.update(built_in)


def build(text):
    return Network(read_architecture(write_file("model.yaml", text)), "model.yaml")


def test_scales_set_depth_and_width():
    network = build(ROWS + "scale: s\nscales: {n: [1, 1, 99], s: [0.5, 2, 20]}")
    assert (len(network.rows[2].m), network.rows[2].cv3.conv.out_channels, network.stride) == (2, 40, 8)


def test_a_block_without_repeats_is_stacked():
    stack = build(ROWS.replace("C3", "Conv")).rows[2]
    assert [unit.conv.in_channels for unit in stack] == [16, 32, 32, 32]


def test_base_replaces_and_drops_rows_and_keeps_the_wiring():
    write_file("parent.yaml", ROWS + "recipe: {lr0: 0.5, batch: 3}")
    network = build("base: parent.yaml\nreplace: {third: [-1, 1, SPPFX, [24]]}\ndrop: [0]\nrecipe: {batch: 5}")
    rows = network.architecture.rows
    assert [(row.module, [source for source, _ in row.sources]) for row in rows] == [
        ("Conv", [-1]),
        ("SPPFX", [0]),
        ("Concat", [1, 0]),
        ("CSLHead", [2]),
    ]
    assert network.architecture.recipe == {"lr0": 0.5, "batch": 5}


def test_a_row_may_have_several_outputs():
    @registry.register
    class Pyramid(torch.nn.Module):
        def forward(self, x):
            return [x[..., ::8, ::8], x[:, :2, ::16, ::16]]

    network = build("backbone:\n- both: [-1, 1, Pyramid, []]\n- [[both.0, both.1], 1, CSLHead, [nc]]")
    assert network.head.strides == [8, 16]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("C3", "c3", "row 2 (third): no block is called 'c3'. Did you mean 'C3'?"),
        ("C3", "os.system", "no block is called 'os.system'"),
        ("[-1, 1], 1", "[-1, 7], 1", "row 3: no earlier row is called '7'"),
        ("[-1, 1], 1", "[-1, secnd], 1", "Did you mean 'second'?"),
        ("[-1, 1], 1", "[-1, -9], 1", "row 3: from -9 reaches back past the image"),
        ("[-1, 1], 1", "[-1, 0], 1", "row 3 (Concat): Sizes of tensors must match"),
        ("[32]", "[32, True, 5]", "C3 takes the arguments [out_channels, residual], but 3 are given"),
        ("[32]", "[wide]", "out_channels must be a whole number"),
        ("4, C3, [32]", "C3, [32]", "row 2: expected [from, repeats, module, args]"),
        ("4, C3", "0, C3", "row 2: repeats=0"),
        ("third", "second", "belong to one row only"),
        ("CSLHead, [nc]", "Concat, [1]", "row 4 (Concat): the last row, and no other, must be a head"),
        ("nc: 2", "nc: [2", "model.yaml:3: not valid YAML"),
        ("nc: 2", "recipe: {lr: 1}", "recipe: unknown key 'lr'"),
        ("nc: 2", "recipe: {plugins: evil.py}", "only the caller can set 'plugins'"),
        ("nc: 2", "plugins: evil.py", "unknown key 'plugins'"),
        ("nc: 2", "drop: [second]", "reads row 'second', which was dropped"),
        ("nc: 2", "base: ./model.yaml", "model.yaml"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build(ROWS.replace(old, new))


def test_a_plugin_trains_and_its_edits_are_not_served_from_the_cache(command, few_scenes):
    plugin = write_file("mine.py", PLUGIN)
    write_file("model.yaml", ROWS.replace("C3", "Mine"))
    weights = command("train", model="model.yaml", plugins=plugin, data=few_scenes, epochs=1, plots=False).summary[
        "model"
    ]
    image = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    before = YOLO(weights, plugin)(image, conf=0, imgsz=64, iou=1)[0].obb.conf
    write_file(plugin, PLUGIN.replace("* 1", "+ 20"))
    assert not np.allclose(YOLO(weights, plugin)(image, conf=0, imgsz=64, iou=1)[0].obb.conf, before, rtol=0.05)
    del registry.BLOCKS["Mine"]
    assert "plugins=FILE" in command("val", 2, model=weights).err


@pytest.mark.parametrize("body", ["super().forward(x).cummax(2)[0]", "super().forward(x) * int(x.shape[2]) ** 2"])
def test_a_block_that_will_not_export_runs_in_pytorch(body, command, few_scenes):
    write_file("mine.py", PLUGIN.replace("super().forward(x) * 1", body))
    keys = {"model": write_file("model.yaml", ROWS.replace("C3", "Mine")), "plugins": "mine.py"}
    outcome = command("predict", source=few_scenes.parent / "images/val", imgsz=64, device="cpu", **keys)
    assert "Running in PyTorch" in outcome.err
    assert outcome.summary["runtime"].startswith("PyTorch")
    assert "ONNX" in command("export", 2, **keys).err


def test_a_broken_plugin_is_named_with_its_line(command):
    write_file("mine.py", "x = 1\nx / 0\n")
    assert "mine.py:2: ZeroDivisionError" in command("info", 2, model="mldet.yaml", plugins="mine.py").err
