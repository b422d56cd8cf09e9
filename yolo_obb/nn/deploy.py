"""A network as it runs after training: folded, and in two stages with the selection of cells between them."""

import copy

import torch
from torch import Tensor, nn

from yolo_obb.nn.folding import fold
from yolo_obb.nn.graph import Network
from yolo_obb.nn.heads.base import Head


def folded(network: Network) -> Network:
    """A copy for inference, with BatchNorm merged into the convolutions. Such a copy is returned as it is."""
    if network.is_folded:
        return network
    network = copy.deepcopy(network).eval().requires_grad_(False)
    fold(network)
    network.is_folded = True
    return network.to(memory_format=torch.channels_last)


class Score(nn.Module):
    """The first stage: images to each level's scores and features, in turn. It holds nearly all the arithmetic."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return [tensor for level in self.network(images) for tensor in level]


class Decode(nn.Module):
    """The second stage, always in float32: every box whose best score passes `conf`, however many there are.

    Returns each box's image (K,), corners (K, 4, 2) and class scores (K, classes).
    """

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, conf: Tensor, *levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        images, corners, scores, best_scores = [], [], [], []
        for level, (dense_scores, features) in enumerate(zip(levels[::2], levels[1::2], strict=True)):
            best = dense_scores.flatten(3).amax(3).flatten().float()
            # The first cell always goes, and is filtered below: runtimes mishandle a head's reshapes of nothing.
            chosen = torch.cat([best[:1] + 2, best[1:]]).gt(conf).nonzero()[:, 0]
            rows, columns = features.shape[1:3]
            cells = torch.stack([chosen % columns, chosen // columns % rows], 1).float()
            own_features, own_scores = (
                features.flatten(0, 2)[chosen].float(),
                dense_scores.flatten(0, 2)[chosen].float(),
            )
            decoded = self.head.decode(level, own_features, cells)
            images.append((chosen // (rows * columns))[:, None].expand(-1, decoded.shape[1]).flatten())
            corners.append(decoded.flatten(0, 1))
            scores.append(self.head.class_scores(level, own_features, own_scores).flatten(0, 1))
            best_scores.append(own_scores.flatten(0, 1).amax(1))
        passing = torch.cat(best_scores).gt(conf).nonzero()[:, 0]
        return torch.cat(images)[passing], torch.cat(corners)[passing], torch.cat(scores)[passing]
