"""The training keys, grouped by concern. Users give them flat; each part of the trainer gets only its own group."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from yolo_obb.config.schema import Count, Gain, ImageSize, Schema, Tile, UnitInterval, Zoom, ZoomOrAuto, key, split_list


def _parse_range(value: Any) -> Any:
    """Parse `smallest,largest`. A single number `x` stands for the range from 1 - x to 1 + x."""
    ends = [float(str(end)) for end in (value if isinstance(value, list | tuple) else split_list(str(value)))]
    return (1 - ends[0], 1 + ends[0]) if len(ends) == 1 else sorted(ends)


def _parse_optimizer(value: Any) -> Any:
    """Accept the optimizer's name in upper or lower case."""
    return {"sgd": "SGD", "adamw": "AdamW", "muon": "Muon"}.get(str(value).casefold(), value)


class Sampling(Schema):
    """Which images or crops make a batch, and at what size."""

    batch: Count = key(16, "images or crops in each step")
    imgsz: ImageSize = key(640, "long side, or height,width, or native to train on crops without resampling")
    zoom: ZoomOrAuto = key(1.0, "with imgsz=native, resize images by this; auto does so if labels are tiny or huge")
    crop: int | None = key(None, "with imgsz=native, crop size; 0 takes whole images; default: from the labels", ge=0)
    tile: Tile | None = key(None, "the images are tiles of this size, or are scored in such tiles")
    tile_overlap: int | None = key(None, "overlap between neighbouring tiles, in source pixels", ge=0)
    stitch: bool = key(True, "join a batch's crops side by side, so that the network learns on large inputs")
    background: UnitInterval = key(0.3, "fraction of crops taken at random places, not near an object")
    crowd_damping: UnitInterval = key(0.5, "0 samples every object equally often; 1 samples every image equally often")
    mining: UnitInterval = key(0.0, "fraction of background crops taken at recent false positives (hard negatives)")
    multi_scale: Annotated[tuple[Zoom, Zoom], BeforeValidator(_parse_range)] = key(
        (1, 1), "scale the input at random every 10 steps: by up to this fraction, or by factors in min,max"
    )
    seed: int = key(0, "random seed for the starting weights and the augmentation", ge=0, lt=2**63)


class Schedule(Schema):
    """How long a run lasts, and its learning rate."""

    epochs: Count = key(100, "passes over the data")
    time: float | None = key(None, "hours to train for, in place of epochs; the schedule fits it", gt=0)
    patience: int = key(0, "stop after this many epochs with no better score; 0 never stops", ge=0)
    lr0: float = key(0.01, "learning rate after the warm-up", gt=0)
    lrf: UnitInterval = key(0.01, "final learning rate, as a fraction of lr0")
    cos_lr: bool = key(False, "cosine decay; False is linear")
    nbs: Count = key(64, "nominal batch size: gradients accumulate over this many images; fewer in a short run")
    warmup_epochs: Gain = key(3.0, "length of the warm-up, in epochs; at most a tenth of the run")
    warmup_steps: int = key(100, "minimum length of the warm-up, in steps; at most a tenth of the run", ge=0)
    close_mosaic: int = key(10, "turn mosaic and mixup off for this many final epochs", ge=0)


class Optimizer(Schema):
    """How gradients change the weights."""

    optimizer: Annotated[Literal["SGD", "AdamW", "Muon"], BeforeValidator(_parse_optimizer)] = key(
        "SGD", "SGD, AdamW, or Muon for the hidden convolutions with AdamW for the rest"
    )
    momentum: float = key(0.937, "SGD's momentum, or AdamW's first beta", ge=0, lt=1)
    nesterov: bool = key(True, "use Nesterov momentum with SGD")
    weight_decay: Gain = key(0.0005, "weight decay of convolution and linear weights")
    decay_all: bool = key(False, "apply weight decay to biases and normalisation layers too")
    clip_norm: Gain = key(10.0, "clip the gradient to this norm; 0 does not clip")
    warmup_momentum: UnitInterval = key(0.8, "SGD's momentum at the first step")
    warmup_bias_lr: Gain = key(0.1, "SGD's learning rate for biases at the first step")
    amp: bool = key(True, "mixed precision, where the hardware has it")


class LossGains(Schema):
    """The weight of each term of a head's loss."""

    box: Gain | None = key(None, "gain of the box loss; default: the head's")
    obj: Gain | None = key(None, "gain of the objectness loss; default: the head's")
    cls: Gain | None = key(None, "gain of the class loss; default: the head's")
    angle: Gain | None = key(None, "gain of the angle loss; default: the head's")
    dfl: Gain | None = key(None, "gain of the side-distance loss of Ultralytics' heads; default: the head's")
    l1: Gain | None = key(None, "gain of the L1 loss on FastDet's box codes; default: the head's")
    slide: Gain | None = key(None, "gain of LO-Det's sliding-vertex loss; default: the head's")
    ratio: Gain | None = key(None, "gain of LO-Det's area-ratio loss; default: the head's")
    diagonal: Gain | None = key(None, "gain of LO-Det's diagonal loss; default: the head's")


class Augmentation(Schema):
    """Random changes to a sample. These keys may differ between the datasets of one run."""

    mosaic: UnitInterval = key(1.0, "chance of a mosaic of four images")
    close_augment: UnitInterval = key(1.0, "in the close_mosaic epochs, multiply `scale` and non-flip chances by this")
    mixup: UnitInterval = key(0.0, "chance of blending two samples")
    mixup_beta: float = key(32.0, "mixup's blend ratio is drawn from Beta(mixup_beta, mixup_beta)", gt=0)
    mixup_weighted: bool = key(False, "in mixup, weight each label's loss by its sample's blend ratio")
    rotate: UnitInterval = key(1.0, "chance of a rotation")
    degrees: float = key(0.0, "largest rotation, in degrees either way", ge=0, le=180)
    scale: float = key(0.5, "largest change of size, as a fraction", ge=0, lt=1)
    translate: UnitInterval = key(0.1, "largest shift, as a fraction of the image")
    visible: UnitInterval = key(0.4, "ignore a label with less than this fraction of its area in the sample")
    fliplr: UnitInterval = key(0.5, "chance of a left-right flip")
    flipud: UnitInterval = key(0.0, "chance of an up-down flip")
    hsv: UnitInterval = key(1.0, "chance of a change of colour")
    hsv_h: UnitInterval = key(0.015, "largest change of hue, as a fraction of the circle")
    hsv_s: UnitInterval = key(0.7, "largest change of saturation, as a fraction")
    hsv_v: UnitInterval = key(0.4, "largest change of brightness, as a fraction")
    copy_paste: UnitInterval = key(0.0, "chance of pasting an object from another image on to empty background")
    night: UnitInterval = key(0.0, "chance of turning a daylight image to night, with street lamps and headlights")
    shadow: UnitInterval = key(0.0, "chance of a cast shadow")
    grey: UnitInterval = key(0.0, "chance of converting to greyscale")
    invert: UnitInterval = key(0.0, "chance that a grey image is inverted, as between white-hot and black-hot infrared")
    contrast: UnitInterval = key(0.0, "chance of a change of contrast and gamma")
    blur: UnitInterval = key(0.0, "chance of blur or sharpening")
    noise: UnitInterval = key(0.0, "chance of sensor noise")
    jpeg: UnitInterval = key(0.0, "chance of heavy JPEG compression")
