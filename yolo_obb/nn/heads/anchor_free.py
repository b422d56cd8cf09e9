"""The OBB heads of YOLOv8, YOLO11 and YOLO26: Ultralytics' layers and tensor names, behind our head interface.

YOLO26's second, one-to-one branch is left out. It exists to avoid NMS, which costs us next to nothing, and it sends no
gradient to the rest of the network.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import linear

from yolo_obb.config.architecture import Architecture
from yolo_obb.nn.heads.base import Head, Level, Targets
from yolo_obb.nn.heads.rectangles import from_corners, to_corners
from yolo_obb.nn.heads.task_aligned import Grid, assign, cells_inside
from yolo_obb.nn.losses import class_targets, loss_normalizer
from yolo_obb.nn.registry import register
from yolo_obb.utils import upstream

_TOP_K, _SCORE_POWER, _IOU_POWER = 10, 0.5, 6.0  # cells for each label; alpha and beta of task-aligned assignment
_MIN_WIDTH = 2  # pixels; thinner labels make ProbIoU unstable
_SQUARENESS_SPREAD = 3  # the log of the aspect ratio at which the angle loss has fallen to 1/e


@register
class OBB(Head):
    """Each cell predicts its distances to a box's four sides, an angle, and a score for each class."""

    gains = {"box": 7.5, "cls": 0.5, "dfl": 1.5, "angle": 1.0}

    def __init__(
        self, in_channels: list[int], in_stride: list[int], architecture: Architecture, nc: int, angles: int = 1
    ) -> None:
        super().__init__(in_stride, nc)
        if angles != 1:
            raise ValueError("a box has one angle")
        self.bins = architecture.reg_max
        # Ultralytics' parser chooses the class branch by whether the model has these blocks.
        is_yolov8 = not any(row.module == "C3k2" for row in architecture.rows)
        layers = type("Pinned", (upstream.OBB,), {"legacy": is_yolov8})(nc, 1, self.bins, False, in_channels)
        layers.stride = torch.tensor(in_stride)
        layers.bias_init()
        self.cv2, self.cv3, self.cv4 = layers.cv2, layers.cv3, layers.cv4  # the box, class and angle branches

    def radians(self, logits: Tensor) -> Tensor:
        """Convert the angle branch's output to an angle from -45 to 135 degrees, in radians."""
        return (logits.sigmoid() - 0.25) * math.pi

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = self._run_branches(maps)
        return [Level(logits.float().sigmoid()[..., None, :], features) for logits, features in levels]

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        boxes = self._decode_boxes(self._regress(level, features), cells)
        return to_corners(boxes[:, :4] * self.strides[level], boxes[:, 4])[:, None]

    def _run_branches(self, maps: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Return each level's class logits, and the inputs of the last box and angle layers, with channels last."""
        levels = []
        for feature_map, box, classes, angle in zip(maps, self.cv2, self.cv3, self.cv4, strict=True):
            features = torch.cat([box[1](box[0](feature_map)), angle[1](angle[0](feature_map))], 1)
            levels.append((classes(feature_map).permute(0, 2, 3, 1), features.permute(0, 2, 3, 1)))
        return levels

    def _regress(self, level: int, features: Tensor) -> Tensor:
        """Apply the last box and angle layers, and return (..., 4 * bins + 1) values."""
        layers: list[nn.Conv2d] = [self.cv2[level][2], self.cv4[level][2]]
        parts = features.split([layer.in_channels for layer in layers], -1)
        outputs = [linear(part, conv.weight.flatten(1), conv.bias) for part, conv in zip(parts, layers, strict=True)]
        return torch.cat(outputs, -1)

    def _decode_boxes(self, values: Tensor, cells: Tensor) -> Tensor:
        """Convert (K, 4 * bins + 1) values to (K, 5) cx, cy, width, height in cells, and radians."""
        distances, radians = values[:, :-1], self.radians(values[:, -1:])
        if self.bins > 1:
            probabilities = distances.reshape(-1, 4, self.bins).softmax(2)
            distances = (probabilities * torch.arange(self.bins, device=values.device)).sum(2)
        return torch.cat([upstream.dist2rbox(distances, radians, cells + 0.5), radians], 1)

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        rectangles, degrees = from_corners(targets.corners)
        is_ignored = targets.ignored | (rectangles[:, 3] < _MIN_WIDTH)
        labels, ignored = targets.where(~is_ignored), targets.where(is_ignored)
        gt_boxes = torch.cat([rectangles, ((degrees[:, None] + 45) % 180 - 45).deg2rad()], 1)[~is_ignored]

        with torch.autocast(maps[0].device.type, maps[0].dtype, enabled=maps[0].dtype != torch.float32):
            levels = self._run_branches(maps)
        grid = Grid([(feature_map.shape[2], feature_map.shape[3]) for feature_map in maps], self.strides)
        points, strides = grid.points(gt_boxes.device)
        logits = torch.cat([logits.float().flatten(1, 2) for logits, _ in levels], 1).flatten(0, 1)
        values = [self._regress(level, features.float().flatten(1, 2)) for level, (_, features) in enumerate(levels)]
        all_values = torch.cat(values, 1).flatten(0, 1)

        label, point = cells_inside(gt_boxes, grid)
        cell = labels.images[label] * len(points) + point
        predicted = self._decode_boxes(all_values.detach()[cell], points[point])
        predicted[:, :4] *= strides[point]
        iou = upstream.probiou(gt_boxes[label], predicted).squeeze(-1).clamp(min=0)
        scores = (logits.detach()[cell].sigmoid() * labels.possible[label]).amax(1)
        alignment = scores**_SCORE_POWER * iou**_IOU_POWER
        chosen, quality = assign(label, cell, iou, alignment, _TOP_K)
        cell, label = cell[chosen], label[chosen]

        classes, class_weights = class_targets(logits[cell], labels.possible[label])
        target_scores = torch.zeros_like(logits).index_put_((cell,), classes * quality[:, None])
        score_weights = (~grid.ignore_mask(ignored, len(maps[0]))).float()
        score_weights[cell] = class_weights * labels.weights[label, None]
        point, total = cell % len(points), loss_normalizer(quality.sum(), 1)
        target_boxes = torch.cat([gt_boxes[label, :4] / strides[point], gt_boxes[label, 4:]], 1)
        input_size = gt_boxes.new_tensor(grid.shapes[0][::-1]) * self.strides[0]
        terms = self._box_losses(all_values[cell], points[point], target_boxes, strides[point] / input_size)
        terms = {name: (term * quality * labels.weights[label]).sum() / total for name, term in terms.items()}
        return terms | {"cls": cross_entropy(logits, target_scores, score_weights, reduction="sum") / total}

    def _box_losses(self, values: Tensor, cells: Tensor, target_boxes: Tensor, cell_size: Tensor) -> dict[str, Tensor]:
        """Return the (K,) box terms of matched cells. `cell_size` is (K, 2), as fractions of the input's size."""
        boxes = self._decode_boxes(values, cells)
        distances = upstream.rbox2dist(target_boxes[:, :4], cells + 0.5, target_boxes[:, 4:])
        if self.bins > 1:
            sides = upstream.DFLoss(self.bins)(values[:, :-1].reshape(-1, self.bins), distances).squeeze(1)
        else:
            sides = ((values[:, :-1] - distances).abs() * cell_size.repeat(1, 2)).mean(1)
        # ProbIoU cannot see a square's angle, so this term weighs most on squares.
        squareness = torch.exp(-((target_boxes[:, 2] / target_boxes[:, 3]).log() ** 2) / _SQUARENESS_SPREAD**2)
        return {
            "box": 1 - upstream.probiou(boxes, target_boxes, floor=0.01).squeeze(1),
            "dfl": sides,
            "angle": squareness * torch.sin(2 * (boxes[:, 4] - target_boxes[:, 4])) ** 2,
        }


@register
class OBB26(OBB):
    """YOLO26's head, which predicts the angle directly, with no sigmoid."""

    def radians(self, logits: Tensor) -> Tensor:
        return logits
