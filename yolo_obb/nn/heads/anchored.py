"""What the heads with anchors share."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from yolo_obb.geometry.boxes import Array
from yolo_obb.nn.heads.anchors import coverage, fit_anchors
from yolo_obb.nn.heads.base import Head, Level, Targets
from yolo_obb.nn.losses import background_weights, hidden_classes

ANCHORS = 3  # a cell


class Outputs(nn.Module):
    """One level's 1x1 output convolution, in parts, so that the boxes' part can run on chosen cells alone."""

    def __init__(self, channels: int, nc: int, box_values: int) -> None:
        super().__init__()
        self.objectness = nn.Linear(channels, ANCHORS)
        self.classes = nn.Linear(channels, ANCHORS * nc)
        self.offsets = nn.Linear(channels, ANCHORS * box_values)


class AnchoredHead(Head):
    """`anchors` gives three pairs of sides a level, in pixels. Without it they are fitted to the labels."""

    anchors: Tensor
    anchors_chosen: Tensor

    def __init__(self, levels: Sequence[Outputs], strides: list[int], nc: int, anchors: list | None) -> None:
        super().__init__(strides, nc)
        self.levels = nn.ModuleList(levels)
        unfitted = [[(side * stride, side * stride / 2) for side in (2, 3, 4)] for stride in strides]
        sizes = torch.tensor(anchors or unfitted, dtype=torch.float32).view(len(strides), ANCHORS, 2)
        if not (sizes > 0).all():
            raise ValueError("anchor sides must be above 0")
        self.register_buffer("anchors", sizes)
        self.register_buffer("anchors_chosen", torch.tensor(bool(anchors)))

    @abstractmethod
    def label_sizes(self, corners: Array) -> Array:
        """The (N, 2) sides of labels that anchors describe."""

    def outputs(self, level: int) -> Outputs:
        outputs = self.levels[level]
        assert isinstance(outputs, Outputs)
        return outputs

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = []
        for level, feature_map in enumerate(maps):
            outputs = self.outputs(level)
            # As one convolution: a second reader of the permuted features would cost OpenVINO two copies of them.
            weight = torch.cat([outputs.objectness.weight, outputs.classes.weight])[..., None, None]
            logits = conv2d(feature_map, weight, torch.cat([outputs.objectness.bias, outputs.classes.bias]))
            objectness, classes = logits.permute(0, 2, 3, 1).float().sigmoid().split([ANCHORS, ANCHORS * self.nc], -1)
            # A lone class says nothing, and the CSL head does not train it.
            scores = objectness[..., None] * by_anchor(classes) if self.nc > 1 else objectness[..., None]
            levels.append(Level(scores, feature_map.permute(0, 2, 3, 1)))
        return levels

    @torch.no_grad()
    def background_weights(self, level: int, features: Tensor, ignored: Targets) -> Tensor:
        """For (batch, rows, columns, channels) features, a flat weight for each anchor's objectness if unmatched."""
        batch, rows, columns, _ = features.shape
        hidden = hidden_classes(ignored, self.strides[level], (batch, rows, columns)).flatten(0, 2)
        cells = hidden.any(1).nonzero()[:, 0]
        scores = by_anchor(self.outputs(level).classes(features.flatten(0, 2)[cells])).sigmoid()
        weights = features.new_ones(len(hidden), ANCHORS)
        return weights.index_put_((cells,), background_weights(scores, hidden[cells, None])).flatten()

    def adapt(self, corners: Array) -> str | None:
        sizes = torch.from_numpy(self.label_sizes(corners)).clamp(min=2)
        if self.anchors_chosen and coverage(sizes, self.anchors.flatten(0, 1)) > 0.98:
            return None
        fitted = fit_anchors(sizes, self.anchors.numel() // 2)
        self.anchors[torch.tensor(self.strides).argsort()] = fitted.view_as(self.anchors)
        self.anchors_chosen.fill_(True)
        listed = " ".join(f"{first:.0f}x{second:.0f}" for first, second in fitted.tolist())
        return f"Anchors fitted to the labels, covering {coverage(sizes, fitted):.1%}: {listed}"


def by_anchor(values: Tensor) -> Tensor:
    return values.reshape(*values.shape[:-1], ANCHORS, values.shape[-1] // ANCHORS)
