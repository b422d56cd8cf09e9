"""Finds vehicles, as oriented boxes, in drone video and aerial images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from yolo_obb.utils.errors import InputError

if TYPE_CHECKING:
    from yolo_obb.api import YOLO
    from yolo_obb.flight.result import Flight

__all__ = ["YOLO", "Flight", "InputError"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `yolo-obb --help` does not wait for NumPy and OpenCV.
    if module := {"YOLO": "yolo_obb.api", "Flight": "yolo_obb.flight.result"}.get(name):
        return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
