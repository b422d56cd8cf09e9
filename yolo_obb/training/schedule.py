"""The schedule of the learning rate and of gradient accumulation."""

import math
from dataclasses import dataclass

from yolo_obb import config

_MAX_WARMUP_FRACTION = 0.1  # of the run
_MIN_UPDATES = 1000  # Fewer batches are accumulated if a run would otherwise have fewer updates than this.


@dataclass
class Schedule:
    """Tracks a run's progress, in steps or (with `time=`) in seconds. A step is one batch."""

    settings: config.Schedule
    batch: int
    epoch_steps: int
    steps: int = 0
    seconds: float = 0.0

    @property
    def progress(self) -> float:
        """The fraction of the run that is done, from 0 to 1."""
        if self.settings.time:
            return min(self.seconds / (3600 * self.settings.time), 1)
        return min(self.steps / (self.settings.epochs * self.epoch_steps), 1)

    @property
    def expected_steps(self) -> float:
        """The number of steps in the whole run. With `time=`, it is estimated from the speed so far."""
        if self.settings.time:
            return self.steps / max(self.progress, 1e-9)
        return self.settings.epochs * self.epoch_steps

    @property
    def warmup_fraction(self) -> float:
        """The fraction of the warm-up that is done, from 0 to 1."""
        length = max(self.settings.warmup_epochs * self.epoch_steps, self.settings.warmup_steps, 1)
        return min(max((self.steps + 1) / length, self.progress / _MAX_WARMUP_FRACTION), 1)

    @property
    def lr(self) -> float:
        """The learning rate, before the warm-up is applied to it."""
        remaining = (1 + math.cos(math.pi * self.progress)) / 2 if self.settings.cos_lr else 1 - self.progress
        return self.settings.lr0 * (self.settings.lrf + (1 - self.settings.lrf) * remaining)

    @property
    def accumulation(self) -> int:
        """The number of batches whose gradients are summed for one update."""
        limit = min(self.settings.nbs / self.batch, self.expected_steps / _MIN_UPDATES)
        return max(round(limit * self.warmup_fraction), 1)

    @property
    def is_closing(self) -> bool:
        """Whether the epoch that starts now is one of the last `close_mosaic`."""
        epochs_left = (self.expected_steps - self.steps) / self.epoch_steps
        return self.steps > 0 and epochs_left <= self.settings.close_mosaic
