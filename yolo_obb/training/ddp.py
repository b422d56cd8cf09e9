"""Training on several ranks, with the gradient that one process would get from the joined batch."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from yolo_obb.nn.losses import mean_over_ranks
from yolo_obb.utils import distributed


def wrap_ddp(module: nn.Module, device: torch.device) -> nn.Module:
    """Wrap a module in DistributedDataParallel, if there are several ranks.

    It looks for unused parameters, because a plugin's block may leave some out of a step. Its warnings about speed are
    silenced, because every rank would print them.
    """
    if distributed.world_size() == 1:
        return module
    distributed.process_group()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    warnings.filterwarnings("ignore", ".*(find_unused_parameters=True was|Grad strides do not match|broadcast_buffers)")
    return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)


def sync_batch_norm() -> AbstractContextManager:
    """Return a context in which BatchNorm takes its statistics from the batches of all ranks."""
    return _SyncBatchNorm() if distributed.world_size() > 1 else nullcontext()


class _MeanOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        return mean_over_ranks(values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return mean_over_ranks(gradients[0])


class _SyncBatchNorm(TorchFunctionMode):
    """Replaces calls to `batch_norm` during training.

    torch's SyncBatchNorm runs only on GPUs, and it would replace timm's norms, which contain their activation.
    """

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        is_training_norm = func is functional.batch_norm and (kwargs or {}).get("training")
        return (_batch_norm if is_training_norm else func)(*args, **(kwargs or {}))


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    axes, shape = [0, *range(2, input.ndim)], (-1, *[1] * (input.ndim - 2))
    local_variance, local_mean = (moment.double() for moment in torch.var_mean(input.float(), axes, correction=0))
    mean, mean_square = _MeanOverRanks.apply(torch.stack([local_mean, local_variance + local_mean**2]))
    mean, variance = mean.float(), (mean_square - mean**2).float()
    if running_mean is not None and running_var is not None:
        values = distributed.world_size() * input.numel() / input.shape[1]
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * values / (values - 1), momentum)
    gain = (variance + eps).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - mean * gain
    return torch.addcmul(offset.view(shape), input, gain.view(shape)).to(input.dtype)
