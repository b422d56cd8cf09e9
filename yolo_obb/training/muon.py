"""Muon (Jordan et al., 2024): momentum, with each kernel's update replaced by the nearest orthogonal matrix."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_COEFFICIENTS, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # of the Newton-Schulz method
_ADAMW_RMS = 0.2  # the RMS of AdamW's updates; matching it lets the two share a learning rate and a decay


class Muon(torch.optim.Optimizer):
    """The Muon optimiser, which computes in `dtype`.

    timm's and PyTorch's always use bfloat16. On an AVX2 processor, timm's step takes 200 ms and this one takes 14.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": lr, "beta": momentum})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    by_shape[kernel.shape].append(kernel)
            for kernels in by_shape.values():
                self._update(kernels, group["lr"], group["beta"], group["weight_decay"])

    def _update(self, kernels: list[Tensor], lr: float, beta: float, decay: float) -> None:
        """Update kernels of one shape together, with Nesterov momentum."""
        # With channels last, as kernels are stored, these are views.
        gradients = torch.stack([kernel.grad.movedim(1, -1).flatten(1) for kernel in kernels])  # type: ignore[union-attr]
        state = self.state[kernels[0]]
        if not state:
            state["momentum"] = torch.zeros_like(gradients)
        updates = _orthogonalize(gradients.lerp_(state["momentum"].lerp_(gradients, 1 - beta), beta).to(self._dtype))
        step_size = lr * _ADAMW_RMS * max(updates.shape[1:]) ** 0.5
        for kernel, update in zip(kernels, updates, strict=True):
            stored = kernel.movedim(1, -1)
            stored.mul_(1 - lr * decay).sub_(update.reshape(stored.shape), alpha=step_size)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) matrices near 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = _COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
