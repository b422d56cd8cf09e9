"""Sets a run up, new or resumed, and sees it through."""

import os
import time
from pathlib import Path

import torch

from yolo_obb import config, console, files
from yolo_obb.architecture import Architecture
from yolo_obb.backends.pytorch import choose_device
from yolo_obb.datasets import findings
from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.fingerprints import shared_images, with_sources
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.errors import InputError
from yolo_obb.loader import Model, describe, open_model
from yolo_obb.metadata import Metadata
from yolo_obb.nn.graph import Network
from yolo_obb.nn.registry import load_plugins
from yolo_obb.training.batches import Batches
from yolo_obb.training.history import plot_history
from yolo_obb.training.images import TrainingImages
from yolo_obb.training.loop import Loop
from yolo_obb.training.memory import reusing_memory
from yolo_obb.training.optimiser import Learner
from yolo_obb.training.starting import start_weights
from yolo_obb.training.state import STATE_FILE, load_state

_MOST_WORKERS = 8
# The rest would change what the saved optimiser and schedule mean.
_RESUME_KEYS = {"epochs", "time", "patience", "device", "workers", "cache", "amp", "val", "plots", "data", "plugins"}


class Run:
    """A run's settings, data and loop. Every check is made before anything is written."""

    def __init__(self, settings: config.Train, dataset: Dataset) -> None:
        self._started, self.dataset = time.monotonic(), dataset
        self.settings = settings.model_copy(update={"data": self.dataset.file})
        self.device = choose_device(settings.device)
        self.train, self.val = load_split(self.dataset, "train"), load_split(self.dataset, "val")
        findings.report([*self.train.findings, *self.val.findings])
        splits = {"train": self.train, "val": self.val}
        findings.report_shared(shared_images(splits))
        for name, split in splits.items():
            if split.boxes.ignored.all():
                raise InputError(f"{self.dataset.file}: {name}: the images have no usable labels")
        self.images = TrainingImages(self.train, settings)

    def loop(self, network: Network, metadata: Metadata) -> Loop:
        settings, is_gpu = self.settings, self.device.type == "cuda"
        batches = Batches(self.images, settings, metadata)
        # On a CPU the convolutions need every core, and loading is a few percent of a step.
        workers = min(os.cpu_count() or 1, _MOST_WORKERS) * is_gpu if settings.workers is None else settings.workers
        self.images.hold_in_memory(settings.cache, workers)
        learner = Learner(network, settings, self.device)
        precision, (height, width) = str(learner.half or torch.float32).removeprefix("torch."), batches.size
        console.say(
            f"Training on {self.device} in {precision}: {len(self.train):,} images, "
            f"{batches.samples:,} {'crops' if batches.crop else 'samples'} of {width}x{height} an epoch"
        )
        scoring = config.Val(ap=self.dataset.keys.ap, batch=8 if is_gpu else 1)
        return Loop(learner, batches, workers, self.val, scoring, metadata)

    def complete(self, loop: Loop, folder: Path) -> None:
        files.write_yaml(folder / "args.yaml", self.settings.model_dump(mode="json"))
        console.say(f"Results go to {folder}")
        with reusing_memory():
            loop.run(folder, time.monotonic() - self._started)
        if self.settings.plots:
            plot_history(loop.history, folder)


def train_new(call: config.Train) -> tuple[Run, Path]:
    load_plugins(call.plugins)
    model = open_model(call.model)
    if model.is_exported:
        raise InputError(f"{model.path}: an exported file cannot be trained. Use the weights that it came from.")
    dataset = ready_dataset(call.data)
    run = Run(_with_recipe(call, model, dataset), dataset)
    torch.manual_seed(run.settings.seed)
    network = Network(model.architecture.model_copy(update={"nc": len(run.dataset.names)}), model.path)
    seen = with_sources(run.train.images) | start_weights(network, model, run.settings)
    if foreign := call.model_fields_set & config.GAIN_KEYS - network.head.gains.keys():
        raise InputError(
            f"{min(foreign)}=: this model's loss has no such term. It has: {', '.join(network.head.gains)}"
        )
    objects = run.images.boxes[~run.images.boxes.ignored]
    if change := network.head.adapt(objects.corners):
        console.say(change)
    remembered = vars(run.images.scaling) | {"trained_on": " ".join(sorted(seen))}
    loop = run.loop(network, describe(network, run.dataset.names).model_copy(update=remembered))
    folder = files.ResultFolder(config.result_folder(call, "train"), call.exist_ok).path
    run.complete(loop, folder)
    return run, folder


def train_on(call: config.Train, folder: Path) -> Run:
    """Resume the run in `folder`."""
    load_plugins(call.plugins)
    state = load_state(folder)
    # Plugins run code, so they come from the caller and never from a file.
    saved = config.Train.parse(state["settings"] | {"plugins": []}, folder / STATE_FILE)
    changes = {name: value for name, value in config.given(call).items() if name in _RESUME_KEYS}
    for name, value in config.given(call).items():
        if name not in _RESUME_KEYS | config.CALLERS_KEYS and value != getattr(saved, name):
            raise InputError(f"{name}={value}: a resumed run keeps its {name}={getattr(saved, name)}")
    settings = saved.model_copy(update=({"time": None} if "epochs" in changes else {}) | changes)
    run = Run(settings, ready_dataset(settings.data))
    metadata = Metadata.from_json(state["metadata"], folder / STATE_FILE)
    asked = open_model(call.model) if call.model else None
    if asked and asked.is_untrained and asked.architecture.rows != Architecture.parse(metadata.architecture).rows:
        raise InputError(f"model={call.model}: {folder} trains another model. Point to the run with model=ITS_WEIGHTS.")
    if run.dataset.names != metadata.names:
        raise InputError(f"{run.dataset.file}: its classes are no longer those that {folder} was trained on")
    seen = with_sources(run.train.images) | set(metadata.trained_on.split())
    network = Network(Architecture.parse(metadata.architecture), folder / STATE_FILE)
    loop = run.loop(network, metadata.model_copy(update={"trained_on": " ".join(sorted(seen))}))
    loop.load_state_dict(state)
    if loop.schedule.progress >= 1:
        raise InputError(f"resume=True: {folder} has finished. Raise epochs= or time= to train it further.")
    console.say(f"Resuming after epoch {len(loop.history)}")
    run.complete(loop, folder)
    return run


def _with_recipe(call: config.Train, model: Model, dataset: Dataset) -> config.Train:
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
