"""Weights files: safetensors, with the model's description in the header. Reading that needs no torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from yolo_obb import files
from yolo_obb.architecture import Architecture
from yolo_obb.errors import InputError, first_line
from yolo_obb.metadata import METADATA_KEY, Metadata

if TYPE_CHECKING:
    from torch import Tensor

    from yolo_obb.nn.graph import Network


def read_metadata(path: Path) -> Metadata:
    return Metadata.from_json(_description(path), path)


def is_ours(path: Path) -> bool:
    return _description(path) is not None


def _description(path: Path) -> str | None:
    try:
        with safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(METADATA_KEY)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: is not a whole safetensors file ({first_line(error)})") from error


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    from safetensors.torch import load

    # Read, not mapped: a training run may replace the file.
    return load(path.read_bytes())


def load_network(path: Path) -> "Network":
    from yolo_obb.nn.graph import Network

    network = Network(Architecture.parse(read_metadata(path).architecture, path), path)
    try:
        network.load_state_dict(read_tensors(path))
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: its tensors do not fit its blocks. Has a plugin changed? {detail}") from error
    return network


def save_weights(path: Path, network: "Network", metadata: Metadata) -> None:
    from safetensors.torch import save

    # Cloned, since safetensors refuses tensors that a user's block shares.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    files.write(path, save(tensors, {METADATA_KEY: metadata.model_dump_json()}))
