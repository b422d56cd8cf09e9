"""Everything that changes the weights: the optimiser, mixed precision and the running average."""

import copy
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yolo_obb import config
from yolo_obb.backends.pytorch import half_type
from yolo_obb.nn.graph import Network
from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.heads.upright_labels import orient_targets
from yolo_obb.nn.losses import mean_over_ranks
from yolo_obb.training.cpu import mixed_precision
from yolo_obb.training.ddp import sync_batch_norm, wrap_ddp
from yolo_obb.training.muon import Muon
from yolo_obb.training.schedule import Schedule
from yolo_obb.training.stitching import stitch, unstitch
from yolo_obb.utils import distributed

_EMA_DECAY, _EMA_RAMP_UPDATES = 0.9999, 2000
_EMA_MAX_SPAN = 0.05  # as a fraction of the updates so far; a longer average lags behind in a short run


class _NetworkWithLoss(nn.Module):
    """Computes the loss terms from images in one `forward`, as DistributedDataParallel needs."""

    def __init__(self, network: Network, half: torch.dtype | None) -> None:
        super().__init__()
        self.network, self._half = network, half

    def forward(self, images: Tensor, targets: Targets, grid: tuple[int, int]) -> dict[str, Tensor]:
        with sync_batch_norm():
            with mixed_precision(images.device, self._half):
                maps = self.network.maps(stitch(images, *grid))
            head, maps = self.network.head, [unstitch(feature_map, *grid) for feature_map in maps]
            return head.loss(maps, orient_targets(head, maps, targets))


class _OptimiserGroup(NamedTuple):
    """Makes several optimisers act as one, so that an overflow in float16 skips the step of all."""

    optimisers: list[torch.optim.Optimizer]

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers for group in optimiser.param_groups]

    def step(self) -> None:
        for optimiser in self.optimisers:
            optimiser.step()


class Trainer:
    """Updates a network's weights. `average` is a copy that holds their exponential moving average (EMA)."""

    def __init__(
        self, network: Network, settings: config.Optimizer, gains: config.LossGains, device: torch.device
    ) -> None:
        self.network, self.settings, self.device = network.to(device).train(), settings, device
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.half = half_type(device, training=True) if settings.amp else None
        overrides = gains.model_dump(exclude_none=True)
        self.gains = {name: overrides.get(name, gain) for name, gain in network.head.gains.items()}
        self._losses = wrap_ddp(_NetworkWithLoss(network, self.half), device)
        self.optimisers = _make_optimisers(network, settings, self.half)
        self._optimiser_group: Any = _OptimiserGroup(list(self.optimisers.values()))
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.half == torch.float16)
        self._updates = self._pending_batches = 0
        self._weights, self._ema_weights = (
            [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
            for model in (self.network, self.average)
        )

    def accumulate_gradients(self, images: Tensor, targets: Targets, grid: tuple[int, int]) -> dict[str, float]:
        """Add a batch's gradients, and return its loss terms. `grid` is how its images are stitched."""
        terms = self._losses(images.to(self.device, non_blocking=True), targets.to(self.device), grid)
        weighted = torch.stack([terms[name] * gain for name, gain in self.gains.items()])
        batch = len(images) * distributed.world_size() if self.network.head.is_summed_over_batch else 1
        self._scaler.scale(weighted.sum() * batch).backward()
        self._pending_batches += 1
        return dict(zip(self.gains, mean_over_ranks(weighted).tolist(), strict=True))

    def update(self, schedule: Schedule, force: bool = False) -> None:
        """Update the weights and their average, if enough batches have been accumulated.

        timm's ModelEmaV3 gives the same average, but it takes four times as long and is slow to import.
        """
        if self._pending_batches < (1 if force else schedule.accumulation):
            return
        settings, warmup_fraction = self.settings, schedule.warmup_fraction
        for group in self._optimiser_group.param_groups:
            start = settings.warmup_bias_lr if group["is_bias"] and settings.optimizer == "SGD" else 0
            group["lr"] = start + (schedule.lr - start) * warmup_fraction
            if "momentum" in group:
                start = settings.warmup_momentum
                group["momentum"] = start + (settings.momentum - start) * warmup_fraction
        self._scaler.unscale_(self._optimiser_group)
        if settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip_norm, foreach=True)
        self._scaler.step(self._optimiser_group)
        self.network.zero_grad()
        self._scaler.update()
        self._updates, self._pending_batches = self._updates + 1, 0
        decay = _EMA_DECAY * (1 - math.exp(-self._updates / _EMA_RAMP_UPDATES))
        torch._foreach_lerp_(self._ema_weights, self._weights, max(1 - decay, 1 / (1 + _EMA_MAX_SPAN * self._updates)))

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {"updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # the scaler of a run that began on other hardware is empty
                part.load_state_dict(state[name])
        self._updates = state["updates"]

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self.average, "scaler": self._scaler, **self.optimisers}


def _make_optimisers(
    network: Network, settings: config.Optimizer, half: torch.dtype | None
) -> dict[str, torch.optim.Optimizer]:
    """Build the optimisers, by their keys in `resume.pt`. Their learning rate is 0 until `Trainer.update` sets it.

    Muon takes only the hidden dense convolutions. The first convolution, the depthwise ones and the head stay with
    AdamW.
    """
    hidden = [layer for layer in network.rows[:-1].modules() if isinstance(layer, nn.Conv2d) and layer.groups == 1][1:]
    muon_kernels = dict.fromkeys(layer.weight for layer in hidden if settings.optimizer == "Muon")
    kernels, biases, scales = list[Tensor](), list[Tensor](), list[Tensor]()
    for name, parameter in network.named_parameters():
        if parameter not in muon_kernels:
            (kernels if parameter.ndim > 1 else biases if "bias" in name else scales).append(parameter)
    groups = [
        {"params": kernels, "weight_decay": settings.weight_decay, "is_bias": False},
        {"params": scales, "weight_decay": settings.weight_decay * settings.decay_all, "is_bias": False},
        {"params": biases, "weight_decay": settings.weight_decay * settings.decay_all, "is_bias": True},
    ]
    if settings.optimizer == "SGD":
        nesterov = settings.nesterov and settings.momentum > 0
        return {"optimiser": torch.optim.SGD(groups, 0, settings.momentum, nesterov=nesterov, foreach=True)}
    adamw = torch.optim.AdamW(groups, 0, (settings.momentum, 0.999), fused=True)
    if not muon_kernels:
        return {"optimiser": adamw}
    group = groups[0] | {"params": list(muon_kernels)}
    dtype = torch.bfloat16 if half == torch.bfloat16 else torch.float32
    return {"optimiser": adamw, "muon": Muon([group], 0, settings.momentum, dtype)}
