"""Sets up a training run, new or resumed, and runs it to the end."""

import time
from pathlib import Path

import torch

from yolo_obb import config
from yolo_obb.backends.pytorch import choose_device, cudnn_benchmark
from yolo_obb.config import precedence
from yolo_obb.config.architecture import Architecture
from yolo_obb.config.metadata import Metadata
from yolo_obb.datasets import findings
from yolo_obb.datasets.description import Dataset
from yolo_obb.datasets.fingerprints import shared_images, with_sources
from yolo_obb.datasets.indexing import load_split
from yolo_obb.datasets.preparation.recipes import ready_dataset
from yolo_obb.loader import describe, open_model
from yolo_obb.nn.graph import Network
from yolo_obb.nn.registry import load_plugins
from yolo_obb.training.batches import UPRIGHT_DEGREES, Batches
from yolo_obb.training.cpu import reuse_memory
from yolo_obb.training.images import TrainingImages
from yolo_obb.training.loop import TrainingLoop
from yolo_obb.training.pretrained import load_initial_weights
from yolo_obb.training.records import STATE_FILE, load_state, plot_history, save_state
from yolo_obb.training.trainer import Trainer
from yolo_obb.utils import console, distributed, files
from yolo_obb.utils.errors import InputError

_MAX_WORKERS = 16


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
        if (self.val.boxes.ignored | (self.val.boxes.classes >= len(dataset.names))).all():
            raise InputError(f"{self.dataset.file}: val: has only coarse labels, which cannot score any class")
        self.images = TrainingImages(self.train, config.Sampling.select(settings), dataset.keys.datasets)

    def make_loop(self, network: Network, metadata: Metadata) -> TrainingLoop:
        """Build the batches, the trainer and the loop for a network, and print a summary."""
        settings, is_gpu = self.settings, self.device.type == "cuda"
        batches = Batches(self.images, config.Augmentation.select(settings), metadata, network.head.predicts_angles)
        # On a CPU the convolutions need every core, and loading is a few percent of a step.
        default_workers = min(distributed.available_cores(), _MAX_WORKERS) if is_gpu else 0
        workers = default_workers if settings.workers is None else settings.workers
        self.images.cache_in_memory(settings.cache)
        trainer = Trainer(network, config.Optimizer.select(settings), config.LossGains.select(settings), self.device)
        precision, (height, width) = str(trainer.half or torch.float32).removeprefix("torch."), batches.size
        console.say(
            f"Training on {self.device} in {precision}: {len(self.train):,} images, "
            f"{batches.samples:,} {'crops' if batches.crop else 'samples'} of {width}x{height} an epoch"
            + (f", at zoom={zoom:.3g}" if (zoom := self.images.scaling.zoom) != 1 else "")
        )
        if batches.rotated_parts.any():
            console.say(
                f"To learn angles from upright labels, images are turned with degrees={UPRIGHT_DEGREES} or more"
            )
        scoring = config.Val(ap=self.dataset.keys.ap, batch=8 if is_gpu else 1)
        return TrainingLoop(settings, trainer, batches, workers, self.val, scoring)

    def complete(self, loop: TrainingLoop, folder: Path) -> None:
        """Run the remaining epochs, writing the results to `folder`."""
        distributed.on_rank_zero(lambda: files.write_yaml(folder / "args.yaml", self.settings.model_dump(mode="json")))
        console.say(f"Results go to {folder}")
        if loop.schedule.progress < 1:
            with reuse_memory(), cudnn_benchmark():
                loop.run(folder, time.monotonic() - self._started)
        if self.settings.plots and not distributed.rank():
            plot_history(loop.history, folder)


def train_new(call: config.Train) -> tuple[Run, Path]:
    """Train a new run to its end. Return the run and its folder."""
    load_plugins(call.plugins)
    model = open_model(call.model)
    if model.is_exported:
        raise InputError(f"{model.path}: an exported file cannot be trained. Use the weights that it came from.")
    dataset = distributed.on_rank_zero(lambda: ready_dataset(call.data))
    stored = model.metadata if model.has_weights else None
    run = Run(precedence.for_training(call, model.architecture.recipe, stored, dataset.keys.settings), dataset)
    torch.manual_seed(run.settings.seed)
    network = Network(model.architecture.model_copy(update={"nc": len(run.dataset.names)}), model.path)
    fingerprints = with_sources(run.train.images) | load_initial_weights(network, model, run.settings.pretrained)
    if unknown_gains := call.model_fields_set & config.LossGains.model_fields.keys() - network.head.gains.keys():
        terms = ", ".join(network.head.gains)
        raise InputError(f"{min(unknown_gains)}=: this model's loss has no such term. It has: {terms}")
    objects = run.images.boxes[~run.images.boxes.ignored]
    if change := network.head.adapt(objects.corners):
        console.say(change)
    facts = vars(run.images.scaling) | {"object_length": round(run.images.object_length, 1)}
    facts["trained_on"] = " ".join(sorted(fingerprints))
    loop = run.make_loop(network, describe(network, run.dataset.names).model_copy(update=facts))
    folder = distributed.on_rank_zero(lambda: _create_folder(call, loop))
    run.complete(loop, folder)
    return run, folder


def _create_folder(call: config.Train, loop: TrainingLoop) -> Path:
    """Create the run's folder with a saved state in it, so that the run can be resumed however soon it is killed."""
    folder = files.ResultFolder(config.result_folder(call, "train"), call.exist_ok)
    if not call.exist_ok:
        return folder.made_with(lambda draft: save_state(draft, loop.state_dict()))
    _reopen(folder.path)
    save_state(folder.path, loop.state_dict())
    return folder.path


def _reopen(folder: Path) -> None:
    """Mark a run as unfinished by deleting its `metrics.json`, and delete any half-written files."""
    for stale in (folder / "metrics.json", *folder.glob(f"**/.*{files.PARTIAL}")):
        stale.unlink(missing_ok=True)


def resume_training(call: config.Train, folder: Path) -> Run:
    """Resume the run in `folder`."""
    load_plugins(call.plugins)
    state = distributed.on_rank_zero(lambda: load_state(folder))
    settings = precedence.for_resuming(call, state["settings"], folder / STATE_FILE)
    run = Run(settings, ready_dataset(settings.data))
    metadata = Metadata.from_json(state["metadata"], folder / STATE_FILE)
    requested = open_model(call.model) if call.model else None
    architecture = Architecture.parse(metadata.architecture)
    if requested and requested.is_untrained and requested.architecture.rows != architecture.rows:
        raise InputError(f"model={call.model}: {folder} trains another model. Point to the run with model=ITS_WEIGHTS.")
    if run.dataset.names != metadata.names:
        raise InputError(f"{run.dataset.file}: its classes are no longer those that {folder} was trained on")
    fingerprints = with_sources(run.train.images) | set(metadata.trained_on.split())
    network = Network(architecture, folder / STATE_FILE)
    loop = run.make_loop(network, metadata.model_copy(update={"trained_on": " ".join(sorted(fingerprints))}))
    loop.load_state_dict(state)
    if loop.schedule.progress >= 1 and distributed.on_rank_zero((folder / "metrics.json").exists):
        raise InputError(f"resume=True: {folder} has finished. Raise epochs= or time= to train it further.")
    distributed.on_rank_zero(lambda: _reopen(folder))
    console.say(f"Resuming after epoch {len(loop.history)}")
    run.complete(loop, folder)
    return run
