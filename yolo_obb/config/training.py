"""The training keys, grouped by concern. Users give them flat; each part of the trainer gets only its own group."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from yolo_obb.config.schema import (
    Count,
    Gain,
    ImageSize,
    Schema,
    Tile,
    UnitInterval,
    Zoom,
    ZoomOrAuto,
    any_case,
    key,
    parse_range,
)


class Sampling(Schema):
    """Which images or crops make a batch, and at what size."""

    batch: Count = key(16, "images or crops a step")
    imgsz: ImageSize = key(640, "long side, or height,width, or native to train on crops without resampling")
    zoom: ZoomOrAuto = key(1.0, "with imgsz=native, rescale the images by this; auto does if labels are tiny or huge")
    crop: int | None = key(
        None, "with imgsz=native, the side of a crop; 0 takes whole images; by default it follows the labels", ge=0
    )
    tile: Tile | None = key(None, "the images are tiles of this side, or are to be scored in such tiles")
    tile_overlap: int | None = key(None, "source pixels that neighbouring tiles share", ge=0)
    stitch: bool = key(True, "run crops through the network side by side, so that it learns to see whole frames")
    background: UnitInterval = key(0.3, "share of crops taken anywhere, not near an object")
    crowd_damping: UnitInterval = key(0.5, "0 takes crops round every object equally often, and 1 in every image")
    mining: UnitInterval = key(0.0, "share of those that go where the network last raised a false alarm")
    multi_scale: Annotated[tuple[Zoom, Zoom], BeforeValidator(parse_range)] = key(
        (1, 1), "redraw the input size every 10 steps: within this share of it either way, or from smallest,largest"
    )
    seed: int = key(0, "fixes the starting weights and the augmentation", ge=0, lt=2**63)


class Schedule(Schema):
    """How long a run lasts, and its learning rate."""

    epochs: Count = key(100, "passes over the data")
    time: float | None = key(None, "hours to train for, in place of epochs; the schedule fits it", gt=0)
    patience: int = key(0, "stop after this many epochs with no better score; 0 never stops", ge=0)
    lr0: float = key(0.01, "learning rate after the warm-up", gt=0)
    lrf: UnitInterval = key(0.01, "last learning rate, as a share of lr0")
    cos_lr: bool = key(False, "cosine decay; False is linear")
    nbs: Count = key(64, "gradients are accumulated to this many images; fewer in a short run")
    warmup_epochs: Gain = key(3.0, "length of the warm-up; at most a tenth of the run")
    warmup_steps: int = key(100, "its least length in steps, within the same limit", ge=0)
    close_mosaic: int = key(10, "no mosaic or mixup in this many last epochs", ge=0)


class Optimizer(Schema):
    """How gradients change the weights."""

    optimizer: Annotated[Literal["SGD", "AdamW", "Muon"], any_case("SGD", "AdamW", "Muon")] = key(
        "SGD", "SGD, AdamW, or Muon for the hidden convolutions with AdamW for the rest"
    )
    momentum: float = key(0.937, "SGD's momentum, or AdamW's first beta", ge=0, lt=1)
    nesterov: bool = key(True, "Nesterov's form of SGD")
    weight_decay: Gain = key(0.0005, "on kernels and matrices")
    decay_all: bool = key(False, "decay biases and norms too")
    clip_norm: Gain = key(10.0, "largest norm of the gradient; 0 sets no limit")
    warmup_momentum: UnitInterval = key(0.8, "SGD's momentum at the first step")
    warmup_bias_lr: Gain = key(0.1, "SGD's rate for biases at the first step")
    amp: bool = key(True, "mixed precision, where the hardware has it")


class LossGains(Schema):
    """The weight of each term of a head's loss."""

    box: Gain | None = key(None, "gain of the box loss; by default the head's own")
    obj: Gain | None = key(None, "gain of the objectness loss; likewise")
    cls: Gain | None = key(None, "gain of the class loss; likewise")
    angle: Gain | None = key(None, "gain of the angle loss; likewise")
    dfl: Gain | None = key(None, "gain of the side-distance loss of Ultralytics' heads; likewise")
    l1: Gain | None = key(None, "gain of the L1 loss on FastDet's box codes; likewise")
    slide: Gain | None = key(None, "gain of LO-Det's sliding-vertex loss; likewise")
    ratio: Gain | None = key(None, "gain of LO-Det's area-ratio loss; likewise")
    diagonal: Gain | None = key(None, "gain of LO-Det's diagonal loss; likewise")


class Augmentation(Schema):
    """Random changes to a sample. These keys may differ between the datasets of one run."""

    mosaic: UnitInterval = key(1.0, "chance of joining four images")
    close_augment: UnitInterval = key(
        1.0, "in those epochs, `scale` and each chance but a flip's are multiplied by this"
    )
    mixup: UnitInterval = key(0.0, "chance of blending two samples")
    mixup_beta: float = key(32.0, "both parameters of the Beta distribution of their shares", gt=0)
    mixup_weighted: bool = key(False, "weigh each label's loss by its sample's share")
    rotate: UnitInterval = key(1.0, "chance of a turn")
    degrees: float = key(0.0, "largest turn, either way", ge=0, le=180)
    scale: float = key(0.5, "largest change of size, as a share", ge=0, lt=1)
    translate: UnitInterval = key(0.1, "largest shift, as a share of the image")
    visible: UnitInterval = key(0.4, "a label with less of its area in the sample is ignored")
    fliplr: UnitInterval = key(0.5, "chance of a left-right flip")
    flipud: UnitInterval = key(0.0, "chance of an up-down flip")
    hsv: UnitInterval = key(1.0, "chance of a change of colour")
    hsv_h: UnitInterval = key(0.015, "largest change of hue, as a share of the circle")
    hsv_s: UnitInterval = key(0.7, "largest change of saturation, as a share")
    hsv_v: UnitInterval = key(0.4, "largest change of brightness, as a share")
    copy_paste: UnitInterval = key(0.0, "chance of pasting an object from another image on to free ground")
    night: UnitInterval = key(
        0.0, "chance that a daylight picture is turned to night, with street lamps and headlights"
    )
    shadow: UnitInterval = key(0.0, "chance of a cast shadow")
    grey: UnitInterval = key(0.0, "chance of losing the colour")
    invert: UnitInterval = key(0.0, "chance that a grey picture is inverted, as between white-hot and black-hot")
    contrast: UnitInterval = key(0.0, "chance of another contrast and gamma")
    blur: UnitInterval = key(0.0, "chance of blur or sharpening")
    noise: UnitInterval = key(0.0, "chance of sensor noise")
    jpeg: UnitInterval = key(0.0, "chance of heavy compression")
