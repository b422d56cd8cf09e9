"""ImageNet classifiers as backbones: timm's, and torchvision's ShuffleNetV2, which timm lacks."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from yolo_obb.nn.folding import fold_norms
from yolo_obb.nn.registry import register
from yolo_obb.utils import console
from yolo_obb.utils.errors import InputError, first_line

_STRIDES = (8, 16, 32)
_CLASSIFIER_LAYERS = ("global_pool", "head", "fc")
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# In these timm blocks, a convolution feeds only the norm that is declared after it.
_FOLDABLE_BLOCKS = ("ConvBnAct", "ConvNormAct", "DepthwiseSeparableConv", "GhostBottleneck", "InvertedResidual")


@register
class Backbone(nn.Module):
    """An ImageNet classifier without its last layers. It returns the last feature maps at strides 8, 16 and 32."""

    mean: Tensor
    gain: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.stages = name, _list_stages(_build_classifier(name, pretrained=False))
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / torch.tensor(_IMAGENET_STD).view(1, 3, 1, 1), persistent=False)
        probe, last_stage = torch.zeros(1, 3, 64, 64), {}
        with torch.no_grad():
            for number, stage in enumerate(self.stages.eval()):
                probe = stage(probe)
                last_stage[64 // probe.shape[2]] = number
        if not last_stage.keys() >= set(_STRIDES):
            raise ValueError(f"{name} is not a chain of stages with strides 8, 16 and 32")
        self.outputs = [last_stage[stride] for stride in _STRIDES]

    def forward(self, x: Tensor) -> list[Tensor]:
        x, maps = (x - self.mean) * self.gain, []
        for number, stage in enumerate(self.stages):
            x = stage(x)
            if number in self.outputs:
                maps.append(x)
        return maps

    def fold(self) -> None:
        for module in list(self.modules()):
            if type(module).__name__ in _FOLDABLE_BLOCKS:
                fold_norms(module)

    def load_pretrained(self, file: Path | None = None) -> None:
        """Load the classifier's ImageNet weights from `file`, or download them if there is no file."""
        classifier = self._load_classifier(file) if file else self._download_classifier()
        self.stages.load_state_dict(_list_stages(classifier).state_dict())

    def _download_classifier(self) -> nn.Module:
        console.say(f"Fetching the ImageNet weights of {self.name}, unless they are cached")
        try:
            return _build_classifier(self.name, pretrained=True)
        except Exception as error:  # Each hub's client raises its own error types.
            raise InputError(
                f"the ImageNet weights of {self.name} could not be fetched ({first_line(error):.80}). Download them "
                "elsewhere and pass pretrained=FILE, or set pretrained=False to train from nothing."
            ) from error

    def _load_classifier(self, file: Path) -> nn.Module:
        classifier = _build_classifier(self.name, pretrained=False)
        problem = f"pretrained={file}: is not a weights file of {self.name}"
        try:
            tensors = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
            missing = classifier.load_state_dict(tensors, strict=False).missing_keys
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, TypeError, EOFError) as error:
            raise InputError(f"{problem}: {first_line(error):.100}") from error
        if missing := [name for name in missing if not name.startswith((*_CLASSIFIER_LAYERS, "classifier"))]:
            raise InputError(f"{problem}: it lacks {missing[0]}")
        return classifier


def _build_classifier(name: str, pretrained: bool) -> nn.Module:
    import timm
    import torchvision

    if name.startswith("shufflenet"):
        return torchvision.models.get_model(name, weights="DEFAULT" if pretrained else None)
    # timm would also take an address or a folder here, which a model file must not choose.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model called '{name}'")
    return timm.create_model(name, pretrained=pretrained)


def _list_stages(classifier: nn.Module) -> nn.Sequential:
    """Return the layers that come before the classifier's pooling, as one flat sequence."""
    stages: list[nn.Module] = []
    for name, child in classifier.named_children():
        if name in _CLASSIFIER_LAYERS:
            break
        stages += list(child) if isinstance(child, nn.Sequential) else [child]
    return nn.Sequential(*stages)
