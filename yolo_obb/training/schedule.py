"""Where a run stands, in epochs or by the clock, and the learning rate and accumulation that go with it."""

import math
from dataclasses import dataclass

from yolo_obb import config

_LONGEST_WARMUP = 0.1  # of the run
_FEWEST_UPDATES = 1000  # accumulation shrinks rather than leave a run fewer


@dataclass
class Schedule:
    settings: config.Schedule
    batch: int
    epoch_steps: int
    steps: int = 0
    seconds: float = 0.0

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        if self.settings.time:
            return min(self.seconds / (3600 * self.settings.time), 1)
        return min(self.steps / (self.settings.epochs * self.epoch_steps), 1)

    @property
    def expected_steps(self) -> float:
        if self.settings.time:
            return self.steps / max(self.progress, 1e-9)
        return self.settings.epochs * self.epoch_steps

    @property
    def warmup_fraction(self) -> float:
        """From 0 to 1 over the warm-up."""
        length = max(self.settings.warmup_epochs * self.epoch_steps, self.settings.warmup_steps, 1)
        return min(max((self.steps + 1) / length, self.progress / _LONGEST_WARMUP), 1)

    @property
    def rate(self) -> float:
        """The learning rate, apart from the warm-up."""
        left = (1 + math.cos(math.pi * self.progress)) / 2 if self.settings.cos_lr else 1 - self.progress
        return self.settings.lr0 * (self.settings.lrf + (1 - self.settings.lrf) * left)

    @property
    def accumulation(self) -> int:
        """Batches an update."""
        most = min(self.settings.nbs / self.batch, self.expected_steps / _FEWEST_UPDATES)
        return max(round(most * self.warmup_fraction), 1)

    @property
    def is_closing(self) -> bool:
        """Whether the epoch that starts now is one of the last `close_mosaic`."""
        epochs_left = (self.expected_steps - self.steps) / self.epoch_steps
        return self.steps > 0 and epochs_left <= self.settings.close_mosaic
