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
from yolo_obb.nn.heads.upright_labels import oriented_targets
from yolo_obb.nn.losses import mean_over_ranks
from yolo_obb.training.cpu import mixed_precision
from yolo_obb.training.ddp import shared, sync_batch_norm
from yolo_obb.training.muon import Muon
from yolo_obb.training.schedule import Schedule
from yolo_obb.training.stitching import stitched, unstitched
from yolo_obb.utils import distributed

_LONGEST_MEMORY = 0.05  # of the updates so far: an average that reaches further back lags a short run


class _Losses(nn.Module):
    """Images to loss terms in one `forward`, as DistributedDataParallel needs."""

    def __init__(self, network: Network, half: torch.dtype | None) -> None:
        super().__init__()
        self.network, self._half = network, half

    def forward(self, images: Tensor, targets: Targets, grid: tuple[int, int]) -> dict[str, Tensor]:
        with sync_batch_norm():
            with mixed_precision(images.device, self._half):
                maps = self.network.maps(stitched(images, *grid))
            head, maps = self.network.head, [unstitched(feature_map, *grid) for feature_map in maps]
            return head.loss(maps, oriented_targets(head, maps, targets))


class _Joint(NamedTuple):
    """Several optimisers as one, so that an overflow in float16 skips the step of all."""

    optimisers: list[torch.optim.Optimizer]

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers for group in optimiser.param_groups]

    def step(self) -> None:
        for optimiser in self.optimisers:
            optimiser.step()


class Trainer:
    def __init__(
        self, network: Network, settings: config.Optimizer, gains: config.LossGains, device: torch.device
    ) -> None:
        self.network, self.settings, self.device = network.to(device).train(), settings, device
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.half = half_type(device, training=True) if settings.amp else None
        chosen = gains.model_dump(exclude_none=True)
        self.gains = {name: chosen.get(name, gain) for name, gain in network.head.gains.items()}
        self._losses = shared(_Losses(network, self.half), device)
        self.optimisers = _optimisers(network, settings, self.half)
        self._joint: Any = _Joint(list(self.optimisers.values()))
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.half == torch.float16)
        self._updates = self._pending = 0
        self._live, self._averaged = (
            [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
            for model in (self.network, self.average)
        )

    def learn(self, images: Tensor, targets: Targets, grid: tuple[int, int]) -> dict[str, float]:
        """Add a batch's gradients, and return its loss terms. `grid` is how its images are stitched."""
        terms = self._losses(images.to(self.device, non_blocking=True), targets.to(self.device), grid)
        weighted = torch.stack([terms[name] * gain for name, gain in self.gains.items()])
        batch = len(images) * distributed.world_size() if self.network.head.is_summed_over_batch else 1
        self._scaler.scale(weighted.sum() * batch).backward()
        self._pending += 1
        return dict(zip(self.gains, mean_over_ranks(weighted).tolist(), strict=True))

    def update(self, schedule: Schedule, force: bool = False) -> None:
        """Change the weights, if enough batches have been accumulated."""
        if self._pending < (1 if force else schedule.accumulation):
            return
        settings, warmup_fraction = self.settings, schedule.warmup_fraction
        for group in self._joint.param_groups:
            start = settings.warmup_bias_lr if group["is_bias"] and settings.optimizer == "SGD" else 0
            group["lr"] = start + (schedule.rate - start) * warmup_fraction
            if "momentum" in group:
                group["momentum"] = (
                    settings.warmup_momentum + (settings.momentum - settings.warmup_momentum) * warmup_fraction
                )
        self._scaler.unscale_(self._joint)
        if settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip_norm, foreach=True)
        self._scaler.step(self._joint)
        self.network.zero_grad()
        self._scaler.update()
        self._updates, self._pending = self._updates + 1, 0
        decay = 0.9999 * (1 - math.exp(-self._updates / 2000))
        # timm's ModelEmaV3 does the same in four times as long, and is slow to import.
        torch._foreach_lerp_(self._averaged, self._live, max(1 - decay, 1 / (1 + _LONGEST_MEMORY * self._updates)))

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {"updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # the scaler of a run that began on other hardware is empty
                part.load_state_dict(state[name])
        self._updates = state["updates"]

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self.average, "scaler": self._scaler, **self.optimisers}


def _optimisers(
    network: Network, settings: config.Optimizer, half: torch.dtype | None
) -> dict[str, torch.optim.Optimizer]:
    """Their learning rate is 0 until `Trainer.update` sets it from the schedule."""
    # Muon suits the hidden convolutions. The first, depthwise ones and the head's layers stay with AdamW.
    hidden = [layer for layer in network.rows[:-1].modules() if isinstance(layer, nn.Conv2d) and layer.groups == 1][1:]
    orthogonal = dict.fromkeys(layer.weight for layer in hidden if settings.optimizer == "Muon")
    kernels, biases, gains = list[Tensor](), list[Tensor](), list[Tensor]()
    for name, parameter in network.named_parameters():
        if parameter not in orthogonal:
            (kernels if parameter.ndim > 1 else biases if "bias" in name else gains).append(parameter)
    groups = [
        {"params": kernels, "weight_decay": settings.weight_decay, "is_bias": False},
        {"params": gains, "weight_decay": settings.weight_decay * settings.decay_all, "is_bias": False},
        {"params": biases, "weight_decay": settings.weight_decay * settings.decay_all, "is_bias": True},
    ]
    if settings.optimizer == "SGD":
        nesterov = settings.nesterov and settings.momentum > 0
        return {"optimiser": torch.optim.SGD(groups, 0, settings.momentum, nesterov=nesterov, foreach=True)}
    adamw = torch.optim.AdamW(groups, 0, (settings.momentum, 0.999), fused=True)
    if not orthogonal:
        return {"optimiser": adamw}
    group = groups[0] | {"params": list(orthogonal)}
    dtype = torch.bfloat16 if half == torch.bfloat16 else torch.float32
    return {"optimiser": adamw, "muon": Muon([group], 0, settings.momentum, dtype)}
