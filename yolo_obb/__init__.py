"""Finds vehicles, as oriented boxes, in drone video and aerial images."""

from typing import TYPE_CHECKING, Any

from yolo_obb.utils.errors import InputError

if TYPE_CHECKING:
    from yolo_obb.api import YOLO

__all__ = ["YOLO", "InputError"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `yolo-obb --help` does not wait for NumPy and OpenCV.
    if name == "YOLO":
        from yolo_obb.api import YOLO

        return YOLO
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
