"""The base of the heads with anchors, and the fitting of anchor sizes to a dataset."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from yolo_obb.geometry.boxes import Array
from yolo_obb.nn.heads.base import Head, Level, Targets
from yolo_obb.nn.losses import background_weights, make_ignore_mask

ANCHORS = 3  # in each cell
MAX_SIDE_RATIO = 4.0  # An anchor matches the labels whose sides are within this factor of its own.
_MIN_COVERAGE = 0.98  # Anchors that match a smaller fraction of the labels are fitted again.
_FIT_SAMPLES, _MUTATIONS = 5000, 300
_SIZE_JITTER, _MAX_MUTATION = 0.05, 0.1  # standard deviations of the log of a side


class Outputs(nn.Module):
    """One level's 1x1 output convolution.

    It is split into parts, so that the box part can run on selected cells only.
    """

    def __init__(self, channels: int, nc: int, box_values: int) -> None:
        super().__init__()
        self.objectness = nn.Linear(channels, ANCHORS)
        self.classes = nn.Linear(channels, ANCHORS * nc)
        self.offsets = nn.Linear(channels, ANCHORS * box_values)


class AnchoredHead(Head):
    """A head with anchors.

    `anchors` gives three pairs of sides for each level, in pixels. Without it, they are fitted to the labels.
    """

    anchors: Tensor
    anchors_chosen: Tensor
    levels: Sequence[Outputs]

    def __init__(self, levels: Sequence[Outputs], strides: list[int], nc: int, anchors: list | None) -> None:
        super().__init__(strides, nc)
        self.levels = nn.ModuleList(levels)  # type: ignore[assignment]
        defaults = [[(side * stride, side * stride / 2) for side in (2, 3, 4)] for stride in strides]
        sizes = torch.tensor(anchors or defaults, dtype=torch.float32).view(len(strides), ANCHORS, 2)
        if not (sizes > 0).all():
            raise ValueError("anchor sides must be above 0")
        self.register_buffer("anchors", sizes)
        self.register_buffer("anchors_chosen", torch.tensor(bool(anchors)))

    @abstractmethod
    def label_sizes(self, corners: Array) -> Array:
        """Return the (N, 2) sides, in pixels, that anchors are compared with, for (N, 4, 2) labels."""

    def forward(self, maps: list[Tensor]) -> list[Level]:
        """Score each anchor as objectness times class. With one class, the score is the objectness alone.

        One convolution computes both. With two, OpenVINO would copy the permuted features twice.
        """
        levels = []
        for outputs, feature_map in zip(self.levels, maps, strict=True):
            weight = torch.cat([outputs.objectness.weight, outputs.classes.weight])[..., None, None]
            logits = conv2d(feature_map, weight, torch.cat([outputs.objectness.bias, outputs.classes.bias]))
            objectness, classes = logits.permute(0, 2, 3, 1).float().sigmoid().split([ANCHORS, ANCHORS * self.nc], -1)
            scores = objectness[..., None] * split_anchors(classes) if self.nc > 1 else objectness[..., None]
            levels.append(Level(scores, feature_map.permute(0, 2, 3, 1)))
        return levels

    @torch.no_grad()
    def background_weights(self, level: int, features: Tensor, ignored: Targets) -> Tensor:
        """Return a flat objectness weight for each anchor, to use where it matches no label.

        `features` is (batch, rows, columns, channels).
        """
        batch, rows, columns, _ = features.shape
        ignore_mask = make_ignore_mask(ignored, self.strides[level], (batch, rows, columns)).flatten(0, 2)
        cells = ignore_mask.any(1).nonzero()[:, 0]
        scores = split_anchors(self.levels[level].classes(features.flatten(0, 2)[cells])).sigmoid()
        weights = features.new_ones(len(ignore_mask), ANCHORS)
        return weights.index_put_((cells,), background_weights(scores, ignore_mask[cells, None])).flatten()

    def adapt(self, corners: Array) -> str | None:
        sizes = torch.from_numpy(self.label_sizes(corners)).clamp(min=2)
        if self.anchors_chosen and coverage(sizes, self.anchors.flatten(0, 1)) > _MIN_COVERAGE:
            return None
        fitted = fit_anchors(sizes, self.anchors.numel() // 2)
        self.anchors[torch.tensor(self.strides).argsort()] = fitted.view_as(self.anchors)
        self.anchors_chosen.fill_(True)
        listed = " ".join(f"{first:.0f}x{second:.0f}" for first, second in fitted.tolist())
        return f"Anchors fitted to the labels, covering {coverage(sizes, fitted):.1%}: {listed}"


def split_anchors(values: Tensor) -> Tensor:
    """Reshape (..., ANCHORS * values) to (..., ANCHORS, values)."""
    return values.reshape(*values.shape[:-1], ANCHORS, values.shape[-1] // ANCHORS)


def side_ratios(sizes: Tensor, anchors: Tensor) -> Tensor:
    """Compare (N, 2) sizes with (A, 2) anchors. Return the (N, A) worse ratio of the two sides, which is 1 or more."""
    ratios = sizes[:, None] / anchors
    return torch.maximum(ratios, 1 / ratios).amax(2)


def coverage(sizes: Tensor, anchors: Tensor) -> float:
    """Return the fraction of labels that match at least one anchor."""
    return (side_ratios(sizes, anchors).amin(1) < MAX_SIDE_RATIO).float().mean().item()


def fit_anchors(sizes: Tensor, count: int) -> Tensor:
    """Fit (count, 2) anchors to (N, 2) sizes, smallest first, by k-means and then random mutation.

    The sizes are sampled with jitter, so that a few labels, or labels of one size, still give distinct anchors.
    """
    from scipy.cluster.vq import kmeans2  # slow to import, and only training needs it

    random = np.random.default_rng(0)
    drawn = sizes.numpy()[random.integers(len(sizes), size=_FIT_SAMPLES)]
    drawn = drawn * random.lognormal(0, _SIZE_JITTER, drawn.shape)
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its start, which is a label's size
        best = torch.from_numpy(kmeans2(np.log(drawn), count, iter=20, minit="++", seed=random)[0]).exp()
    sample = torch.from_numpy(drawn)

    def fitness(anchors: Tensor) -> float:
        closest = side_ratios(sample, anchors).amin(1)
        return ((closest < MAX_SIDE_RATIO) / closest).mean().item()

    best_fitness = fitness(best)
    for _ in range(_MUTATIONS):
        mutant = best * torch.from_numpy(random.lognormal(0, _MAX_MUTATION * random.random(), best.shape))
        if (mutant_fitness := fitness(mutant)) > best_fitness:
            best, best_fitness = mutant, mutant_fitness
    return best[best.prod(1).argsort()].float()
