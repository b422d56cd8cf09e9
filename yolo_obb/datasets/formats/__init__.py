"""The label formats, with one module for each.

To add a format:

1. Write a module here with a reader class. Subclass `PerImageReader` if each image has its own label file
   (`ucas_aod.py` is the shortest example), or `CollectionReader` if one file covers many images (see `coco.py`).
2. Add it to `READERS`. Its name there is the value of `format` in a dataset YAML.
3. Add a sample to `tests/test_formats.py`.
"""

from yolo_obb.datasets.formats import coco, dota, dronevehicle, label_studio, ucas_aod, visdrone, voc, yolo

# Each is called with the dataset, the split's name and the split's images, and returns a `base.Reader`.
READERS = {
    "yolo": yolo.YoloReader,
    "dota": dota.DotaReader,
    "voc": voc.make_reader,
    "coco": coco.CocoReader,
    "ucas-aod": ucas_aod.UcasAodReader,
    "dronevehicle": dronevehicle.DroneVehicleReader,
    "label-studio": label_studio.LabelStudioReader,
    "visdrone": visdrone.VisDroneReader,
}
