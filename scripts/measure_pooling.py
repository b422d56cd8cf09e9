"""What it costs that a model's channel gates average a crop in training and a whole frame in use.

Scores the weights as they are, then with each gate averaging only a crop-sized window round each place.

    python scripts/measure_pooling.py WEIGHTS DATA_YAML --crop 160
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_obb import config
from yolo_obb.backends.pytorch import PyTorchBackend
from yolo_obb.datasets.description import read_dataset
from yolo_obb.datasets.indexing import load_split
from yolo_obb.evaluation.scoring import detect, score
from yolo_obb.inference.pipeline import Pipeline
from yolo_obb.loader import open_model
from yolo_obb.nn.blocks.attention import ChannelGate


class WindowMean(nn.Module):
    def __init__(self, cells: int) -> None:
        super().__init__()
        self.reach = cells // 2

    def forward(self, x: Tensor) -> Tensor:
        side = 2 * self.reach + 1
        down = functional.avg_pool2d(x, (side, 1), 1, (self.reach, 0), count_include_pad=False)
        return functional.avg_pool2d(down, (1, side), 1, (0, self.reach), count_include_pad=False)


def pool_over_windows(network: nn.Module, crop: int) -> None:
    """Run one crop through the network, and fix each gate's window at the size of the map that it saw."""
    gates = [module for module in network.modules() if isinstance(module, ChannelGate)]
    hooks = [
        gate.register_forward_hook(lambda gate, inputs, _: setattr(gate, "pool", WindowMean(inputs[0].shape[-1])))
        for gate in gates
    ]
    with torch.no_grad():
        network.eval()(torch.zeros(1, crop, crop, 3, dtype=torch.uint8))
    for hook in hooks:
        hook.remove()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--crop", type=int, default=160)
    arguments = parser.parse_args()
    model, split, settings = (
        open_model(arguments.weights),
        load_split(read_dataset(arguments.data), "val"),
        config.Val(),
    )
    for title in ("whole frame", "crop-sized windows"):
        pipeline = Pipeline(PyTorchBackend(model.network, torch.device("cpu")), model.metadata, settings, True)
        print(f"{title}: {score(split, detect(pipeline, split, np.arange(len(split.names))), settings)}")
        pool_over_windows(model.network, arguments.crop)


if __name__ == "__main__":
    main()
