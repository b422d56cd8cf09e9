"""The training loop."""

import math
import time
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_obb import config
from yolo_obb.backends.pytorch import PyTorchBackend, cudnn_benchmark
from yolo_obb.checkpoints.native import save_weights
from yolo_obb.datasets.split import Split
from yolo_obb.evaluation.scoring import detect, score
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.media.drawing import sheet
from yolo_obb.media.images import write_image
from yolo_obb.training.batches import Batch, Batches, BatchIndex
from yolo_obb.training.loading import load_batches
from yolo_obb.training.records import SCORES, Epoch, best_epoch, save_state, write_history
from yolo_obb.training.schedule import Schedule
from yolo_obb.training.trainer import Trainer
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import InputError

_PLOTTED_BATCHES, _PLOTTED_IMAGES = 3, 16
_MINING_RATIO = 0.3  # pixels searched for false positives, for each pixel trained on: about 5% of the time
_OVERHEAD_FRACTION = 0.06  # A run with `time=` spends at most this much on validation, and as much again on saving.


class TrainingLoop:
    """Trains epoch by epoch. After each epoch, it validates the averaged weights and saves the run."""

    def __init__(
        self, settings: config.Train, trainer: Trainer, batches: Batches, workers: int, val: Split, scoring: config.Val
    ) -> None:
        self.trainer, self.batches, self.workers = trainer, batches, workers
        self.val, self.scoring, self.metadata = val, scoring, batches.metadata
        self.settings = settings
        self.schedule = Schedule(config.Schedule.select(settings), settings.batch, len(batches))
        self.history: list[Epoch] = []
        self._started = 0.0
        self._scoring_seconds = self._saving_seconds = 0.0

    def run(self, folder: Path, seconds_spent: float) -> None:
        """Train until the schedule or the patience ends. `seconds_spent` on setting up count against `time=`."""
        self._started = time.monotonic() - self.schedule.seconds - seconds_spent
        is_last = False
        while not is_last:
            if self.history and self.settings.mining and self.batches.crop:
                pixels = _MINING_RATIO * self.batches.samples * self.batches.crop**2 / distributed.world_size()
                with cudnn_benchmark(False):
                    self.batches.hard_negatives.search(self._make_backend(), self.metadata, pixels)
            epoch: Epoch = {"epoch": len(self.history) + 1, **self._train_epoch(folder), "lr": self.schedule.lr}
            self.history.append(epoch | {"time_s": self.schedule.seconds} | dict.fromkeys(SCORES))
            is_last = distributed.on_rank_zero(lambda: self._finish_epoch(folder))

    def _finish_epoch(self, folder: Path) -> bool:
        """Validate and save, as far as time allows. Return whether the run is over."""
        is_last = self.schedule.progress >= 1
        is_scored = is_last or (self.settings.val and self._can_afford(self._scoring_seconds))
        if is_scored:
            self.history[-1] |= self._validate()
        console.say("  ".join(f"{name} {value:.4g}" for name, value in self.history[-1].items() if value is not None))
        stale_epochs = len(self.history) - 1 - best_epoch(self.history)
        if is_scored and not is_last and 0 < self.settings.patience <= stale_epochs:
            console.say(f"Stopping: no better score for {stale_epochs} epochs (patience={self.settings.patience})")
            is_last = True
        if is_scored or self._can_afford(self._saving_seconds):
            self._save(folder, is_best=is_scored and stale_epochs == 0)
        return is_last

    def _can_afford(self, seconds_so_far: float) -> bool:
        return not self.settings.time or seconds_so_far <= _OVERHEAD_FRACTION * self.schedule.seconds

    def _train_epoch(self, folder: Path) -> dict[str, float]:
        """Train for one epoch, and return the mean of each loss term."""
        schedule, totals, steps = self.schedule, dict.fromkeys(self.trainer.gains, 0.0), 0
        # Dropout follows the seed and the epoch, so that a resumed run draws what a straight one does.
        torch.manual_seed(np.random.SeedSequence([self.settings.seed, len(self.history)]).generate_state(1)[0])
        indices = [BatchIndex(len(self.history), step, schedule.is_closing) for step in range(len(self.batches))]
        pinned = self.trainer.device.type == "cuda"
        with console.progress(f"epoch {len(self.history) + 1}", len(self.batches)) as update:
            for steps, batch in enumerate(load_batches(self.batches, indices, self.workers, pinned), 1):
                if self.settings.plots and schedule.steps < _PLOTTED_BATCHES and not distributed.rank():
                    _draw_batch(batch, self.metadata.names, folder / f"train_batch{schedule.steps}.jpg")
                self.batches.images.split.note(batch.findings)
                terms = self.trainer.accumulate_gradients(batch.images, batch.targets, batch.grid)
                if not_finite := [name for name, value in terms.items() if not math.isfinite(value)]:
                    raise InputError(self._explain_divergence(f"the {', '.join(not_finite)} loss is", batch))
                self.trainer.update(schedule)
                schedule.steps, schedule.seconds = schedule.steps + 1, self._elapsed_seconds()
                totals = {name: total + terms[name] for name, total in totals.items()}
                update(steps, f"loss {sum(totals.values()) / steps:.4f}, {schedule.progress:.0%} of the run")
                if schedule.progress >= 1:
                    break
        self.trainer.update(schedule, force=True)
        if not all(tensor.isfinite().all() for tensor in self.trainer.average.state_dict().values()):
            raise InputError(self._explain_divergence("the weights are", batch))
        return {f"{name}_loss": total / steps for name, total in totals.items()}

    def _elapsed_seconds(self) -> float:
        """Return the run's age. With `time=`, all ranks use rank 0's clock, so that their schedules agree."""
        seconds = time.monotonic() - self._started
        return distributed.all_gather(seconds)[0] if self.settings.time else seconds

    def _explain_divergence(self, subject: str, batch: Batch) -> str:
        if self.schedule.steps == 0:
            cause = "No update has been made yet, so the starting weights or one of the blocks give it"
        else:
            precision = ", or set amp=False" if self.trainer.half == torch.float16 else ""
            cause = f"Training has diverged: lower lr0={self.settings.lr0:g} or the loss gains{precision}"
        return (
            f"{subject} not finite in epoch {len(self.history) + 1}, step {self.schedule.steps + 1}, on a batch that "
            f"starts with {batch.files[0]}. {cause}. Weights saved by earlier epochs are kept."
        )

    def _make_backend(self) -> PyTorchBackend:
        return PyTorchBackend(self.trainer.average, self.trainer.device, self.settings.amp)

    def _validate(self) -> Epoch:
        started = time.monotonic()
        pipeline = Pipeline(self._make_backend(), self.metadata, self.scoring, for_scoring=True)
        with cudnn_benchmark(False):
            detections = detect(pipeline, self.val, np.arange(len(self.val.names)))
            summary = score(self.val, detections, self.scoring).summary()
        self._scoring_seconds += time.monotonic() - started
        return {name: summary[name] for name in SCORES}

    def _save(self, folder: Path, is_best: bool) -> None:
        """Write the weights, the history and then the state.

        The state is last: if the run is killed before it, a resumed run repeats the epoch and writes everything again.
        """
        started = time.monotonic()
        for name in ("best", "last") if is_best else ("last",):
            save_weights(folder / "weights" / f"{name}.safetensors", self.trainer.average, self.metadata)
        if all(epoch["mAP50"] is None for epoch in self.history):  # With exist_ok, the file may be an older run's.
            (folder / "weights" / "best.safetensors").unlink(missing_ok=True)
        write_history(self.history, folder)
        save_state(folder, self.state_dict())
        self._saving_seconds += time.monotonic() - started

    def state_dict(self) -> dict[str, Any]:
        """Return the state for `resume.pt`. Older files have these keys, so they must not change."""
        return {
            "settings": self.settings.model_dump(mode="json"),
            "metadata": self.metadata.model_dump_json(),
            "learner": self.trainer.state_dict(),
            "false_alarms": self.batches.hard_negatives.state_dict(),
            "history": self.history,
            "seconds": self.schedule.seconds,
            "steps": self.schedule.steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["learner"])
        if self.settings.mining:
            self.batches.hard_negatives.load_state_dict(state["false_alarms"])
        self.history, self.schedule.seconds, self.schedule.steps = state["history"], state["seconds"], state["steps"]


def _draw_batch(batch: Batch, names: list[str], path: Path) -> None:
    """Write a picture of a batch with its labels. A coarse label is captioned with all its classes."""
    targets = batch.targets
    groups, numbers = np.unique(targets.possible.numpy(), axis=0, return_inverse=True)
    names = ["/".join(compress(names, group)) for group in groups]
    labels = Boxes.of(targets.corners.numpy(), numbers.ravel(), ignored=targets.ignored.numpy())
    images = batch.images[:_PLOTTED_IMAGES].flip(-1).numpy()
    write_image(path, sheet([(image, labels[targets.images.numpy() == i]) for i, image in enumerate(images)], names))
