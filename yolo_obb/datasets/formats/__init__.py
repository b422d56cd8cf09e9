"""A module a label format."""

from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.formats import coco, dota, dronevehicle, label_studio, ucas_aod, visdrone, voc, yolo
from yolo_obb.datasets.formats.base import Reader

_READERS = {
    "yolo": yolo.YoloReader,
    "dota": dota.DotaReader,
    "voc": voc.reader,
    "coco": coco.CocoReader,
    "ucas-aod": ucas_aod.UcasAodReader,
    "dronevehicle": dronevehicle.DroneVehicleReader,
    "visdrone": visdrone.VisDroneReader,
    "label-studio": label_studio.LabelStudioReader,
}


def open_reader(dataset: Dataset, split: str) -> Reader:
    return _READERS[dataset.keys.format](dataset, split, dataset.images(split))
