"""Each mode's keys, with their types, defaults and help."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from yolo_obb.config.schema import (
    ApForm,
    Count,
    Data,
    File,
    ImageSize,
    Overlap,
    Runtime,
    Schema,
    Tile,
    UnitInterval,
    WrittenFormat,
    ZoomOrAuto,
    key,
    parse_devices,
    parse_rows,
    parse_time_of_day,
    split_list,
)
from yolo_obb.config.training import Augmentation, LossGains, Optimizer, Sampling, Schedule
from yolo_obb.utils.errors import InputError


class Mode(Schema):
    """The keys that every mode has. The docstring of each class in `MODES` is that mode's line in `--help`."""

    verbose: bool = key(True, "show progress, messages and tables; warnings are always shown")


class Model(Mode):
    """The keys that choose a model."""

    model: File | None = key(None, "a model YAML (a path or a bundled name), weights or an exported file")
    plugins: Annotated[list[File], BeforeValidator(split_list)] = key([], "Python files that register your own blocks")


Settings = TypeVar("Settings", bound=Mode)


class Terminal(Schema):
    """The keys that only the command line has."""

    prints_json: bool = key(False, "print the summary on stdout, as one JSON object", alias="json")


class Output(Mode):
    """The keys that choose the result folder."""

    project: File | None = key(None, "where result folders go; by default runs/<mode>")
    name: str | None = key(None, "the result folder's name; a number is added if it is taken")
    exist_ok: bool = key(False, "write into the result folder even if it exists")


class Device(Schema):
    device: Annotated[str, BeforeValidator(parse_devices)] = key(
        "auto", "auto, cpu, a GPU's number, or several such as 0,1"
    )


class Inference(Device, Model):
    """The keys of every mode that runs a model on images."""

    imgsz: ImageSize | None = key(None, "input size: long side, or height,width, or native; default: the model's")
    zoom: ZoomOrAuto | None = key(None, "resize the source by this factor, or auto to find it; default: the model's")
    tile: Tile | None = key(None, "cut the source into tiles of this size; 0 never does; default: the model's")
    tile_overlap: int | None = key(None, "overlap between neighbouring tiles, in source pixels", ge=0)
    conf: UnitInterval = key(0.25, "lowest score to keep")
    iou: UnitInterval | None = key(None, "IoU threshold of non-maximum suppression (NMS); default: the model's")
    agnostic_nms: bool = key(False, "let boxes of different classes suppress each other")
    classifier: bool = key(True, "with the bundled weights, check each box's class on a crop; False is faster")
    max_det: Count = key(10_000, "maximum number of detections in one image")
    classes: Annotated[list[str] | None, BeforeValidator(split_list)] = key(None, "classes to keep, by name or number")
    batch: Count | None = key(None, "images or tiles in each batch; default: 1, or 8 on a GPU")
    runtime: Runtime = key("auto", "auto, pytorch, onnx or openvino")
    half: bool | None = key(None, "16-bit arithmetic; on by default where it is faster")


class SourceRun(Output, Inference):
    """The keys that `predict` and `track` have in common."""

    source: Any = key(None, "an image, video, GeoTIFF, folder, glob, camera's number or stream's address")
    vid_stride: Count = key(1, "use every Nth frame of a video")
    save: bool = key(True, "write annotated images and video")
    save_txt: bool = key(False, "write YOLO-OBB labels")
    save_conf: bool = key(False, "add the score to those labels")
    save_crop: bool = key(False, "write each object as an image, rotated to be level")
    show: bool = key(False, "show the annotated frames in a window")
    show_labels: bool = key(True, "draw each box's caption")
    line_width: Count | None = key(None, "outline width in pixels; by default it follows the image size")


class Predict(SourceRun):
    """Find objects in images and video."""

    save_dota: bool = key(False, "write the files for DOTA's test server; conf then defaults to 0.01")
    visualize: Annotated[bool | list[str], BeforeValidator(parse_rows)] = key(
        False, "draw the feature maps of these rows, by name or number; True draws the head's inputs"
    )


class Calibration(Schema):
    """What ties a flight's pixels to the ground."""

    gsd: Annotated[Annotated[float, Field(gt=0, le=10)] | Literal["auto"], Field(union_mode="left_to_right")] | None = (
        key(None, "metres a pixel in the first frame; auto estimates it from the lengths of cars")
    )


class Counting(Schema):
    """Where and how a flight's traffic is counted."""

    gates: File | dict[str, Any] | None = key(None, "a YAML file of `name: [x1, y1, x2, y2]`, in the first frame")
    length_classes: File | dict[str, Any] | None = key(None, "a YAML file of `name: longest length in metres`")
    interval: float = key(15.0, "minutes in each row of the counts", ge=1 / 60, le=1440)
    start: Annotated[datetime.time | None, BeforeValidator(parse_time_of_day)] = key(
        None, "the first frame's time of day"
    )


class Track(Counting, Calibration, SourceRun):
    """Follow vehicles through video, for trajectories, speeds, counts and a report."""

    conf: UnitInterval = key(0.15, "lowest score that may be part of a track")
    track_conf: UnitInterval = key(0.45, "score that confirms a track; one that moves needs two thirds of it")
    agnostic_nms: bool = key(True, "let boxes of different classes suppress each other")
    detections: File | None = key(None, "take the boxes from this detections.csv, instead of running a model")
    join: bool = key(False, "take the videos, in the order of their names, as one flight")
    fps: float | None = key(None, "track through stills, taken at this rate", ge=0.1, le=1000)
    stabilize: bool = key(True, "follow the camera's motion; False takes it to be fixed")


class Val(Output, Inference):
    """Score a model, or saved predictions, with exact polygon IoU."""

    data: Data | None = key(None, "a dataset YAML; by default the one that the model's run was trained on")
    split: Literal["train", "val", "test"] = key("val", "the split to score")
    predictions: File | None = key(None, "score this folder of YOLO-OBB text, with scores, instead of a model")
    conf: UnitInterval = key(0.01, "lowest score to keep; saved predictions are all kept unless it is given")
    ap: ApForm | None = key(None, "form of average precision: all-points or 11-point; default: the dataset's")
    single_cls: bool = key(False, "score all classes as one, whatever their names")
    overlap: Overlap = key("exact", "exact polygon IoU, or probiou to match boxes as Ultralytics does")
    save_txt: bool = key(False, "write the predictions as YOLO-OBB labels")
    save_conf: bool = key(True, "add the score to those labels")
    plots: bool = key(True, "draw curves, a confusion matrix and sample images")


class Train(Augmentation, LossGains, Optimizer, Schedule, Sampling, Output, Device, Model):
    """Train a model. The model's `recipe`, the dataset's `settings` and your keys replace these defaults, in turn."""

    data: Data | None = key(None, "a dataset YAML, by path or bundled name; or several, with commas between")
    pretrained: Annotated[bool | File, Field(union_mode="left_to_right")] = key(
        True, "weights to start from; True downloads a pretrained backbone; False trains from scratch"
    )
    resume: bool = key(False, "continue the run that model= or project= and name= point to, or else the newest")
    workers: int | None = key(None, "data loading processes; by default none on a CPU, up to 16 for a GPU", ge=0)
    cache: Annotated[bool | None, BeforeValidator(lambda value: value == "ram" or value)] = key(
        None, "hold decoded images in memory; by default when they fit"
    )
    val: bool = key(True, "score the val split during training; False scores it only at the end")
    plots: bool = key(True, "draw curves, a confusion matrix and sample batches")


class Export(Output, Model):
    """Write a model for ONNX Runtime or OpenVINO, or convert an Ultralytics checkpoint."""

    format: Literal["onnx", "openvino", "safetensors", "engine"] = key(
        "onnx", "onnx, openvino; safetensors converts an Ultralytics checkpoint; engine says how to build one"
    )
    imgsz: ImageSize | None = key(None, "the input size stored in the file; default: the model's")
    half: bool = key(False, "convolutions in float16")
    int8: bool = key(False, "convolutions in int8, calibrated on data=")
    data: Data | None = key(None, "a dataset YAML, for int8; by default the one that the model's run was trained on")
    dynamic: bool = key(True, "accept any batch and image size; False fixes them to batch and imgsz")
    batch: Count = key(1, "batch size, with dynamic=False", le=256)


class Benchmark(Inference):
    """Time a model on each installed runtime, and score it."""

    data: Data | None = key(None, "a dataset YAML, whose val images are timed and scored; it also adds int8")
    source: File | None = key(None, "images or a video to time instead; with neither, rendered scenes")
    seconds: float = key(2.0, "seconds to spend on each timing", ge=0, le=600)


class Info(Model):
    """List a model's rows, shapes, parameters and GFLOPs."""

    nc: Count | None = key(None, "number of classes, for a YAML")
    imgsz: ImageSize = key(640, "the input size for shapes and GFLOPs")


class Check(Output):
    """Read a dataset, and report its counts, repairs and skips."""

    data: Data | None = key(None, "a dataset YAML: a path or a bundled name")
    plots: bool = key(True, "plot classes, sizes and angles, and draw a sheet of labels for each split")


class Prepare(Output):
    """Build a bundled dataset from its download, or convert or tile any dataset."""

    data: Data | None = key(None, "a dataset YAML: a path or a bundled name")
    source: File | None = key(None, "the download's folder, if it is not under YOLO_OBB_DATASETS")
    seed: int = key(0, "random seed for choosing images and their splits", ge=0)
    format: WrittenFormat | None = key(None, "write a copy with yolo, dota or coco labels")
    tile: Tile | None = key(None, "write a copy cut into tiles of this size")
    tile_overlap: int | None = key(None, "overlap between neighbouring tiles, in pixels", ge=0)


class Demo(Output):
    """Run the bundled weights on your file, or on a rendered clip."""

    source: File | None = key(None, "an image, a video or a folder")


MODES: dict[str, type[Mode]] = {
    "train": Train,
    "val": Val,
    "predict": Predict,
    "track": Track,
    "export": Export,
    "benchmark": Benchmark,
    "info": Info,
    "check": Check,
    "prepare": Prepare,
    "demo": Demo,
}


def result_folder(settings: Output, mode: str) -> Path:
    """Return the folder that the settings ask for. `files.ResultFolder` adds a number if it is taken."""
    return (settings.project or Path("runs", mode)) / (settings.name or "exp")


# A model or dataset file may suggest settings, but never which code runs or which files are read and written.
CALLERS_KEYS = {*Model.model_fields, *Output.model_fields, "data", "pretrained", "resume"}
# Weights store these keys, since they decide how large objects are at the network's input.
SCALING_KEYS = ("imgsz", "zoom", "tile", "tile_overlap")
FLIGHT_KEYS = {"gsd", "start", "interval", "join", "fps", "vid_stride", "stabilize"}  # a `track` folder remembers these


def parse_suggested_keys(keys: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Validate the training keys of a model or dataset file. Keys in `CALLERS_KEYS` are refused."""
    if forbidden := keys.keys() & CALLERS_KEYS:
        raise InputError(f"{origin}: only the caller can set '{min(forbidden)}'")
    return Train.parse(keys, origin).model_dump(mode="json", exclude_unset=True)
