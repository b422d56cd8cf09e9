"""What LO-Det's head says about a box beyond its hull: the paper's head, its options and its ablations."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from yolo_obb.nn.heads import dsc_coder as coder

Squash = Callable[[Tensor], Tensor]


class Upright:
    """The hull alone."""

    values, overshoot = 0, 0.0
    gains: dict[str, float] = {}

    def __init__(self, squash: Squash) -> None:
        self.squash = squash

    def slides(self, logits: Tensor, hulls: Tensor) -> Tensor:
        return torch.zeros_like(hulls)

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, image_share: Tensor) -> dict[str, Tensor]:
        """Each term for each positive slot."""
        return {}


class Gliding(Upright):
    """Four slides and the area ratio."""

    values, overshoot = 5, 0.025
    gains = {"slide": 1.0, "ratio": 16.0}

    def slides(self, logits: Tensor, hulls: Tensor) -> Tensor:
        return self.squash(logits[..., :4]) * (coder.hard_sigmoid(logits[..., 4:]) <= coder.UPRIGHT_RATIO)

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, image_share: Tensor) -> dict[str, Tensor]:
        return {
            "slide": (1 + image_share) * _smooth(self.slides(logits, hulls), labels.slides).sum(1),
            "ratio": _smooth(coder.hard_sigmoid(logits[:, 4]), labels.ratios),
        }


class Constrained(Gliding):
    """The diagonal support constraint (DSC): the same values, with a loss on the diagonals that they imply."""

    gains = Gliding.gains | {"diagonal": 1.0}

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, image_share: Tensor) -> dict[str, Tensor]:
        diagonal = _diagonal_loss(coder.diagonal_ratios(hulls, self.slides(logits, hulls)), labels)
        return super().losses(logits, hulls, labels, image_share) | {"diagonal": diagonal}


class FourValue(Upright):
    """As the paper's text has it: two slides and the two diagonal ratios, from which the other slides follow."""

    values, overshoot = 4, 0.025
    gains = {"slide": 1.0, "diagonal": 1.0}

    def slides(self, logits: Tensor, hulls: Tensor) -> Tensor:
        return coder.completed_slides(hulls, self.squash(logits[..., :2]), logits[..., 2:].sigmoid())

    def losses(self, logits: Tensor, hulls: Tensor, labels: coder.Encoded, image_share: Tensor) -> dict[str, Tensor]:
        return {
            "slide": (1 + image_share) * _smooth(self.squash(logits[:, :2]), labels.slides[:, :2]).sum(1),
            "diagonal": _diagonal_loss(logits[:, 2:].sigmoid(), labels),
        }


FORMS = {"dsc": Constrained, "gliding": Gliding, "four-value": FourValue, "upright": Upright}
SQUASHES: dict[str, Squash] = {"m-sigmoid": coder.m_sigmoid, "ideal": coder.ideal_m_sigmoid, "sigmoid": torch.sigmoid}


def _smooth(predicted: Tensor, wanted: Tensor) -> Tensor:
    return smooth_l1_loss(predicted, wanted, reduction="none", beta=1 / 9)


def _diagonal_loss(predicted: Tensor, labels: coder.Encoded) -> Tensor:
    wanted = coder.diagonal_ratios(labels.hulls, labels.slides)
    return (_smooth(predicted, wanted) / wanted.clamp(min=0.01)).sum(1)
