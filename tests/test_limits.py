"""Input past a limit is refused at once, and no parser gives a traceback."""

import json
import os
import re
import struct
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import boxes, load, polygon_xml, run_python, voc_xml, write_blank, write_file, write_yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from yolo_obb import InputError, cli, config
from yolo_obb.checkpoints.native import read_metadata
from yolo_obb.config import catalog
from yolo_obb.config.architecture import read_architecture
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.formats.yolo import read_predictions
from yolo_obb.flight.inputs import SavedDetections, read_camera_table, read_rules
from yolo_obb.inference.table import COLUMNS
from yolo_obb.reporting.folder import CAMERA_COLUMNS

BUNDLED = catalog.bundled("models") / catalog.BUNDLED_WEIGHTS


def png_claiming(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000))) + chunk(b"IEND", b"")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
def test_past_each_limit_input_is_refused_under_a_memory_cap():
    write_file("huge.png", png_claiming(50_000))
    write_file("aliases.yaml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)))
    write_file("deep.yaml", "a: " + "[" * 5000)
    write_file("long.yaml", "#" * 2**21)
    rows = {
        "wide": "[-1, 1, Conv, [16000, 1]], [-1, 1, Conv, [16000, 3]]",
        "repeats": "[-1, 1000000, Conv, [8, 3]]",
        "argument": "[-1, 1, Conv, [1000000000, 3]]",
        "enlarged": "[-1, 1, nn.Upsample, [None, 4000, nearest]]",
        "padded": "[-1, 1, Conv, [8, 3, 1, 16000]]",
        "doubled": ", ".join(["[[-1, -1], 1, Concat, [1]]"] * 40),
        "rows": ", ".join(["[-1, 1, nn.Identity, []]"] * 1001),
    }
    for name, text in rows.items():
        write_file(f"{name}.yaml", f"backbone: [{text}, [[-1], 1, DirectOBB, [nc]]]")
    metadata = read_metadata(BUNDLED).model_dump()
    metadata["architecture"]["rows"][2]["repeats"] = 10**9
    save_file({"x": np.zeros(1)}, "repeats.safetensors", {"yolo_obb": json.dumps(metadata)})
    for name, keys in {"text": {}, "xml": {"format": "voc"}}.items():
        write_blank(f"{name}/images/a.png", 32, 32)
        write_yaml(f"{name}/data.yaml", val="images", names=["car"], **keys)
    with write_file("text/labels/a.txt", "").open("wb") as file:
        file.truncate(2**33)
    entities = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(10))
    write_file("xml/images/a.xml", f'<!DOCTYPE x [<!ENTITY a0 "x">{entities}]><annotation>&a10;</annotation>')
    calls = {
        "predict source=huge.png": "over the limit of 1,073,741,824 pixels",
        "check data=aliases.yaml": "expand past the limit",
        "check data=deep.yaml": "not valid YAML",
        "check data=long.yaml": "over the limit of 1 MB",
        "check data=text/data.yaml plots=False": "over the limit of 64 MB",
        "check data=xml/data.yaml plots=False": "Entities can expand",
        "info model=repeats.safetensors": "the limit",
        **{f"info model={name}.yaml": "the limit" for name in rows},
    }
    code = f"""
import contextlib, io, json, resource, psutil, yolo_obb.modes.info
from yolo_obb import cli
cap = psutil.Process().memory_info().data + 3 * 2**30
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for call in {list(calls)}:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        print(json.dumps([cli.main(call.split()), said.getvalue()]))
"""
    for (call, message), line in zip(calls.items(), run_python(code).splitlines(), strict=True):
        status, said = json.loads(line)
        assert status in (1, 2) and message in said, (call, said)


def labels_in(name, form, **keys):
    def read():
        write_blank("images/a.png", 64, 64)
        return load(
            format=form, **keys | ({"labels": name} if form in ("coco", "label-studio") else {"labels": "labels"})
        )

    return name, read


CORNERS = " ".join(f"{value:.1f}" for value in boxes((30, 30, 20, 8, 20)).corners.flat)
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 64}],
    "categories": [{"id": 1, "name": "car"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 9], "segmentation": [[5, 5, 25, 5, 25, 14, 5, 14]]}
    ],
}
RECTANGLE = {"x": 10, "y": 10, "width": 30, "height": 10, "rotation": 20, "rectanglelabels": ["car"]}
RESULT = {"type": "rectanglelabels", "original_width": 64, "original_height": 64, "value": RECTANGLE}
STUDIO = [{"data": {"image": "/data/a.png"}, "annotations": [{"result": [RESULT]}]}]
CVAT = '<annotations><image name="a.png" width="64" height="64"><box label="car" xtl="5" ytl="5" xbr="25" ybr="14" rotation="20"/><polygon label="car" points="5,5;25,5;25,14;5,14"/></image></annotations>'  # noqa: E501
# Each parser's file, what reads it, and a clean sample to damage.
PARSERS = {
    "yolo": (*labels_in("labels/a.txt", "yolo"), "0 0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3\n1 0.5 0.5 0.2 0.1\n"),
    "dota": (*labels_in("labels/a.txt", "dota"), f"gsd:0.1\n{CORNERS} car 0\n"),
    "ucas-aod": (
        *labels_in("labels/a.txt", "ucas-aod", aliases={"images": "car", "labels": "car"}),
        f"{CORNERS} 20 5 5 20 9\n",
    ),
    "voc": (*labels_in("labels/a.xml", "voc"), voc_xml(("car", polygon_xml((30, 30, 20, 8, 20))), size=(64, 64))),
    "cvat": (*labels_in("labels/annotations.xml", "voc"), CVAT),
    "coco": (*labels_in("a.json", "coco"), json.dumps(COCO)),
    "label-studio": (*labels_in("a.json", "label-studio"), json.dumps(STUDIO)),
    "predictions": ("a.txt", lambda: read_predictions(["a.txt"], 2), "0 0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3 0.9\n"),
    "dataset": (
        "a.yaml",
        lambda: read_dataset("a.yaml"),
        "path: .\nval: [images]\nnames: {0: car}\nsettings: {imgsz: 640}\n",
    ),
    "model": (
        "a.yaml",
        lambda: read_architecture(Path("a.yaml")),
        (catalog.bundled("models") / "fastdet-s.yaml").read_text(),
    ),
    "metadata": (
        "a",
        lambda: Metadata.from_json(Path("a").read_text("latin-1"), Path("a")),
        read_metadata(BUNDLED).model_dump_json(exclude={"trained_on"}),
    ),
    "gates": ("a.yaml", lambda: read_rules(config.Counting(gates="a.yaml")), "north: [0, 10, 200, 10]\n"),
    "detections": (
        "a.csv",
        lambda: SavedDetections(Path("a.csv")),
        f"{','.join(COLUMNS)}\na.mp4,0,0,car,0.9,30,30,20,8,20,{CORNERS.replace(' ', ',')}\n",
    ),
    "camera": (
        "a.csv",
        lambda: list(read_camera_table(Path("a.csv"))),
        f"{','.join(CAMERA_COLUMNS)}\na.mp4,0,0,64,64,0,1,0,0,0,1,0,0,0,1\n",
    ),
    "keys": (
        "a",
        lambda: config.Train.parse(cli._parse_pairs(Path("a").read_text("latin-1").split(), config.Train)),
        "imgsz=640,480 device=0,1 multi_scale=0.5 zoom=auto optimizer=sgd cache=ram",
    ),
}
ODD = [
    "",
    "nan",
    "-inf",
    "1e999",
    "1e300",
    "-1",
    "0",
    "9" * 30,
    "null",
    "true",
    "[]",
    "{}",
    '""',
    "[[1]]",
    "é",
    "\0",
    "²",
    "\n",
    "2020-13-45",
    "*a",
    "!!set",
    '"',
    ",",
]


@pytest.mark.parametrize("parser", PARSERS)
@settings(
    max_examples=int(os.environ.get("YOLO_OBB_EXAMPLES", 100)),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 10**4), st.integers(1, 3), st.sampled_from(ODD) | st.text(max_size=3)), max_size=3
    )
)
def test_a_damaged_file_gives_a_result_or_our_error(parser, edits, monkeypatch):
    name, read, sample = PARSERS[parser]
    monkeypatch.setenv("YOLO_OBB_CACHE", str(write_file("no_cache", "")))
    tokens = re.findall(r'"[^"]*"|[\w.-]+|\s+|.', sample)
    for place, length, replacement in edits:
        tokens[place % len(tokens) : place % len(tokens) + length] = [replacement]
    write_file(name, "".join(tokens))
    with suppress(*[InputError] if edits else []):
        read()
