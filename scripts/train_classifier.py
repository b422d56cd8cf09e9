"""Trains the bundled crop classifier: the first three stages of an ImageNet ResNet-18. train_bundled.py calls it."""

import io
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import timm
import torch
from numpy.random import Generator
from torch import Tensor, nn

from yolo_obb import YOLO, config
from yolo_obb.backends.pytorch import half_type
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.overlap import areas, overlaps
from yolo_obb.inference.classifier import CROP_SIDE, cut_crops, relative_sizes
from yolo_obb.training.appearance import photometric_augment
from yolo_obb.training.cpu import mixed_precision, reuse_memory

STORED_SIDE = 96  # pixels; room to turn and shift a crop
SHORTEST = 16  # pixels; a shorter box shows too little
BATCH = 64
# Of the crops. The last is the background, which the detector's false positives supply.
CLASS_FRACTIONS = np.array([0.3, 0.13, 0.16, 0.2, 0.05, 0.16])
APPEARANCE = config.Augmentation(hsv=0.6, hsv_h=0.5, hsv_s=0.6, hsv_v=0.4, contrast=0.4, blur=0.2, jpeg=0.1)


class Examples(NamedTuple):
    crops: Array  # (N, STORED_SIDE, STORED_SIDE, 3) BGR
    sizes: Array  # (N,) from `relative_sizes`
    possible: Array  # (N, classes + 1) bool
    lengths: Array  # (N,) in source pixels


class Classifier(nn.Module):
    """From (N, side, side, 3) uint8 RGB crops and (N,) relative sizes to logits."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
        self.body = nn.Sequential(*list(resnet.children())[:7]).to(memory_format=torch.channels_last)
        self.classes, self.by_size = (
            nn.Linear(256, outputs),
            nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, outputs)),
        )

    def forward(self, crops: Tensor, sizes: Tensor) -> Tensor:
        features = self.body((crops.float() / 58 - 2).permute(0, 3, 1, 2))
        return self.classes(features.mean((2, 3))) + self.by_size(4 * sizes[:, None])


def collect(data: Path, detector: Path, max_images: dict[int, int]) -> Examples:
    """Every label that is large enough, and the detector's false positives. `max_images` limits some parts."""
    split, model, parts = load_split(read_dataset(data), "train"), YOLO(detector), []
    members = np.pad(split.classes.members, ((0, 1), (0, 1)))
    members[-1, -1] = True
    places = np.arange(len(split)) - np.searchsorted(split.parts, split.parts)
    for index in np.flatnonzero(places < [max_images.get(part, len(split)) for part in split.parts]):
        image, labels = split.image(index), split.labels(index)
        detections = model(image, zoom=1, conf=0.3, agnostic_nms=True, verbose=False)[0].detections
        pairs = overlaps(detections.corners, labels.corners)
        is_false = np.bincount(pairs.first, pairs.shared, len(detections)) < 0.2 * areas(detections.corners)
        is_false &= ~split.unlabelled[split.parts[index], detections.classes]
        objects = labels[~labels.ignored]
        boxes = Boxes.join([objects, detections[is_false].replace(classes=np.full(is_false.sum(), len(members) - 1))])
        lengths = np.ptp(boxes.corners, axis=1).max(1)
        boxes, lengths = boxes[lengths >= SHORTEST], lengths[lengths >= SHORTEST]
        sizes = relative_sizes(boxes.corners, objects.corners[objects.classes != split.names.index("motorcycle")])
        parts.append((cut_crops(image, boxes.corners, STORED_SIDE), sizes, members[boxes.classes], lengths))
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def augment(stored: Array, random: Generator) -> Array:
    is_turned = random.random() < 0.5  # as from straight above, where any direction is up
    scale = np.exp(random.uniform(-0.18, 0.18, 1) + random.uniform(-0.06, 0.06, 2)) * (random.choice([-1, 1]), 1)
    middle = CROP_SIDE / 2 + random.normal(0, 2, 2)
    turn = affine.turn(random.uniform(-180, 180) if is_turned else random.uniform(-10, 10))
    crop = np.zeros((CROP_SIDE, CROP_SIDE, 3), np.uint8)
    affine.paint(
        affine.shift(*middle) @ turn @ affine.stretch(*scale) @ affine.shift(-STORED_SIDE / 2, -STORED_SIDE / 2),
        stored,
        crop,
    )
    return photometric_augment(crop, APPEARANCE, random)


def fit(examples: Examples, steps: int, lr: float, network: Classifier | None = None) -> Classifier:
    """Train `network` further, or else a new one."""
    random, device = np.random.default_rng(0), torch.device("cpu")
    torch.manual_seed(0)
    network = (network or Classifier(examples.possible.shape[1])).train()
    # Large crops show more, and a coarse label teaches less.
    weights = examples.possible * (examples.lengths.clip(max=64) / examples.possible.sum(1) ** 2.5)[:, None]
    chances = weights / weights.sum(0) @ CLASS_FRACTIONS
    optimizer = torch.optim.AdamW(network.parameters(), lr, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.05, anneal_strategy="linear")
    with reuse_memory():
        for step, chosen in enumerate(random.choice(len(chances), (steps, BATCH), p=chances / chances.sum())):
            crops = torch.from_numpy(np.stack([augment(examples.crops[index], random) for index in chosen]))
            sizes = (examples.sizes[chosen] + random.normal(0, 0.05, BATCH)) * (random.random(BATCH) > 0.1)
            with mixed_precision(device, half_type(device)):
                log_scores = network(crops, torch.from_numpy(sizes).float()).float().log_softmax(1)
            likelihood = log_scores.masked_fill(~torch.from_numpy(examples.possible[chosen]), -torch.inf).logsumexp(1)
            loss = -(0.97 * likelihood.mean() + 0.03 * log_scores.mean())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            if step % 100 == 0:
                print(f"classifier step {step}: loss {loss.item():.3f}", flush=True)
    return network.eval()


class _Probabilities(nn.Module):
    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: Tensor, sizes: Tensor) -> Tensor:
        return self.network(crops, sizes).softmax(1)


def to_onnx(network: Classifier) -> bytes:
    """Return a graph that gives probabilities. Its kernels are stored in float16, which halves the file."""
    file, names = io.BytesIO(), ["crops", "sizes"]
    inputs = torch.zeros(2, CROP_SIDE, CROP_SIDE, 3, dtype=torch.uint8), torch.zeros(2)
    axes = {name: {0: "boxes"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Probabilities(network).eval(),
            inputs,
            file,
            input_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    for kernel in model.graph.initializer:
        if len(kernel.dims) == 4:
            name = kernel.name
            kernel.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(kernel).astype(np.float16), f"{name}.half")
            )
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [kernel.name], [name], to=onnx.TensorProto.FLOAT))
    return model.SerializeToString()
