"""LO-Det's head: YOLOv3's anchors on upright bounding boxes (hulls), with vertices that slide along their sides."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.geometry.boxes import Array
from yolo_obb.geometry.rectangles import upright_hulls
from yolo_obb.nn.blocks.pointwise import init_small_weights
from yolo_obb.nn.heads import dsc_coder as coder
from yolo_obb.nn.heads.anchors import ANCHORS, AnchoredHead, Outputs, split_anchors
from yolo_obb.nn.heads.base import Targets
from yolo_obb.nn.heads.dsc_forms import FORMS, SQUASHES
from yolo_obb.nn.losses import class_targets, complete_iou, upright_iou
from yolo_obb.nn.registry import register
from yolo_obb.utils.errors import nearest

_POSITIVE_IOU = 0.3  # An anchor that overlaps a label more than this is matched to it.
_IGNORE_IOU = 0.5  # An unmatched prediction that overlaps a label this much is not taught as background.
_LABEL_SMOOTHING, _PRIOR_LOGIT = 0.01, -4.6  # The logit is that of an objectness of 0.01.
_PAIRS_PER_CHUNK = 2**18  # limits the memory that crowded images take


@register
class DSCHead(AnchoredHead):
    """Predicts a hull for each anchor, and the values of a form that turn the hull into an oriented box.

    `form` is dsc, four-value, gliding or upright. `squash` is the slides' activation: m-sigmoid, ideal or sigmoid.
    """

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
        levels = [Outputs(channels, nc, 4 + self.form.values) for channels in in_channels]
        super().__init__(levels, in_stride, nc, anchors)
        self.gains = {"box": 1.0, "obj": 1.0, "cls": 1.0} | self.form.gains
        self.predicts_angles = form != "upright"
        for outputs in levels:
            init_small_weights(outputs)
            nn.init.constant_(outputs.objectness.bias, _PRIOR_LOGIT)

    def label_sizes(self, corners: Array) -> Array:
        hulls = upright_hulls(corners)
        return hulls[:, 2:] - hulls[:, :2]

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        logits = split_anchors(self.levels[level].offsets(features))
        hulls = self._decode_hulls(level, logits, cells[:, None])
        return coder.to_corners(hulls, self.form.slides(logits[..., 4:], hulls))

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        labels, ignored = targets.where(~targets.ignored), targets.where(targets.ignored)
        codes = coder.encode(labels.corners)
        matches = assign(codes.hulls, self.anchors, self.strides)
        by_level = [
            self._level_loss(level, feature_map, labels, codes, matches[:, level], ignored)
            for level, feature_map in enumerate(maps)
        ]
        return {name: torch.stack([terms[name] for terms in by_level]).sum() / len(maps[0]) for name in self.gains}

    def _decode_hulls(self, level: int, logits: Tensor, cells: Tensor) -> Tensor:
        return coder.decode_hulls(logits[..., :4], cells, self.anchors[level], self.strides[level], self.form.overshoot)

    def _level_loss(
        self, level: int, feature_map: Tensor, labels: Targets, codes: coder.Encoded, matches: Tensor, ignored: Targets
    ) -> dict[str, Tensor]:
        features, outputs, stride = feature_map.permute(0, 2, 3, 1).float(), self.levels[level], self.strides[level]
        rows, columns = features.shape[1:3]
        axes = (torch.arange(size, device=feature_map.device) for size in (columns, rows))
        logits = split_anchors(outputs.offsets(features))
        hulls = self._decode_hulls(level, logits, torch.stack(torch.meshgrid(*axes, indexing="xy"), -1)[:, :, None])

        label, anchor = matches.nonzero().unbind(1)
        last_cell = label.new_tensor([columns - 1, rows - 1])
        cells = (codes.hulls[label, :2] / stride).long().clamp(min=0).minimum(last_cell)
        slots = ((labels.images[label] * rows + cells[:, 1]) * columns + cells[:, 0]) * ANCHORS + anchor
        # A slot is one anchor of one cell. If several labels match a slot, the last one gets it.
        slot_labels = label.new_full((hulls[..., 0].numel(),), -1).scatter_reduce_(0, slots, label, "amax")
        slots = (slot_labels >= 0).nonzero()[:, 0]
        matched = slot_labels[slots]
        target, weights = coder.Encoded(*(column[matched] for column in codes)), labels.weights[matched]

        on_level = matches.any(1)
        is_near_label = _overlaps_label(hulls.detach().flatten(1, 3), labels.images[on_level], codes.hulls[on_level])
        score_weights = self.background_weights(level, features, ignored) * ~is_near_label.flatten()
        score_weights[slots] = weights
        objectness, is_object = outputs.objectness(features).flatten(), (slot_labels >= 0).float()
        focal_weights = (is_object - objectness.sigmoid()).square()
        objectness_loss = focal_weights * cross_entropy(objectness, is_object, reduction="none") * score_weights

        class_logits = split_anchors(outputs.classes(features.flatten(0, 2).index_select(0, slots // ANCHORS)))
        class_logits = class_logits[torch.arange(len(slots), device=slots.device), slots % ANCHORS]
        one_hot, class_weights = class_targets(class_logits, labels.possible[matched])
        smoothed = one_hot * (1 - _LABEL_SMOOTHING) + _LABEL_SMOOTHING / self.nc
        predicted = hulls.flatten(0, 3)[slots]
        # The limit is needed because a crop may be smaller than its object.
        relative_area = (target.hulls[:, 2:].prod(1) / (rows * columns * stride**2)).clamp(max=1)
        terms = self.form.losses(logits.flatten(0, 3)[slots, 4:], predicted, target, relative_area) | {
            "box": (2 - relative_area) * (1 - complete_iou(predicted, target.hulls)),
            "cls": cross_entropy(class_logits, smoothed, class_weights, reduction="none").sum(1),
        }
        return {name: (values * weights).sum() for name, values in terms.items()} | {"obj": objectness_loss.sum()}


def assign(hulls: Tensor, anchors: Tensor, strides: list[int]) -> Tensor:
    """Return a (labels, levels, anchors) mask of the anchors that match each (N, 4) hull.

    An anchor is placed in the cell of the hull's centre. It matches if their IoU is high enough, or is the hull's best.
    """
    steps = hulls.new_tensor(strides)[:, None, None]
    centres = ((hulls[:, None, None, :2] / steps).floor() + 0.5) * steps
    iou = upright_iou(torch.cat(torch.broadcast_tensors(centres, anchors), -1), hulls[:, None, None]).flatten(1)
    is_best = torch.zeros_like(iou, dtype=torch.bool).scatter_(1, iou.argmax(1, keepdim=True), True)
    return ((iou > _POSITIVE_IOU) | is_best).view(len(hulls), *anchors.shape[:2])


def _overlaps_label(predicted: Tensor, images: Tensor, hulls: Tensor) -> Tensor:
    """Return which of the (batch, slots, 4) predicted hulls overlap a label of their image by `_IGNORE_IOU`."""
    hits = predicted.new_zeros(predicted.shape[:2])
    step = max(_PAIRS_PER_CHUNK // predicted.shape[1], 1)
    for chunk_images, chunk_hulls in zip(images.split(step), hulls.split(step), strict=True):
        iou = upright_iou(predicted[chunk_images], chunk_hulls[:, None])
        hits.index_add_(0, chunk_images, (iou >= _IGNORE_IOU).float())
    return hits > 0
