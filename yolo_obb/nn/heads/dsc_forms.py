"""The forms of LO-Det's head: the paper's, its options and its ablations.

A form predicts `values` numbers for each box, besides its hull. `dsc_coder` has a drawing of hulls and slides.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from yolo_obb.nn.heads import dsc_coder as coder

Squash = Callable[[Tensor], Tensor]
_SMOOTH_L1_BETA = 1 / 9


class Upright:
    """Predicts only the hull."""

    values, overshoot = 0, 0.0
    gains: dict[str, float] = {}

    def __init__(self, squash: Squash) -> None:
        self.squash = squash

    def slides(self, logits: Tensor, hulls: Tensor) -> Tensor:
        """Convert (..., values) logits to (..., 4) slides."""
        return torch.zeros_like(hulls)

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, relative_area: Tensor) -> dict[str, Tensor]:
        """Return each loss term for M matches, as (M,). `relative_area` is the hull's area over the image's."""
        return {}


class Gliding(Upright):
    """Predicts the four slides and the area ratio, as Gliding Vertex does."""

    values, overshoot = 5, 0.025
    gains = {"slide": 1.0, "ratio": 16.0}

    def slides(self, logits: Tensor, hulls: Tensor) -> Tensor:
        return self.squash(logits[..., :4]) * (coder.hard_sigmoid(logits[..., 4:]) <= coder.UPRIGHT_RATIO)

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, relative_area: Tensor) -> dict[str, Tensor]:
        return {
            "slide": (1 + relative_area) * _smooth_l1(self.slides(logits, hulls), labels.slides).sum(1),
            "ratio": _smooth_l1(coder.hard_sigmoid(logits[:, 4]), labels.ratios),
        }


class Constrained(Gliding):
    """The diagonal support constraint (DSC): the same values, with a loss on the diagonals that they imply."""

    gains = Gliding.gains | {"diagonal": 1.0}

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, relative_area: Tensor) -> dict[str, Tensor]:
        diagonal = _diagonal_loss(coder.diagonal_ratios(hulls, self.slides(logits, hulls)), labels)
        return super().losses(logits, hulls, labels, relative_area) | {"diagonal": diagonal}


class FourValue(Upright):
    """Follows the paper's text: it predicts two slides and the two diagonal ratios, and computes the other slides."""

    values, overshoot = 4, 0.025
    gains = {"slide": 1.0, "diagonal": 1.0}

    def slides(self, logits: Tensor, hulls: Tensor) -> Tensor:
        return coder.complete_slides(hulls, self.squash(logits[..., :2]), logits[..., 2:].sigmoid())

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, relative_area: Tensor) -> dict[str, Tensor]:
        return {
            "slide": (1 + relative_area) * _smooth_l1(self.squash(logits[:, :2]), labels.slides[:, :2]).sum(1),
            "diagonal": _diagonal_loss(logits[:, 2:].sigmoid(), labels),
        }


FORMS = {"dsc": Constrained, "gliding": Gliding, "four-value": FourValue, "upright": Upright}
SQUASHES: dict[str, Squash] = {"m-sigmoid": coder.m_sigmoid, "ideal": coder.ideal_m_sigmoid, "sigmoid": torch.sigmoid}


def _smooth_l1(predicted: Tensor, target: Tensor) -> Tensor:
    return smooth_l1_loss(predicted, target, reduction="none", beta=_SMOOTH_L1_BETA)


def _diagonal_loss(predicted: Tensor, labels: coder.Encoded) -> Tensor:
    target = coder.diagonal_ratios(labels.hulls, labels.slides)
    return (_smooth_l1(predicted, target) / target.clamp(min=0.01)).sum(1)
