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
from yolo_obb.nn.losses import class_targets, divisor
from yolo_obb.nn.registry import register
from yolo_obb.utils import upstream

_CELLS_A_LABEL, _SCORE_POWER, _OVERLAP_POWER = 10, 0.5, 6.0
_THINNEST = 2  # pixels; thinner labels make ProbIoU unstable


@register
class OBB(Head):
    """Each cell gives its distances to a box's four sides, an angle, and a score a class."""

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
        return (logits.sigmoid() - 0.25) * math.pi

    def forward(self, maps: list[Tensor]) -> list[Level]:
        return [Level(logits.float().sigmoid()[..., None, :], features) for logits, features in self._branches(maps)]

    def decode(self, level: int, features: Tensor, cells: Tensor) -> Tensor:
        boxes = self._boxes(self._regress(level, features), cells)
        return to_corners(boxes[:, :4] * self.strides[level], boxes[:, 4])[:, None]

    def _branches(self, maps: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each level's class logits, and the box and angle branches up to their last layers, channels last."""
        levels = []
        for feature_map, box, classes, angle in zip(maps, self.cv2, self.cv3, self.cv4, strict=True):
            features = torch.cat([box[1](box[0](feature_map)), angle[1](angle[0](feature_map))], 1)
            levels.append((classes(feature_map).permute(0, 2, 3, 1), features.permute(0, 2, 3, 1)))
        return levels

    def _regress(self, level: int, features: Tensor) -> Tensor:
        layers: list[nn.Conv2d] = [self.cv2[level][2], self.cv4[level][2]]
        parts = features.split([layer.in_channels for layer in layers], -1)
        return torch.cat(
            [linear(part, one.weight.flatten(1), one.bias) for part, one in zip(parts, layers, strict=True)], -1
        )

    def _boxes(self, values: Tensor, cells: Tensor) -> Tensor:
        """(K, 4 * bins + 1) values to (K, 5) cx, cy, width, height in cells, and radians."""
        distances, radians = values[:, :-1], self.radians(values[:, -1:])
        if self.bins > 1:
            shares = distances.reshape(-1, 4, self.bins).softmax(2)
            distances = (shares * torch.arange(self.bins, device=values.device)).sum(2)
        return torch.cat([upstream.dist2rbox(distances, radians, cells + 0.5), radians], 1)

    def loss(self, maps: list[Tensor], targets: Targets) -> dict[str, Tensor]:
        rectangles, degrees = from_corners(targets.corners)
        is_ignored = targets.ignored | (rectangles[:, 3] < _THINNEST)
        labels, ignored = targets.where(~is_ignored), targets.where(is_ignored)
        truth = torch.cat([rectangles, ((degrees[:, None] + 45) % 180 - 45).deg2rad()], 1)[~is_ignored]

        with torch.autocast(maps[0].device.type, maps[0].dtype, enabled=maps[0].dtype != torch.float32):
            levels = self._branches(maps)
        grid = Grid([(feature_map.shape[2], feature_map.shape[3]) for feature_map in maps], self.strides)
        points, strides = grid.points(truth.device)
        logits = torch.cat([logits.float().flatten(1, 2) for logits, _ in levels], 1).flatten(0, 1)
        values = [self._regress(level, features.float().flatten(1, 2)) for level, (_, features) in enumerate(levels)]
        all_values = torch.cat(values, 1).flatten(0, 1)

        label, place = cells_inside(truth, grid)
        cell = labels.images[label] * len(points) + place
        guessed = self._boxes(all_values.detach()[cell], points[place])
        guessed[:, :4] *= strides[place]
        overlap = upstream.probiou(truth[label], guessed).squeeze(-1).clamp(min=0)
        scores = (logits.detach()[cell].sigmoid() * labels.possible[label]).amax(1)
        fit = scores**_SCORE_POWER * overlap**_OVERLAP_POWER
        chosen, quality = assign(label, cell, overlap, fit, _CELLS_A_LABEL)
        cell, label = cell[chosen], label[chosen]

        classes, class_weights = class_targets(logits[cell], labels.possible[label])
        wanted_scores = torch.zeros_like(logits).index_put_((cell,), classes * quality[:, None])
        judged = (~grid.hidden(ignored, len(maps[0]))).float()
        judged[cell] = class_weights * labels.weights[label, None]
        place, total = cell % len(points), divisor(quality.sum(), 1)
        wanted = torch.cat([truth[label, :4] / strides[place], truth[label, 4:]], 1)
        input_size = truth.new_tensor(grid.shapes[0][::-1]) * self.strides[0]
        terms = self._box_losses(all_values[cell], points[place], wanted, strides[place] / input_size)
        terms = {name: (term * quality * labels.weights[label]).sum() / total for name, term in terms.items()}
        return terms | {"cls": cross_entropy(logits, wanted_scores, judged, reduction="sum") / total}

    def _box_losses(self, values: Tensor, cells: Tensor, wanted: Tensor, cell_share: Tensor) -> dict[str, Tensor]:
        """For each matched cell. `cell_share` is a cell's width and height as shares of the input's."""
        boxes = self._boxes(values, cells)
        distances = upstream.rbox2dist(wanted[:, :4], cells + 0.5, wanted[:, 4:])
        if self.bins > 1:
            sides = upstream.DFLoss(self.bins)(values[:, :-1].reshape(-1, self.bins), distances).squeeze(1)
        else:
            sides = ((values[:, :-1] - distances).abs() * cell_share.repeat(1, 2)).mean(1)
        # ProbIoU cannot see a square's angle, so this term weighs most on squares.
        squareness = torch.exp(-((wanted[:, 2] / wanted[:, 3]).log() ** 2) / 9)
        return {
            "box": 1 - upstream.probiou(boxes, wanted, floor=0.01).squeeze(1),
            "dfl": sides,
            "angle": squareness * torch.sin(2 * (boxes[:, 4] - wanted[:, 4])) ** 2,
        }


@register
class OBB26(OBB):
    def radians(self, logits: Tensor) -> Tensor:
        return logits
