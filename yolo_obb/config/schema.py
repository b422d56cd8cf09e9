"""Defines `Schema`, the base of every checked set of keys, and the types and parsers of their values."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from yolo_obb.utils.errors import InputError, nearest

SMALLEST_INPUT, LARGEST_INPUT = 32, 8192  # pixels a side
SPLITS = ("train", "val", "test")


def split_list(value: Any) -> Any:
    """Turn `a,b`, `[a, b]` or a single value into a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]()").split(",") if item.strip()]
    return [value] if isinstance(value, int | os.PathLike) else value


def _join_list(value: Any) -> Any:
    is_list = isinstance(value, list | tuple) or (str(value).startswith("[") and str(value).endswith("]"))
    return ",".join(map(str, split_list(value))) if is_list else value


def _parse_image_size(value: Any) -> Any:
    if value == "native":
        return value
    texts = [str(side) for side in split_list(value)] if isinstance(value, str | int | list | tuple) else []
    sides = [int(text) if text.isdecimal() else 0 for text in texts]
    if len(sides) not in (1, 2) or not all(SMALLEST_INPUT <= side <= LARGEST_INPUT for side in sides):
        raise ValueError(f"give a long side (640), height,width (736,864) or native; sides are 32 to {LARGEST_INPUT}")
    return sides[0] if len(sides) == 1 else tuple(sides)


def parse_devices(value: Any) -> str:
    """Normalise `device` to `auto`, `cpu`, `cuda:0`, or a list such as `cuda:0,cuda:1`."""
    devices = split_list(value) if isinstance(value, list | tuple) else split_list(str(value))
    matches = [re.fullmatch(r"(auto|cpu)|cuda|(?:cuda:)?(\d+)", str(device).lower()) for device in devices]
    names = [match[1] or f"cuda:{match[2] or 0}" for match in matches if match]
    is_one_kind = set(names) == {"cpu"} or (len(set(names)) == len(names) and all("cuda" in name for name in names))
    if not names or len(names) < len(matches) or not (names == ["auto"] or is_one_kind):
        raise ValueError("give auto, cpu, a GPU's number, or several different ones, such as 0,1")
    return ",".join(names)


def parse_rows(value: Any) -> Any:
    """Parse `visualize`: True, False, or a list of a model's rows."""
    return str(value).lower() == "true" if str(value).lower() in ("true", "false") else split_list(value)


def _check_tile(side: int) -> int:
    if side and side < SMALLEST_INPUT:
        raise ValueError(f"a tile's side is at least {SMALLEST_INPUT}, or 0 for no tiles")
    return side


def parse_time_of_day(value: Any) -> Any:
    """Accept a time such as `8:15` or `17:40:30`. A date in front of it is dropped."""
    if isinstance(value, datetime.datetime):
        return value.time()
    if value is None or isinstance(value, datetime.time):
        return value
    if match := re.fullmatch(r"(?:\d{4}-\d\d-\d\d[T ])?(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)", str(value)):
        return match[1].zfill(2) + match[2]
    raise ValueError("give hours and minutes on the 24-hour clock, as in 08:15 or 17:40:30")


ImageSize = Annotated[int | tuple[int, int] | Literal["native"], BeforeValidator(_parse_image_size)]
File = Annotated[Path, AfterValidator(Path.expanduser)]
Data = Annotated[File, BeforeValidator(_join_list)]  # several datasets travel as one value, with commas between
UnitInterval = Annotated[float, Field(ge=0, le=1)]
Gain = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Zoom = Annotated[float, Field(ge=0.01, le=16)]
ZoomOrAuto = Annotated[Zoom | Literal["auto"], Field(union_mode="left_to_right")]
Tile = Annotated[int, AfterValidator(_check_tile)]
WrittenFormat = Literal["yolo", "dota", "coco"]
ApForm = Literal["all-points", "11-point"]
Overlap = Literal["exact", "probiou"]
Runtime = Literal["auto", "pytorch", "onnx", "openvino"]


def key(default: Any, description: str, **limits: Any) -> Any:
    """Declare a key with its default, its text in `--help`, and pydantic's limits such as `ge=0`."""
    return Field(default, description=description, **limits)


class Schema(BaseModel):
    """A frozen, validated set of keys, from a call or a file. An unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: object = "") -> Self:
        """Validate `values`, or raise `InputError`. `origin` names the file that they came from, for the message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError((f"{origin}: " if origin else "") + cls._explain(error.errors()[0])) from None

    @classmethod
    def select(cls, settings: "Schema") -> Self:
        """The keys of this class, out of a larger set."""
        return cls.model_validate({name: getattr(settings, name) for name in cls.model_fields})

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        """Turn one of pydantic's errors into a short message."""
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


def given(settings: Schema) -> dict[str, Any]:
    """Return the keys that were set explicitly, and not left at their defaults."""
    return {name: getattr(settings, name) for name in settings.model_fields_set}
