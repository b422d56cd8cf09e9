"""A run's first weights: another model's, a backbone's from ImageNet, or none."""

import zipfile
from pathlib import Path

from yolo_obb import checkpoint, config, console
from yolo_obb.errors import InputError
from yolo_obb.loader import Model, open_model
from yolo_obb.nn.graph import Network
from yolo_obb.training.transfer import transfer


def start_weights(network: Network, model: Model, settings: config.Train) -> set[str]:
    """Follow `pretrained=`. Returns the fingerprints of the images that the donor was trained on."""
    backbones = [load for row in network.rows if (load := getattr(row, "load_pretrained", None))]
    file = settings.pretrained if isinstance(settings.pretrained, Path) else None
    if not settings.pretrained:
        return set()
    if file and not file.is_file():
        raise InputError(f"pretrained={file}: no such file")
    is_for_backbones = bool(backbones) and not _is_detector(file) if file else not model.has_weights
    if is_for_backbones:
        for load in backbones:
            load(file)
        return set()
    donor = open_model(file) if file else model
    if not donor.has_weights:
        raise InputError(f"pretrained={file}: name a weights file, such as best.safetensors")
    copied, left = transfer(network, donor.architecture, donor.tensors())
    if not copied:
        raise InputError(f"pretrained={donor.path}: none of its layers matches {model.name}")
    console.say(f"Loaded {copied} of {len(network.state_dict())} tensors from {donor.path}")
    for line in left:
        console.say(f"  not loaded: {line}")
    return set(donor.metadata.trained_on.split()) if donor.path.suffix == ".safetensors" else set()


def _is_detector(file: Path) -> bool:
    """As opposed to a classifier's bare tensors."""
    if file.suffix == ".safetensors":
        return checkpoint.is_ours(file)
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(b"ultralytics" in archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
