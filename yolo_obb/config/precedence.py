"""Decides which source of a key wins. Later entries in this list replace earlier ones:

1. the key's default;
2. the model: its YAML's `recipe`, then the keys stored in its weights;
3. the dataset's `settings`;
4. the caller.
"""

from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.config.metadata import Metadata
from yolo_obb.utils.errors import InputError

# A resumed run may change only these. The rest would change what the saved optimizer and schedule mean.
_RESUME_KEYS = {"epochs", "time", "patience", "device", "workers", "cache", "amp", "val", "plots", "data", "plugins"}


def with_defaults(call: config.Settings, **defaults: Any) -> config.Settings:
    """Return a copy of `call` with these defaults for the keys that the caller left out or set to None."""
    given = {name: value for name, value in config.given(call).items() if value is not None}
    return call.model_copy(update=defaults | given)


def for_training(
    call: config.Train, recipe: dict[str, Any], weights: Metadata | None, dataset: dict[str, Any]
) -> config.Train:
    """Combine the model's recipe, its weights' keys, the dataset's settings and the call, in that order."""
    keys = recipe | ({name: getattr(weights, name) for name in config.SCALING_KEYS} if weights else {})
    given = config.given(call)
    if "imgsz" in dataset | given:  # the scaling keys only make sense together, so the model's are all dropped
        keys = {name: value for name, value in keys.items() if name not in config.SCALING_KEYS}
    keys |= dataset
    if dataset.get("crop") == 0 and recipe.get("imgsz") == "native":
        keys["crop"] = recipe.get("crop")  # a recipe that was made for crops keeps them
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


def for_resuming(call: config.Train, saved_keys: dict[str, Any], origin: Path) -> config.Train:
    """Return the saved settings of a run, with the few changes that a resumed run allows.

    Plugins run code, so they come from the caller and never from the saved file.
    """
    saved, given = config.Train.parse(saved_keys | {"plugins": []}, origin), config.given(call)
    for name in given.keys() - _RESUME_KEYS - config.CALLERS_KEYS:
        if given[name] != getattr(saved, name):
            raise InputError(f"{name}={given[name]}: a resumed run keeps its {name}={getattr(saved, name)}")
    changes = {name: given[name] for name in given.keys() & _RESUME_KEYS}
    return saved.model_copy(update=({"time": None} if "epochs" in changes else {}) | changes)


def for_recount(call: config.Track, saved_keys: dict[str, Any], origin: Path) -> config.Track:
    """What an earlier run of `track` was told of the flight replaces the defaults, but not the caller's keys."""
    saved = config.Track.parse({name: saved_keys[name] for name in config.FLIGHT_KEYS & saved_keys.keys()}, origin)
    return call.model_copy(update=config.given(saved) | config.given(call))


def for_validation(call: config.Val, weights: Metadata, dataset: dict[str, Any]) -> config.Val:
    """Use the dataset's tiles if the model has none, since a whole scene would be shrunk too much."""
    uses_model_tiles = weights.tile and not call.imgsz
    if call.tile is not None or uses_model_tiles or not dataset.get("tile"):
        return call
    return with_defaults(call, tile=dataset["tile"], tile_overlap=dataset.get("tile_overlap"))


def scaling_keys(call: config.Inference, weights: Metadata) -> dict[str, Any]:
    """Return `imgsz`, `zoom`, `tile` and `tile_overlap` for inference: the caller's, or else the weights'."""
    stored = {name: getattr(weights, name) for name in config.SCALING_KEYS}
    if call.imgsz:  # it is then the whole frame's size, unless the caller asks for tiles too
        stored["tile"] = None
    chosen = with_defaults(call, **stored)
    if call.zoom and chosen.imgsz != "native":
        raise InputError(f"zoom={call.zoom} needs imgsz=native; imgsz={chosen.imgsz} sets the scale itself")
    if weights.fixed_input and chosen.imgsz != weights.imgsz:
        raise InputError(f"imgsz={chosen.imgsz}: this file takes only {weights.imgsz}. Export it with dynamic=True.")
    return {name: getattr(chosen, name) for name in stored}
