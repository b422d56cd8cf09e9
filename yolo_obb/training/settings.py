"""Which of the caller, the dataset, the model and an earlier run decides each key."""

from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.datasets.description import Dataset
from yolo_obb.errors import InputError
from yolo_obb.loader import Model

# The rest would change what the saved optimiser and schedule mean.
_RESUME_KEYS = {"epochs", "time", "patience", "device", "workers", "cache", "amp", "val", "plots", "data", "plugins"}


def new_settings(call: config.Train, model: Model, dataset: Dataset) -> config.Train:
    """The model's recipe, then what its weights remember, then the dataset's settings, then the caller's keys."""
    keys = model.architecture.recipe.copy()
    if model.has_weights:
        keys |= {name: getattr(model.metadata, name) for name in config.SCALING_KEYS}
    if "imgsz" in dataset.keys.settings.keys() | call.model_fields_set:  # half of each of two scalings is neither
        keys = {name: value for name, value in keys.items() if name not in config.SCALING_KEYS}
    keys |= dataset.keys.settings
    if dataset.keys.settings.get("crop") == 0 and model.architecture.recipe.get("imgsz") == "native":
        keys["crop"] = model.architecture.recipe.get("crop")  # a recipe made for crops stays with them
    given = config.given(call)
    if "epochs" in given:
        keys.pop("time", None)
    if given.get("crop") is not None:
        keys["imgsz"] = "native"
    settings = config.Train.parse(keys | given)
    if settings.imgsz == "native":
        return settings
    for name in given.keys() & {"crop", "zoom"}:
        if given[name] != config.Train.model_fields[name].default:
            raise InputError(f"{name}={given[name]} needs imgsz=native; imgsz={settings.imgsz} resizes whole images")
    return settings.model_copy(update={"crop": None, "zoom": 1.0})


def resumed_settings(call: config.Train, saved_keys: dict[str, Any], origin: Path) -> config.Train:
    # Plugins run code, so they come from the caller and never from a file.
    saved, given = config.Train.parse(saved_keys | {"plugins": []}, origin), config.given(call)
    for name in given.keys() - _RESUME_KEYS - config.CALLERS_KEYS:
        if given[name] != getattr(saved, name):
            raise InputError(f"{name}={given[name]}: a resumed run keeps its {name}={getattr(saved, name)}")
    changes = {name: given[name] for name in given.keys() & _RESUME_KEYS}
    return saved.model_copy(update=({"time": None} if "epochs" in changes else {}) | changes)
