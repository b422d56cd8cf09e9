"""The base of every checked set of keys, and the types that keys have."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from yolo_obb.utils.errors import InputError, nearest

LARGEST_INPUT = 8192


def split_list(value: Any) -> Any:
    """`a,b`, `[a, b]` and a lone value, as a list."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]()").split(",") if item.strip()]
    return [value] if isinstance(value, int | os.PathLike) else value


def _joined(value: Any) -> Any:
    is_list = isinstance(value, list | tuple) or (str(value).startswith("[") and str(value).endswith("]"))
    return ",".join(map(str, split_list(value))) if is_list else value


def _image_size(value: Any) -> Any:
    if value == "native":
        return value
    sides = [str(side) for side in split_list(value)] if isinstance(value, str | int | list | tuple) else []
    if len(sides) not in (1, 2) or not all(side.isdecimal() and 32 <= int(side) <= LARGEST_INPUT for side in sides):
        raise ValueError(f"give a long side (640), height,width (736,864) or native; sides are 32 to {LARGEST_INPUT}")
    return int(sides[0]) if len(sides) == 1 else (int(sides[0]), int(sides[1]))


def parse_devices(value: Any) -> str:
    listed = split_list(value) if isinstance(value, list | tuple) else split_list(str(value))
    matches = [re.fullmatch(r"(auto|cpu)|cuda|(?:cuda:)?(\d+)", str(one).lower()) for one in listed]
    names = [match[1] or f"cuda:{match[2] or 0}" for match in matches if match]
    is_uniform = set(names) == {"cpu"} or (len(set(names)) == len(names) and all("cuda" in name for name in names))
    if not names or len(names) < len(matches) or not (names == ["auto"] or is_uniform):
        raise ValueError("give auto, cpu, a GPU's number, or several different ones, such as 0,1")
    return ",".join(names)


def parse_range(value: Any) -> Any:
    shares = [float(str(share)) for share in (value if isinstance(value, list | tuple) else split_list(str(value)))]
    return (1 - shares[0], 1 + shares[0]) if len(shares) == 1 else sorted(shares)


def parse_rows(value: Any) -> Any:
    return str(value).lower() == "true" if str(value).lower() in ("true", "false") else split_list(value)


def _tile(side: int) -> int:
    if side and side < 32:
        raise ValueError("a tile's side is at least 32, or 0 for no tiles")
    return side


def parse_time_of_day(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return value.time()
    if value is None or isinstance(value, datetime.time):
        return value
    if match := re.fullmatch(r"(?:\d{4}-\d\d-\d\d[T ])?(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)", str(value)):
        return match[1].zfill(2) + match[2]
    raise ValueError("give hours and minutes on the 24-hour clock, as in 08:15 or 17:40:30")


def any_case(*choices: str) -> BeforeValidator:
    by_folded = {choice.casefold(): choice for choice in choices}
    return BeforeValidator(lambda value: by_folded.get(str(value).casefold(), value))


ImageSize = Annotated[int | tuple[int, int] | Literal["native"], BeforeValidator(_image_size)]
File = Annotated[Path, AfterValidator(Path.expanduser)]
Data = Annotated[File, BeforeValidator(_joined)]  # several datasets travel as one value, with commas between
UnitInterval = Annotated[float, Field(ge=0, le=1)]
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
    def select(cls, settings: "Schema") -> Self:
        """The keys of this class, out of a larger set."""
        return cls.model_validate({name: getattr(settings, name) for name in cls.model_fields})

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


def given(settings: Schema) -> dict[str, Any]:
    """The keys that were set, as opposed to left at their defaults."""
    return {name: getattr(settings, name) for name in settings.model_fields_set}
