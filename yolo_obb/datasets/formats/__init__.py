"""A reader for each label format."""

from yolo_obb.datasets.formats.base import Reader
from yolo_obb.datasets.formats.yolo import YoloReader

READERS: dict[str, type[Reader]] = {"yolo": YoloReader}
