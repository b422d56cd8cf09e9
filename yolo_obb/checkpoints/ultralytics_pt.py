"""Reads an Ultralytics checkpoint without running code from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_obb.config.architecture import Architecture, architecture_from
from yolo_obb.nn.deploy import Decode, Score
from yolo_obb.nn.graph import Network
from yolo_obb.nn.heads.rectangles import to_corners
from yolo_obb.utils import upstream
from yolo_obb.utils.errors import InputError, first_line

_MODEL_KEYS = ("nc", "scales", "scale", "depth_multiple", "width_multiple", "reg_max", "backbone", "head")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    architecture: Architecture
    tensors: dict[str, Tensor]  # under our names
    names: list[str]
    imgsz: Any
    original: nn.Module

    def network(self) -> Network:
        """Build our network with these weights, and check its outputs against those of the `original` module."""
        head, path = self.architecture.rows[-1].module, self.path
        if not head.startswith("OBB"):
            raise InputError(f"{path}: its head is {head}, not an oriented one. It can still serve as pretrained=.")
        network = Network(self.architecture, path).eval()
        try:
            missing = network.load_state_dict(self.tensors, strict=False).missing_keys
        except RuntimeError as error:
            raise InputError(f"{path}: its layers do not follow its YAML, as after pruning") from error
        if missing:
            raise InputError(f"{path}: lacks {missing[0]}. If it was fused, use the checkpoint that training wrote.")
        if not self._agrees_with(network):
            raise InputError(f"{path}: its layers do not do what its YAML says, so it cannot be converted")
        return network

    @torch.no_grad()
    def _agrees_with(self, network: Network) -> bool:
        shape = 1, 2 * network.stride, 3 * network.stride, 3
        image = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        _, corners, scores = Decode(network.head)(torch.tensor(-1.0), *Score(network)(image))
        self.original.model[-1].end2end = False  # type: ignore[index, union-attr]
        expected = self.original(image.permute(0, 3, 1, 2) / 255)[0][0].T
        are_boxes_alike = torch.allclose(corners, to_corners(expected[:, :4], expected[:, -1]), atol=0.1)
        return are_boxes_alike and torch.allclose(scores, expected[:, 4:-1], atol=1e-3)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a `.pt` file. Its EMA weights are used if it has them."""
    try:
        content = upstream.load_restricted(path)
    except Exception as error:  # Ultralytics and torch raise many kinds
        problem = "is damaged, or holds more than an Ultralytics model. Nothing in it was run."
        raise InputError(f"{path}: {problem} ({first_line(error.__cause__ or error):.100})") from error
    model: Any = content.get("ema") or content.get("model")
    if not isinstance(model, nn.Module) or not isinstance(getattr(model, "yaml", None), dict):
        raise InputError(f"{path}: holds no Ultralytics model")
    description, names = vars(model)["yaml"], vars(model)["names"]
    architecture = architecture_from({key: description[key] for key in _MODEL_KEYS if description.get(key)}, path)
    model = model.float().eval()
    state = model.state_dict()
    tensors = {name.replace("model.", "rows.", 1): state[name] for name in state if name.startswith("model.")}
    imgsz = (content.get("train_args") or {}).get("imgsz") or 640
    return Checkpoint(path, architecture, tensors, [str(names[i]) for i in range(len(names))], imgsz, model)
