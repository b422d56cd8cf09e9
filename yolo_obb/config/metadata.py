"""The metadata that is stored with a model, in weights and in exported files."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from yolo_obb.config import Count, ImageSize, Schema, Tile, UnitInterval, ZoomOrAuto
from yolo_obb.utils import limits
from yolo_obb.utils.errors import InputError

FORMAT_VERSION = 3  # earlier versions lack keys that have defaults, and load as they are
CAR_METRES = 4.5  # a usual car's length, which ties pixels to metres
METADATA_KEY, CHECKSUM_KEY = "yolo_obb", "crc32"


class InferenceDefaults(Schema):
    """The `inference` section of a model YAML: what differs between models outside the network."""

    iou: UnitInterval = 0.5
    padding: int = Field(default=114, ge=0, le=255)  # the grey level of the letterbox padding
    vote: bool = False  # a box that survives NMS is averaged with those that it suppressed
    trim: bool = False  # a box that leaves the image is shrunk to the part in it, as most datasets label one
    multi_label: bool = False  # in `val`, a box counts for every class over the threshold, not only its best


class Metadata(Schema):
    """Everything but the tensors that is needed to rebuild a model and to run it as it was trained."""

    format_version: int = FORMAT_VERSION
    architecture: dict[str, Any]  # the model YAML, with `base` and scales resolved
    custom_blocks: list[str] = []  # the blocks that come from the user's plugins
    names: list[str] = Field(min_length=1)
    exclusive_classes: bool = False  # a box's class scores add up to the chance that it is an object
    has_classifier: bool = False  # the bundled crop classifier is its second stage
    stride: int = Field(ge=1, le=1024)  # the input's sides are multiples of this
    imgsz: ImageSize = 640
    zoom: ZoomOrAuto = 1.0
    object_length: float | None = Field(default=None, gt=0)  # median of the training labels, in input pixels
    tile: Tile | None = None
    tile_overlap: int | None = None
    inference: InferenceDefaults = InferenceDefaults()
    precision: Literal["float32", "float16", "int8"] = "float32"  # of an exported file's convolutions
    fixed_input: tuple[Count, Count, Count] | None = None  # batch, height and width of a static export
    trained_on: str = ""  # the fingerprints of the training images, separated by spaces

    @classmethod
    def from_json(cls, text: str | None, path: Path) -> Self:
        """Parse and validate the metadata of the file at `path`."""
        if text is None:
            raise InputError(f"{path}: was not written by yolo-obb: it holds no model description")
        try:
            content = json.loads(text)
            newer = content["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path}: its model description is damaged") from error
        if newer:
            raise InputError(
                f"{path}: has format version {content['format_version']}, and this yolo-obb reads up to "
                f"{FORMAT_VERSION}. Upgrade yolo-obb."
            )
        if len(json.dumps([content.get("architecture")])) > limits.DESCRIPTION_BYTES:
            raise InputError(f"{path}: its model description is over the limit of {limits.DESCRIPTION_BYTES >> 20} MB")
        return cls.parse(content, path)
