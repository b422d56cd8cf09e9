"""The keys of each `YOLO` method, as editors and type checkers see them. A test holds them to `config.modes`."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

from yolo_obb.config import ApForm, Overlap, Runtime

PathLike = str | Path
Paths = PathLike | Sequence[PathLike]
ImageSize = int | Sequence[int] | Literal["native"]


class CommonKeys(TypedDict, total=False):
    verbose: bool


class OutputKeys(CommonKeys, total=False):
    project: PathLike
    name: str | None
    exist_ok: bool


class InferenceKeys(CommonKeys, total=False):
    plugins: Paths
    device: int | str | Sequence[int | str]
    imgsz: ImageSize
    zoom: float | Literal["auto"]
    tile: int | None
    tile_overlap: int | None
    conf: float
    iou: float | None
    agnostic_nms: bool
    classifier: bool
    max_det: int
    classes: int | str | Sequence[int | str] | None
    batch: int | None
    runtime: Runtime
    half: bool | None


class SourceKeys(OutputKeys, InferenceKeys, total=False):
    vid_stride: int
    save: bool
    save_txt: bool
    save_conf: bool
    save_crop: bool
    show: bool
    show_labels: bool
    line_width: int | None


class PredictKeys(SourceKeys, total=False):
    save_dota: bool
    visualize: bool | str | Sequence[int | str]


class RecountKeys(TypedDict, total=False):
    gates: PathLike | dict[str, Sequence[float]]
    gsd: float | Literal["auto"] | None
    length_classes: PathLike | dict[str, float]
    interval: float
    start: str | datetime.time


class TrackKeys(SourceKeys, RecountKeys, total=False):
    track_conf: float
    detections: PathLike
    join: bool
    fps: float | None
    stabilize: bool


class ValKeys(OutputKeys, InferenceKeys, total=False):
    data: Paths
    split: Literal["train", "val", "test"]
    predictions: PathLike
    ap: ApForm
    single_cls: bool
    overlap: Overlap
    save_txt: bool
    save_conf: bool
    plots: bool


class TrainKeys(OutputKeys, total=False):
    plugins: Paths
    device: int | str | Sequence[int | str]
    batch: int
    imgsz: ImageSize
    zoom: float | Literal["auto"]
    crop: int | None
    tile: int | None
    tile_overlap: int | None
    stitch: bool
    background: float
    crowd_damping: float
    mining: float
    multi_scale: float | tuple[float, float]
    seed: int
    epochs: int
    time: float | None
    patience: int
    lr0: float
    lrf: float
    cos_lr: bool
    nbs: int
    warmup_epochs: float
    warmup_steps: int
    close_mosaic: int
    optimizer: Literal["SGD", "AdamW", "Muon"]
    momentum: float
    nesterov: bool
    weight_decay: float
    decay_all: bool
    clip_norm: float
    warmup_momentum: float
    warmup_bias_lr: float
    amp: bool
    box: float | None
    obj: float | None
    cls: float | None
    angle: float | None
    dfl: float | None
    l1: float | None
    slide: float | None
    ratio: float | None
    diagonal: float | None
    mosaic: float
    close_augment: float
    mixup: float
    mixup_beta: float
    mixup_weighted: bool
    rotate: float
    degrees: float
    scale: float
    translate: float
    visible: float
    fliplr: float
    flipud: float
    hsv: float
    hsv_h: float
    hsv_s: float
    hsv_v: float
    copy_paste: float
    night: float
    shadow: float
    grey: float
    invert: float
    contrast: float
    blur: float
    noise: float
    jpeg: float
    data: Paths
    pretrained: bool | PathLike
    resume: bool
    workers: int | None
    cache: bool | Literal["ram"] | None
    val: bool
    plots: bool


class ExportKeys(OutputKeys, total=False):
    plugins: Paths
    format: Literal["onnx", "openvino", "safetensors", "engine"]
    imgsz: ImageSize
    half: bool
    int8: bool
    data: Paths
    dynamic: bool
    batch: int


class BenchmarkKeys(InferenceKeys, total=False):
    data: Paths
    source: PathLike
    seconds: float


class InfoKeys(CommonKeys, total=False):
    plugins: Paths
    nc: int | None
    imgsz: ImageSize


class CheckKeys(OutputKeys, total=False):
    data: Paths
    plots: bool


class PrepareKeys(OutputKeys, total=False):
    data: Paths
    source: PathLike
    seed: int
    format: Literal["yolo", "dota", "coco"] | None
    tile: int | None
    tile_overlap: int | None


class DemoKeys(OutputKeys, total=False):
    source: PathLike
