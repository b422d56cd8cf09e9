import csv
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import shapely
import torch
import yaml

from yolo_obb.datasets.classes import Classes
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.evaluation.metrics import Scorer
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.overlap import overlaps
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.media.images import write_image
from yolo_obb.training.batches import to_targets


def boxes(*rectangles, **columns):
    """Boxes from (cx, cy, length, width, degrees)."""
    return Boxes.of(to_corners(rectangles), **columns)


def iou_matrix(first, second):
    pairs, matrix = overlaps(first, second), np.zeros((len(first), len(second)))
    matrix[pairs.first, pairs.second] = pairs.iou
    return matrix


def iou(first, second):
    return iou_matrix(to_corners(first), to_corners(second))[0, 0]


def shapely_iou(first, second):
    a, b = (shapely.convex_hull(shapely.multipoints(corners)) for corners in (first, second))
    shared = shapely.area(shapely.intersection(a[:, None], b[None]))
    return shared / np.maximum(shapely.area(a)[:, None] + shapely.area(b) - shared, 1e-18)


def random_boxes(count, side, seed=0, classes=1):
    random = np.random.default_rng(seed)
    rectangles = random.uniform((0, 0, 20, 8, -90), (side, side, 60, 20, 90), (count, 5))
    return Boxes.of(to_corners(rectangles), random.integers(classes, size=count), random.random(count))


def scored(images, names=("car",), **protocol):
    """The metrics of (labels, detections) pairs."""
    scorer = Scorer(Classes(list(names)), **protocol)
    for labels, found in images:
        scorer.add(labels, found)
    return scorer.metrics()


def targets_of(labels, nc=1):
    return to_targets(labels, Classes(list(map(str, range(nc)))))


def write_file(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_blank(path, height=512, width=640):
    write_image(Path(path), np.full((height, width, 3), 90, np.uint8))


def write_yaml(path, /, **keys):
    return write_file(path, yaml.safe_dump(keys, allow_unicode=True))


def write_video(path, images, rate=Fraction(30000, 1001), ticks=None, rotation=0):
    """Written without the product's writer. `ticks` are the frames' times, in frame periods."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "12"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_table(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def run_python(code):
    """The output of `code` in a new process."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def load(split="val", **keys):
    """A split of the dataset in the current folder."""
    return load_split(read_dataset(write_yaml("data.yaml", **{split: "images", "names": ["car", "bus"]} | keys)), split)


def voc_xml(*objects, size=(512, 640)):
    """`objects` are (name, the XML of its shape)."""
    body = "".join(f"<object><name>{name}</name>{shape}</object>\n" for name, shape in objects)
    header = f"<filename>wrong.jpg</filename><size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return f"<annotation>{header}\n{body}</annotation>"


def tags(parent, **values):
    return f"<{parent}>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in values.items())}</{parent}>"


def polygon_xml(rectangle):
    corners = to_corners(rectangle)[0]
    return tags("polygon", **{f"{axis}{n + 1}": corners[n, "xy".index(axis)] for n in range(4) for axis in "xy"})


def scrambled(block):
    """With every parameter and statistic random, so that none can be left out unnoticed."""
    torch.manual_seed(0)
    for name, tensor in block.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) + 0.5 if "running_var" in name else torch.randn_like(tensor) / 2)
    return block.double().eval()


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def norm(x, bn):
    scale = bn.weight / (bn.running_var + bn.eps).sqrt()
    return (x - bn.running_mean[:, None, None]) * scale[:, None, None] + bn.bias[:, None, None]


def calibrate(network, images):
    """Give a random network the statistics of real activations, or its output would ignore its input."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.data.fill_(0.4)  # at 1, a deep random network turns rounding into whole pixels
            module.bias.data.fill_(0.4)
    with torch.no_grad():
        network.train()(images)
