"""Each mode's keys, with their types, defaults and help. Imports nothing heavy, so that `--help` is instant."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from yolo_obb.errors import InputError, nearest

LARGEST_INPUT = 8192


def _items(value: Any) -> Any:
    """`a,b`, `[a, b]` and a lone value, as a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]()").split(",") if item.strip()]
    return [value] if isinstance(value, int | os.PathLike) else value


def _joined(value: Any) -> Any:
    is_list = isinstance(value, list | tuple) or (str(value).startswith("[") and str(value).endswith("]"))
    return ",".join(map(str, _items(value))) if is_list else value


def _image_size(value: Any) -> Any:
    if value == "native":
        return value
    sides = [str(side) for side in _items(value)] if isinstance(value, str | int | list | tuple) else []
    if len(sides) not in (1, 2) or not all(side.isdecimal() and 32 <= int(side) <= LARGEST_INPUT for side in sides):
        raise ValueError(f"give a long side (640), height,width (736,864) or native; sides are 32 to {LARGEST_INPUT}")
    return int(sides[0]) if len(sides) == 1 else (int(sides[0]), int(sides[1]))


def _device(value: Any) -> str:
    listed = _items(value) if isinstance(value, list | tuple) else _items(str(value))
    matches = [re.fullmatch(r"(auto|cpu)|cuda|(?:cuda:)?(\d+)", str(one).lower()) for one in listed]
    names = [match[1] or f"cuda:{match[2] or 0}" for match in matches if match]
    is_uniform = set(names) == {"cpu"} or (len(set(names)) == len(names) and all("cuda" in name for name in names))
    if not names or len(names) < len(matches) or not (names == ["auto"] or is_uniform):
        raise ValueError("give auto, cpu, a GPU's number, or several different ones, such as 0,1")
    return ",".join(names)


def _share_range(value: Any) -> Any:
    shares = [float(str(share)) for share in (value if isinstance(value, list | tuple) else _items(str(value)))]
    return (1 - shares[0], 1 + shares[0]) if len(shares) == 1 else sorted(shares)


def _rows(value: Any) -> Any:
    return str(value).lower() == "true" if str(value).lower() in ("true", "false") else _items(value)


def _tile(side: int) -> int:
    if side and side < 32:
        raise ValueError("a tile's side is at least 32, or 0 for no tiles")
    return side


def _time_of_day(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return value.time()
    if value is None or isinstance(value, datetime.time):
        return value
    if match := re.fullmatch(r"(?:\d{4}-\d\d-\d\d[T ])?(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)", str(value)):
        return match[1].zfill(2) + match[2]
    raise ValueError("give hours and minutes on the 24-hour clock, as in 08:15 or 17:40:30")


def _spelled_as(*choices: str) -> BeforeValidator:
    by_folded = {choice.casefold(): choice for choice in choices}
    return BeforeValidator(lambda value: by_folded.get(str(value).casefold(), value))


ImageSize = Annotated[int | tuple[int, int] | Literal["native"], BeforeValidator(_image_size)]
File = Annotated[Path, AfterValidator(Path.expanduser)]
Data = Annotated[File, BeforeValidator(_joined)]  # several datasets travel as one value, with commas between
Share = Annotated[float, Field(ge=0, le=1)]
Gain = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Zoom = Annotated[float, Field(ge=0.01, le=16)]
ZoomOrAuto = Annotated[Zoom | Literal["auto"], Field(union_mode="left_to_right")]
Tile = Annotated[int, AfterValidator(_tile)]
WrittenFormat = Literal["yolo", "dota", "coco"]
ApForm = Literal["all-points", "11-point"]
Overlap = Literal["exact", "probiou"]
Runtime = Literal["auto", "pytorch", "onnx", "openvino"]


def key(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Schema(BaseModel):
    """Checked keys, from a call or a file."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: object = "") -> Self:
        """Check `values`. `origin` is the file that they came from, for the message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError((f"{origin}: " if origin else "") + cls._explain(error.errors()[0])) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return reason
        name, value = problem["loc"][0], problem["input"]
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            return f"unknown key '{name}'. {nearest(name, cls.model_fields)}"
        if problem["type"] == "missing":
            return f"the key '{name}' is missing"
        if problem["type"] == "literal_error":
            reason = "unknown value. " + nearest(value, re.findall(r"'([^']*)'", problem["ctx"]["expected"]))
        return f"{name}={value!s:.100}: {reason[0].lower()}{reason[1:]}"


class Mode(Schema):
    verbose: bool = key(True, "show progress, messages and tables; warnings are always shown")


class Model(Mode):
    model: File | None = key(None, "a model YAML (a path or a bundled name), weights or an exported file")
    plugins: Annotated[list[File], BeforeValidator(_items)] = key([], "Python files that register your own blocks")


Settings = TypeVar("Settings", bound=Mode)


class Terminal(Schema):
    prints_json: bool = key(False, "print the summary on stdout, as one JSON object", alias="json")


class Output(Mode):
    project: File | None = key(None, "where result folders go; by default runs/<mode>")
    name: str | None = key(None, "the result folder's name; a number is added if it is taken")
    exist_ok: bool = key(False, "write into the result folder even if it exists")


class Device(Schema):
    device: Annotated[str, BeforeValidator(_device)] = key("auto", "auto, cpu, a GPU's number, or several such as 0,1")


class Inference(Device, Model):
    imgsz: ImageSize | None = key(None, "long side, or height,width, or native; by default the model's own")
    zoom: ZoomOrAuto | None = key(
        None, "rescale the source by this, or find the scale (auto); by default the model's own"
    )
    tile: Tile | None = key(None, "cut the source into tiles of this side; 0 never does; by default the model's own")
    tile_overlap: int | None = key(None, "source pixels that neighbouring tiles share", ge=0)
    conf: Share = key(0.25, "lowest score to keep")
    iou: Share | None = key(None, "NMS drops a box that overlaps a better one by more; by default the model's own")
    agnostic_nms: bool = key(False, "let boxes of different classes suppress each other")
    max_det: Count = key(10_000, "most detections in one image")
    classes: Annotated[list[str] | None, BeforeValidator(_items)] = key(None, "keep only these, by name or number")
    batch: Count | None = key(None, "images or tiles that go through the network together; 1, or on a GPU 8")
    runtime: Runtime = key("auto", "auto, pytorch, onnx or openvino")
    half: bool | None = key(None, "16-bit arithmetic; by default on where the runtime and hardware gain by it")


class Annotate(Output, Inference):
    source: Any = key(None, "an image, video, GeoTIFF, folder, glob, camera's number or stream's address")
    vid_stride: Count = key(1, "use every Nth frame of a video")
    save: bool = key(True, "write annotated images and video")
    save_txt: bool = key(False, "write YOLO-OBB labels")
    save_conf: bool = key(False, "add the score to those labels")
    save_crop: bool = key(False, "write each object, turned level, as an image")
    show: bool = key(False, "show the annotated frames in a window")
    show_labels: bool = key(True, "draw each box's caption")
    line_width: Count | None = key(None, "outline width in pixels; by default it follows the image size")


class Predict(Annotate):
    """Find objects in images and video."""

    save_dota: bool = key(False, "write the files for DOTA's test server; conf then defaults to 0.01")
    visualize: Annotated[bool | list[str], BeforeValidator(_rows)] = key(
        False, "draw the feature maps of these rows, by name or number; True takes those that the head reads"
    )


class Track(Annotate):
    """Follow vehicles through video, for trajectories, speeds, counts and a report."""

    conf: Share = key(0.15, "lowest score that may be part of a track")
    track_conf: Share = key(0.4, "score that confirms a track; one that moves needs two thirds of it")
    agnostic_nms: bool = key(True, "let boxes of different classes suppress each other")
    detections: File | None = key(None, "take the boxes from this detections.csv, instead of running a model")
    gates: File | dict[str, Any] | None = key(None, "a YAML file of `name: [x1, y1, x2, y2]`, in the first frame")
    gsd: Annotated[Annotated[float, Field(gt=0, le=10)] | Literal["auto"], Field(union_mode="left_to_right")] | None = (
        key(None, "metres a pixel in the first frame; auto estimates it from the lengths of cars")
    )
    length_classes: File | dict[str, Any] | None = key(None, "a YAML file of `name: longest length in metres`")
    interval: float = key(15.0, "minutes in each row of the counts", ge=1 / 60, le=1440)
    start: Annotated[datetime.time | None, BeforeValidator(_time_of_day)] = key(None, "the first frame's time of day")
    join: bool = key(False, "take the videos, in the order of their names, as one flight")
    fps: float | None = key(None, "track through stills, taken at this rate", ge=0.1, le=1000)
    stabilize: bool = key(True, "follow the camera's motion; False takes it to be fixed")


class Val(Output, Inference):
    """Score a model, or saved predictions, with exact polygon IoU."""

    data: Data | None = key(None, "a dataset YAML; by default the one that the model's run was trained on")
    split: Literal["train", "val", "test"] = key("val", "the split to score")
    predictions: File | None = key(None, "score this folder of YOLO-OBB text, with scores, instead of a model")
    conf: Share = key(0.01, "lowest score to keep; saved predictions are all kept unless it is given")
    ap: ApForm | None = key(None, "all-points or 11-point; by default the dataset's own")
    single_cls: bool = key(False, "score all classes as one, whatever their names")
    overlap: Overlap = key("exact", "exact polygon IoU, or probiou to match boxes as Ultralytics does")
    save_txt: bool = key(False, "write the predictions as YOLO-OBB labels")
    save_conf: bool = key(True, "add the score to those labels")
    plots: bool = key(True, "draw curves, a confusion matrix and sample images")


class Train(Output, Device, Model):
    """Train a model. The model's `recipe`, the dataset's `settings` and your keys replace these defaults, in turn."""

    data: Data | None = key(None, "a dataset YAML, by path or bundled name; or several, with commas between")
    pretrained: Annotated[bool | File, Field(union_mode="left_to_right")] = key(
        True, "weights whose matching layers are loaded first; True fetches a backbone's; False starts from nothing"
    )
    resume: bool = key(False, "carry on the run that model= or project= and name= point to, or else the newest")
    epochs: Count = key(100, "passes over the data")
    time: float | None = key(None, "hours to train for, in place of epochs; the schedule fits it", gt=0)
    patience: int = key(0, "stop after this many epochs with no better score; 0 never stops", ge=0)
    batch: Count = key(16, "images or crops a step")
    imgsz: ImageSize = key(640, "long side, or height,width, or native to train on crops without resampling")
    zoom: ZoomOrAuto = key(1.0, "with imgsz=native, rescale the images by this; auto does if labels are tiny or huge")
    crop: int | None = key(
        None, "with imgsz=native, the side of a crop; 0 takes whole images; by default it follows the labels", ge=0
    )
    tile: Tile | None = key(None, "the images are tiles of this side, or are to be scored in such tiles")
    tile_overlap: int | None = key(None, "source pixels that neighbouring tiles share", ge=0)
    stitch: bool = key(True, "run crops through the network side by side, so that it learns to see whole frames")
    background: Share = key(0.3, "share of crops taken anywhere, not near an object")
    crowd_damping: Share = key(0.5, "0 takes crops round every object equally often, and 1 in every image")
    mining: Share = key(0.0, "share of those that go where the network last raised a false alarm")
    multi_scale: Annotated[tuple[Zoom, Zoom], BeforeValidator(_share_range)] = key(
        (1, 1), "redraw the input size every 10 steps: within this share of it either way, or from smallest,largest"
    )
    seed: int = key(0, "fixes the starting weights and the augmentation", ge=0, lt=2**63)
    workers: int | None = key(None, "processes that make batches; by default none on a CPU, up to 16 for a GPU", ge=0)
    cache: Annotated[bool | None, BeforeValidator(lambda value: value == "ram" or value)] = key(
        None, "hold decoded images in memory; by default when they fit"
    )
    amp: bool = key(True, "mixed precision, where the hardware has it")
    val: bool = key(True, "score the val split as training goes; False scores it only at the end")
    plots: bool = key(True, "draw curves, a confusion matrix and sample batches")

    optimizer: Annotated[Literal["SGD", "AdamW", "Muon"], _spelled_as("SGD", "AdamW", "Muon")] = key(
        "SGD", "SGD, AdamW, or Muon for the hidden convolutions with AdamW for the rest"
    )
    lr0: float = key(0.01, "learning rate after the warm-up", gt=0)
    lrf: Share = key(0.01, "last learning rate, as a share of lr0")
    cos_lr: bool = key(False, "cosine decay; False is linear")
    momentum: float = key(0.937, "SGD's momentum, or AdamW's first beta", ge=0, lt=1)
    nesterov: bool = key(True, "Nesterov's form of SGD")
    weight_decay: Gain = key(0.0005, "on kernels and matrices")
    decay_all: bool = key(False, "decay biases and norms too")
    clip_norm: Gain = key(10.0, "largest norm of the gradient; 0 sets no limit")
    nbs: Count = key(64, "gradients are accumulated to this many images; fewer in a short run")
    warmup_epochs: Gain = key(3.0, "length of the warm-up; at most a tenth of the run")
    warmup_steps: int = key(100, "its least length in steps, within the same limit", ge=0)
    warmup_momentum: Share = key(0.8, "SGD's momentum at the first step")
    warmup_bias_lr: Gain = key(0.1, "SGD's rate for biases at the first step")
    box: Gain | None = key(None, "gain of the box loss; by default the head's own")
    obj: Gain | None = key(None, "gain of the objectness loss; likewise")
    cls: Gain | None = key(None, "gain of the class loss; likewise")
    angle: Gain | None = key(None, "gain of the angle loss; likewise")
    dfl: Gain | None = key(None, "gain of the side-distance loss of Ultralytics' heads; likewise")
    l1: Gain | None = key(None, "gain of the L1 loss on FastDet's box codes; likewise")
    slide: Gain | None = key(None, "gain of LO-Det's sliding-vertex loss; likewise")
    ratio: Gain | None = key(None, "gain of LO-Det's area-ratio loss; likewise")
    diagonal: Gain | None = key(None, "gain of LO-Det's diagonal loss; likewise")

    mosaic: Share = key(1.0, "chance of joining four images")
    close_mosaic: int = key(10, "no mosaic or mixup in this many last epochs", ge=0)
    close_augment: Share = key(1.0, "in those epochs, `scale` and each chance but a flip's are multiplied by this")
    mixup: Share = key(0.0, "chance of blending two samples")
    mixup_beta: float = key(32.0, "both parameters of the Beta distribution of their shares", gt=0)
    mixup_weighted: bool = key(False, "weigh each label's loss by its sample's share")
    rotate: Share = key(1.0, "chance of a turn")
    degrees: float = key(0.0, "largest turn, either way", ge=0, le=180)
    scale: float = key(0.5, "largest change of size, as a share", ge=0, lt=1)
    translate: Share = key(0.1, "largest shift, as a share of the image")
    visible: Share = key(0.4, "a label with less of its area in the sample is ignored")
    fliplr: Share = key(0.5, "chance of a left-right flip")
    flipud: Share = key(0.0, "chance of an up-down flip")
    hsv: Share = key(1.0, "chance of a change of colour")
    hsv_h: Share = key(0.015, "largest change of hue, as a share of the circle")
    hsv_s: Share = key(0.7, "largest change of saturation, as a share")
    hsv_v: Share = key(0.4, "largest change of brightness, as a share")
    copy_paste: Share = key(0.0, "chance of pasting an object from another image on to free ground")
    night: Share = key(0.0, "chance that a daylight picture is turned to night, with street lamps and headlights")
    shadow: Share = key(0.0, "chance of a cast shadow")
    grey: Share = key(0.0, "chance of losing the colour")
    invert: Share = key(0.0, "chance that a grey picture is inverted, as between white-hot and black-hot")
    contrast: Share = key(0.0, "chance of another contrast and gamma")
    blur: Share = key(0.0, "chance of blur or sharpening")
    noise: Share = key(0.0, "chance of sensor noise")
    jpeg: Share = key(0.0, "chance of heavy compression")


class Export(Output, Model):
    """Write a model for ONNX Runtime or OpenVINO, or convert an Ultralytics checkpoint."""

    format: Literal["onnx", "openvino", "safetensors", "engine"] = key(
        "onnx", "onnx, openvino; safetensors converts an Ultralytics checkpoint; engine says how to build one"
    )
    imgsz: ImageSize | None = key(None, "the input size that the file remembers; by default the model's own")
    half: bool = key(False, "convolutions in float16")
    int8: bool = key(False, "convolutions in int8, calibrated on data=")
    data: Data | None = key(None, "a dataset YAML, for int8; by default the one that the model's run was trained on")
    dynamic: bool = key(True, "take any batch and size; False fixes them to batch and imgsz")
    batch: Count = key(1, "images in a fixed input", le=256)


class Benchmark(Inference):
    """Time a model on each installed runtime, and score it."""

    data: Data | None = key(None, "a dataset YAML, whose val images are timed and scored; it also adds int8")
    source: File | None = key(None, "images or a video to time instead; with neither, rendered scenes")
    seconds: float = key(2.0, "to spend on each timing", ge=0, le=600)


class Info(Model):
    """List a model's rows, shapes, parameters and GFLOPs."""

    nc: Count | None = key(None, "number of classes, for a YAML")
    imgsz: ImageSize = key(640, "the input size to count at")


class Check(Output):
    """Read a dataset, and report its counts, repairs and skips."""

    data: Data | None = key(None, "a dataset YAML: a path or a bundled name")
    plots: bool = key(True, "plot classes, sizes and angles, and draw a sheet of labels for each split")


class Prepare(Output):
    """Build a bundled dataset from its download, or convert or tile any dataset."""

    data: Data | None = key(None, "a dataset YAML: a path or a bundled name")
    source: File | None = key(None, "the download's folder, if it is not under YOLO_OBB_DATASETS")
    seed: int = key(0, "fixes which images are drawn, and their splits", ge=0)
    format: WrittenFormat | None = key(None, "write a copy with yolo, dota or coco labels")
    tile: Tile | None = key(None, "write a copy cut into tiles of this side")
    tile_overlap: int | None = key(None, "pixels that neighbouring tiles share", ge=0)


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


def given(settings: Schema) -> dict[str, Any]:
    """The keys that were set, as opposed to left at their defaults."""
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def result_folder(settings: Output, mode: str) -> Path:
    """The folder that the settings ask for; `files.ResultFolder` makes a free one from it."""
    return (settings.project or Path("runs", mode)) / (settings.name or "exp")


# A model or dataset file may suggest settings, but never which code runs or which files are read and written.
CALLERS_KEYS = {*Model.model_fields, *Output.model_fields, "data", "pretrained", "resume"}
GAIN_KEYS = {"box", "obj", "cls", "angle", "dfl", "l1", "slide", "ratio", "diagonal"}
# These may differ between the datasets of one run.
AUGMENTATION_KEYS = {
    *("mosaic", "mixup", "rotate", "degrees", "scale", "fliplr", "flipud", "hsv", "hsv_h", "hsv_s", "hsv_v"),
    *("copy_paste", "night", "shadow", "grey", "invert", "contrast", "blur", "noise", "jpeg"),
}
# Weights remember these, since they set how large things reach the network.
SCALING_KEYS = ("imgsz", "zoom", "tile", "tile_overlap")


def suggestions(keys: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """A file's training keys, checked."""
    if forbidden := keys.keys() & CALLERS_KEYS:
        raise InputError(f"{origin}: only the caller can set '{min(forbidden)}'")
    return Train.parse(keys, origin).model_dump(mode="json", exclude_unset=True)
