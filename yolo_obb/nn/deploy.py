"""Prepares a network for inference, in two stages: `Score` runs on every cell, and `Decode` on the best ones."""

import copy

import torch
from torch import Tensor, nn

from yolo_obb.nn.folding import fold
from yolo_obb.nn.graph import Network
from yolo_obb.nn.heads.base import Head


def fold_for_inference(network: Network) -> Network:
    """Return a copy with BatchNorm merged into the convolutions. A folded network is returned as it is."""
    if network.is_folded:
        return network
    network = copy.deepcopy(network).eval().requires_grad_(False)
    fold(network)
    network.is_folded = True
    return network.to(memory_format=torch.channels_last)


class Score(nn.Module):
    """The first stage, which does nearly all the arithmetic.

    It takes images, and returns a flat list: level 0's scores, level 0's features, level 1's scores, and so on.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return [tensor for level in self.network(images) for tensor in level]


class Decode(nn.Module):
    """The second stage, always in float32. It decodes every box whose best score is above `conf`.

    It returns each box's image index (K,), corners (K, 4, 2) and class scores (K, classes).
    """

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, conf: Tensor, *levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The first cell is always selected, and filtered out at the end, because runtimes fail on empty tensors."""
        images, corners, scores, best_scores = [], [], [], []
        for level, (dense_scores, features) in enumerate(zip(levels[::2], levels[1::2], strict=True)):
            best = dense_scores.flatten(3).amax(3).flatten().float()
            selected = torch.cat([best[:1] + 2, best[1:]]).gt(conf).nonzero()[:, 0]
            rows, columns = features.shape[1:3]
            cells = torch.stack([selected % columns, selected // columns % rows], 1).float()
            cell_features = features.flatten(0, 2)[selected].float()
            cell_scores = dense_scores.flatten(0, 2)[selected].float()
            decoded = self.head.decode(level, cell_features, cells)
            images.append((selected // (rows * columns))[:, None].expand(-1, decoded.shape[1]).flatten())
            corners.append(decoded.flatten(0, 1))
            scores.append(self.head.class_scores(level, cell_features, cell_scores).flatten(0, 1))
            best_scores.append(cell_scores.flatten(0, 1).amax(1))
        passing = torch.cat(best_scores).gt(conf).nonzero()[:, 0]
        return torch.cat(images)[passing], torch.cat(corners)[passing], torch.cat(scores)[passing]
