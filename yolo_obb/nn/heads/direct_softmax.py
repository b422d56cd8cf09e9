"""FastDet's head for classes that look alike: it finds an object first, and then says which class it is."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.heads.direct import DirectOBB, Matches, perceptron
from yolo_obb.nn.losses import background_weights
from yolo_obb.nn.registry import register

_SMOOTHING = 0.03  # of a class label; vans and cars are often confused in the labels themselves
_LOWEST_LOGIT = -4.0  # a cell under this (a score of 0.02) has too little loss to be worth classifying


@register
class DirectSoftmaxOBB(DirectOBB):
    """Each cell has an objectness score. A perceptron shares it out among the classes, for selected cells alone."""

    gains = {"box": 2.0, "l1": 0.5, "obj": 0.7, "cls": 1.0}
    has_exclusive_classes = True

    def __init__(
        self, in_channels: list[int], in_stride: list[int], nc: int, hidden: int = 128, split: int = 1
    ) -> None:
        super().__init__(in_channels, in_stride, 1, hidden, split)
        self.nc = nc
        self.classes = nn.ModuleList(perceptron(channels, hidden, self.parts * nc) for channels in in_channels)

    def class_scores(self, level: int, features: Tensor, scores: Tensor) -> Tensor:
        return scores * self.classes[level](features).reshape(-1, self.parts, self.nc).softmax(2)

    def _score_sums(
        self, level: int, features: Tensor, logits: Tensor, hidden: Tensor, matches: Matches, labels: Targets
    ) -> list[Tensor]:
        cell, part = matches.cell, matches.part
        judged = (~hidden.all(1, keepdim=True)).float().repeat(1, self.parts)
        with torch.no_grad():
            doubtful = (hidden.any(1) & (logits.flatten(1).amax(1) > _LOWEST_LOGIT)).nonzero()[:, 0]
            shares = self.class_scores(level, features[doubtful], logits.new_ones(()))
            judged[doubtful] = background_weights(shares, hidden[doubtful, None])
        judged[cell, part] = labels.weights
        wanted = torch.zeros_like(judged).index_put_((cell, part), matches.quality)
        objectness = cross_entropy(logits[..., 0], wanted, judged, reduction="sum")

        class_logits = self.classes[level](features.index_select(0, cell)).unflatten(1, (self.parts, self.nc))
        log_shares = class_logits.take_along_dim(part[:, None, None], 1)[:, 0].log_softmax(1)
        # A coarse label asks only that its classes have all the probability between them.
        log_likelihood = log_shares.masked_fill(~labels.possible, -torch.inf).logsumexp(1)
        smoothing = _SMOOTHING * (labels.possible.sum(1) == 1)
        classes = -torch.lerp(log_likelihood, log_shares.mean(1), smoothing)
        return [objectness, (classes * matches.weights).sum()]
