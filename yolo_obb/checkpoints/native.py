"""Weights files: safetensors, with the model's description in the header. Reading that needs no torch."""

import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from yolo_obb.config.architecture import Architecture
from yolo_obb.config.metadata import CHECKSUM_KEY, FORMAT_VERSION, METADATA_KEY, Metadata
from yolo_obb.utils import files
from yolo_obb.utils.errors import InputError, first_line

if TYPE_CHECKING:
    from torch import Tensor

    from yolo_obb.nn.graph import Network

_CHECKSUM = re.compile(rb'("%s":")[0-9a-f]{8}' % CHECKSUM_KEY.encode())


def read_metadata(path: Path) -> Metadata:
    return Metadata.from_json(_read_description(path), path)


def has_metadata(path: Path) -> bool:
    """Return whether a safetensors file was written by this package."""
    return _read_description(path) is not None


def _read_description(path: Path) -> str | None:
    try:
        with safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(METADATA_KEY)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: is not a whole safetensors file ({first_line(error)})") from error


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    """Read the state dict of a weights file, and verify its checksum."""
    from safetensors.torch import load

    # Read, not mapped: a training run may replace the file.
    content = path.read_bytes()
    if _with_checksum(content) != content:
        raise InputError(f"{path}: is damaged: its checksum does not match")
    return load(content)


def load_network(path: Path) -> "Network":
    """Build the network that a weights file describes, and load its weights."""
    from yolo_obb.nn.graph import Network

    architecture, tensors = read_metadata(path).architecture, read_tensors(path)
    network = Network(Architecture.parse(architecture, path), path)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: its tensors do not fit its blocks. Has a plugin changed? {detail}") from error
    return network


def save_weights(path: Path, network: "Network", metadata: Metadata) -> None:
    """Write a network's weights atomically, with its metadata and a checksum."""
    from safetensors.torch import save

    # Cloned, since safetensors refuses tensors that a user's block shares.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in network.state_dict().items()}
    description = metadata.model_copy(update={"format_version": FORMAT_VERSION}).model_dump_json()
    content = save(tensors, {METADATA_KEY: description, CHECKSUM_KEY: "0" * 8})
    files.write(path, _with_checksum(content))


def _with_checksum(content: bytes) -> bytes:
    """Return the file with its checksum set: the CRC-32 of the file with zeros in that place. Format 1 has none."""
    zeroed = _CHECKSUM.sub(rb"\g<1>00000000", content, count=1)
    return _CHECKSUM.sub(rb"\g<1>%08x" % zlib.crc32(zeroed), zeroed, count=1)
