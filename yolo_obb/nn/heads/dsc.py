"""LO-Det's head: YOLOv3's anchors on upright hulls, with vertices that slide along them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import upright_hulls
from yolo_obb.nn.blocks.pointwise import small_start
from yolo_obb.nn.heads import dsc_coder as coder
from yolo_obb.nn.heads.anchored import ANCHORS, AnchoredHead, Outputs, by_anchor
from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.heads.dsc_forms import FORMS, SQUASHES
from yolo_obb.nn.losses import class_targets, complete_iou, upright_iou
from yolo_obb.nn.registry import register
from yolo_obb.utils.errors import nearest

POSITIVE_IOU, UNJUDGED_IOU = 0.3, 0.5
_SMOOTHING = 0.01
_OBJECTNESS_START = -4.6
_PAIRS_AT_ONCE = 2**18


@register
class DSCHead(AnchoredHead):
    """`form` is dsc, four-value, gliding or upright. `squash` maps a slide's logit: m-sigmoid, ideal or sigmoid."""

    is_summed_over_batch = False

    def __init__(
        self,
        in_channels: list[int],
        in_stride: list[int],
        nc: int,
        form: str = "dsc",
        squash: str = "m-sigmoid",
        anchors: list | None = None,
    ) -> None:
        for word, choices in ((form, list(FORMS)), (squash, list(SQUASHES))):
            if word not in choices:
                raise ValueError(f"'{word}' is unknown. {nearest(word, choices)}")
        self.form = FORMS[form](SQUASHES[squash])
        super().__init__(
            [Outputs(channels, nc, 4 + self.form.values) for channels in in_channels], in_stride, nc, anchors
        )
        self.gains = {"box": 1.0, "obj": 1.0, "cls": 1.0} | self.form.gains
        self.predicts_angles = form != "upright"
        for level in range(len(in_stride)):
            small_start(self.outputs(level))
            nn.init.constant_(self.outputs(level).objectness.bias, _OBJECTNESS_START)

    def label_sizes(self, corners: Array) -> Array:
        hulls = upright_hulls(corners)
        return hulls[:, 2:] - hulls[:, :2]

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        logits = by_anchor(self.outputs(level).offsets(features))
        hulls = self._hulls(level, logits, cells[:, None])
        return coder.to_corners(hulls, self.form.slides(logits[..., 4:], hulls))

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        encoded = coder.encode(labels.corners)
        matches = assign(encoded.hulls, self.anchors, self.strides)
        by_level = [
            self._level_loss(level, feature_map, labels, encoded, matches[:, level], ignored)
            for level, feature_map in enumerate(maps)
        ]
        return {name: torch.stack([terms[name] for terms in by_level]).sum() / len(maps[0]) for name in self.gains}

    def _hulls(self, level: int, logits: Tensor, cells: Tensor) -> Tensor:
        return coder.decode_hulls(logits[..., :4], cells, self.anchors[level], self.strides[level], self.form.overshoot)

    def _level_loss(
        self,
        level: int,
        feature_map: Tensor,
        labels: Targets,
        encoded: coder.Encoded,
        matches: Tensor,
        ignored: Targets,
    ) -> dict[str, Tensor]:
        features, outputs, stride = feature_map.permute(0, 2, 3, 1).float(), self.outputs(level), self.strides[level]
        rows, columns = features.shape[1:3]
        axes = (torch.arange(size, device=feature_map.device) for size in (columns, rows))
        logits = by_anchor(outputs.offsets(features))
        hulls = self._hulls(level, logits, torch.stack(torch.meshgrid(*axes, indexing="xy"), -1)[:, :, None])

        label, anchor = matches.nonzero().unbind(1)
        cells = (
            (encoded.hulls[label, :2] / stride).long().clamp(min=0).minimum(label.new_tensor([columns - 1, rows - 1]))
        )
        slots = ((labels.images[label] * rows + cells[:, 1]) * columns + cells[:, 0]) * ANCHORS + anchor
        # Of the labels that want one slot, the last gets it.
        owners = label.new_full((hulls[..., 0].numel(),), -1).scatter_reduce_(0, slots, label, "amax")
        slots = (owners >= 0).nonzero()[:, 0]
        wanted, weights = coder.Encoded(*(column[owners[slots]] for column in encoded)), labels.weights[owners[slots]]

        on_level = matches.any(1)
        unjudged = _near_a_label(hulls.detach().flatten(1, 3), labels.images[on_level], encoded.hulls[on_level])
        judged = (self.background_weights(level, features, ignored) * ~unjudged.flatten()).index_put_((slots,), weights)
        objectness, is_object = outputs.objectness(features).flatten(), (owners >= 0).float()
        confidence = (is_object - objectness.sigmoid()).square() * cross_entropy(
            objectness, is_object, reduction="none"
        )

        class_logits = by_anchor(outputs.classes(features.flatten(0, 2).index_select(0, slots // ANCHORS)))
        class_logits = class_logits[torch.arange(len(slots), device=slots.device), slots % ANCHORS]
        one_hot, class_weights = class_targets(class_logits, labels.possible[owners[slots]])
        smoothed = one_hot * (1 - _SMOOTHING) + _SMOOTHING / self.nc
        predicted, image_share = hulls.flatten(0, 3)[slots], wanted.hulls[:, 2:].prod(1) / (rows * columns * stride**2)
        image_share = image_share.clamp(max=1)  # a crop may be smaller than its object
        terms = self.form.losses(logits.flatten(0, 3)[slots, 4:], predicted, wanted, image_share) | {
            "box": (2 - image_share) * (1 - complete_iou(predicted, wanted.hulls)),
            "cls": cross_entropy(class_logits, smoothed, class_weights, reduction="none").sum(1),
        }
        return {name: (values * weights).sum() for name, values in terms.items()} | {"obj": (confidence * judged).sum()}


def assign(hulls: Tensor, anchors: Tensor, strides: list[int]) -> Tensor:
    """A (labels, levels, anchors) mask: the anchors that overlap a hull enough from its cell, or else its best one."""
    steps = hulls.new_tensor(strides)[:, None, None]
    middles = ((hulls[:, None, None, :2] / steps).floor() + 0.5) * steps
    iou = upright_iou(torch.cat(torch.broadcast_tensors(middles, anchors), -1), hulls[:, None, None]).flatten(1)
    is_best = torch.zeros_like(iou, dtype=torch.bool).scatter_(1, iou.argmax(1, keepdim=True), True)
    return ((iou > POSITIVE_IOU) | is_best).view(len(hulls), *anchors.shape[:2])


def _near_a_label(predicted: Tensor, images: Tensor, hulls: Tensor) -> Tensor:
    """Which of (batch, slots, 4) hulls overlap a label of their image well. In chunks, for crowded images."""
    hits = predicted.new_zeros(predicted.shape[:2])
    step = max(_PAIRS_AT_ONCE // predicted.shape[1], 1)
    for some_images, some_hulls in zip(images.split(step), hulls.split(step), strict=True):
        hits.index_add_(
            0, some_images, (upright_iou(predicted[some_images], some_hulls[:, None]) >= UNJUDGED_IOU).float()
        )
    return hits > 0
