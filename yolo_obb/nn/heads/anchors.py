"""Anchor sizes: which labels an anchor can take, and fitting anchors to a dataset."""

import warnings

import numpy as np
import torch
from torch import Tensor

REACH = 4.0  # an anchor takes the labels whose sides are within this factor of its own
_MOST_LABELS = 5000
_MUTATIONS = 300


def mismatch(sizes: Tensor, anchors: Tensor) -> Tensor:
    """(N, 2) sizes and (A, 2) anchors to the (N, A) larger factor between matching sides."""
    ratios = sizes[:, None] / anchors
    return torch.maximum(ratios, 1 / ratios).amax(2)


def coverage(sizes: Tensor, anchors: Tensor) -> float:
    """The share of labels that some anchor can take."""
    return (mismatch(sizes, anchors).amin(1) < REACH).float().mean().item()


def fit_anchors(sizes: Tensor, count: int) -> Tensor:
    """(count, 2) anchors for (N, 2) sizes, smallest first: k-means, then a search by mutation."""
    from scipy.cluster.vq import kmeans2  # slow to import, and only training needs it

    random = np.random.default_rng(0)
    # Drawn with jitter, so that a few labels, or labels of one size, still give distinct anchors.
    drawn = sizes.numpy()[random.integers(len(sizes), size=_MOST_LABELS)]
    drawn = drawn * random.lognormal(0, 0.05, drawn.shape)
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its start, which is a label's size
        best = torch.from_numpy(kmeans2(np.log(drawn), count, iter=20, minit="++", seed=random)[0]).exp()
    sample = torch.from_numpy(drawn)

    def fitness(anchors: Tensor) -> float:
        closest = mismatch(sample, anchors).amin(1)
        return ((closest < REACH) / closest).mean().item()

    best_fitness = fitness(best)
    for _ in range(_MUTATIONS):
        mutant = best * torch.from_numpy(random.lognormal(0, 0.1 * random.random(), best.shape))
        if (mutant_fitness := fitness(mutant)) > best_fitness:
            best, best_fitness = mutant, mutant_fitness
    return best[best.prod(1).argsort()].float()
