import math

import numpy as np
import pytest
import torch
from helpers import boxes, iou_matrix, random_boxes, targets_of
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.geometry.boxes import Boxes
from yolo_obb.nn.deploy import Decode
from yolo_obb.nn.heads import csl_coder as coder
from yolo_obb.nn.heads.anchors import coverage, fit_anchors
from yolo_obb.nn.heads.csl import CSLHead, match
from yolo_obb.nn.heads.rectangles import from_corners, to_corners
from yolo_obb.nn.losses import complete_iou

ANCHORS = [[20, 10, 40, 16, 300, 200]]


@pytest.fixture
def head():
    torch.manual_seed(0)
    return CSLHead([8], [8], 2, ANCHORS)


def dense_logits(head, feature_map):
    """The paper's head: one convolution gives (batch, rows, columns, anchor, 5 + nc + 180)."""
    outputs, features = head.levels[0], feature_map.permute(0, 2, 3, 1)
    layers = outputs.offsets, outputs.objectness, outputs.classes, outputs.angles
    return torch.cat([layer(features).unflatten(-1, (3, -1)) for layer in layers], -1)


def test_the_angle_loss_wraps():
    def loss(predicted, true):
        logits, wanted = coder.encode_angles(torch.tensor([predicted, true]))
        return cross_entropy(logits * 8 - 4, wanted).item()

    assert loss(89.0, -89.0) == pytest.approx(loss(1.0, -1.0))
    assert loss(1.0, 1.0) < loss(1.0, -1.0) < loss(1.0, 45.0)


def test_the_angle_label_is_a_bell_on_the_nearest_bin():
    label = coder.encode_angles(torch.tensor([89.7]))[0]
    assert label[[0, 1, 179, 4]].tolist() == pytest.approx([1, math.exp(-1 / 8), math.exp(-1 / 8), math.exp(-2)])


@pytest.mark.parametrize("winding", [[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1]])
def test_encoding_then_decoding_returns_the_box(winding):
    corners = random_boxes(100, 2000).corners
    encoded, degrees = from_corners(torch.tensor(corners[:, winding], dtype=torch.float32))
    decoded = to_corners(encoded, coder.decode_angles(coder.encode_angles(degrees)).deg2rad())
    assert iou_matrix(decoded.numpy(), corners).diagonal().min() > 0.96


def test_a_label_goes_to_like_anchors_in_three_cells_inside_the_map():
    labels = torch.tensor([[21.0, 10, 36, 14], [1, 1, 400, 300]])
    label, anchor, cells = match(labels, torch.tensor(ANCHORS).view(3, 2), 8, 4, 4)
    found = set(zip(label.tolist(), anchor.tolist(), map(tuple, cells.tolist()), strict=True))
    assert found == {(0, a, cell) for a in (0, 1) for cell in [(2, 1), (3, 1), (2, 0)]} | {(1, 2, (0, 0))}


def test_complete_iou():
    v = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    expected = 0.5 - 1 / 20 - v**2 / (0.5 + v)
    assert complete_iou(torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[1.0, 0, 2, 2]])).item() == pytest.approx(
        expected
    )


def test_the_loss_on_matched_cells_is_the_dense_loss(head):
    feature_map, label = torch.randn(2, 8, 4, 6), (21, 10, 36, 14, 30)
    logits = dense_logits(head, feature_map)
    wanted, terms = torch.zeros(2, 4, 6, 3), {"box": [], "cls": [], "angle": []}
    bell = torch.tensor([math.exp(-(min(abs(b - 120), 180 - abs(b - 120)) ** 2) / 8) for b in range(180)])
    for anchor, size in enumerate([(20, 10), (40, 16)]):
        for column, row in [(2, 1), (3, 1), (2, 0)]:
            values = logits[1, row, column, anchor]
            centre = (2 * values[:2].sigmoid() - 0.5 + torch.tensor([column, row])) * 8
            box = torch.cat([centre, (2 * values[2:4].sigmoid()) ** 2 * torch.tensor(size)])
            fit = complete_iou(box[None], torch.tensor([label[:4]]))[0].detach()
            wanted[1, row, column, anchor] = fit.clamp(min=0)
            terms["box"].append(1 - fit)
            terms["cls"].append(cross_entropy(values[5:7], torch.tensor([0.0, 1])) * 2 / 80)
            terms["angle"].append(cross_entropy(values[7:], bell))
    expected = {name: torch.stack(values).mean().item() for name, values in terms.items()}
    expected["obj"] = cross_entropy(logits[..., 4], wanted).item() * 4 * (32 * 48 / 640**2)
    found = head.loss([feature_map], targets_of([Boxes.of(), boxes(label, classes=1)], 2))
    assert {name: value.item() for name, value in found.items()} == pytest.approx(expected, rel=1e-4)


def test_an_ignored_label_is_neither_object_nor_background(head):
    feature_map = torch.randn(1, 8, 4, 6, requires_grad=True)
    sum(head.loss([feature_map], targets_of([boxes((16, 12, 14, 6, 0), ignored=True)], 2)).values()).backward()
    assert (feature_map.grad[0].abs().sum(0) == 0).nonzero().tolist() == [[1, 1], [1, 2]]


def test_decoding_selected_cells_gives_the_dense_boxes(head):
    feature_map = torch.randn(2, 8, 4, 6)
    logits = dense_logits(head, feature_map).detach()
    scores = logits[..., 4:5].sigmoid() * logits[..., 5:7].sigmoid()
    conf = scores.amax(-1).quantile(0.8)
    image, row, column, anchor = (scores.amax(-1) > conf).nonzero().T
    values = logits[image, row, column, anchor]
    centres = (2 * values[:, :2].sigmoid() - 0.5 + torch.stack([column, row], 1)) * 8
    sides = (2 * values[:, 2:4].sigmoid()) ** 2 * head.anchors[0, anchor]
    expected = boxes(*torch.cat([centres, sides, values[:, 7:].argmax(1, keepdim=True) - 90], 1).tolist())
    with torch.no_grad():
        found = Decode(head)(conf, *head([feature_map])[0])
    assert found[0].tolist() == image.tolist()
    assert found[1].numpy() == pytest.approx(expected.corners, abs=1e-3)
    assert found[2].numpy() == pytest.approx(scores[image, row, column, anchor].numpy(), abs=1e-6)


def test_anchors_find_the_sizes_in_the_labels():
    sizes = torch.tensor([[12.0, 6], [60, 20], [400, 150]]).repeat(30, 1)
    assert fit_anchors(sizes, 3).numpy() == pytest.approx(sizes[:3].numpy(), rel=0.1)
    assert coverage(sizes[:1], fit_anchors(sizes[:1], 9)) == 1


def test_chosen_anchors_stay_while_they_cover_the_labels(head):
    assert head.adapt(boxes((0, 0, 30, 12, 0)).corners) is None
    assert "fitted" in head.adapt(boxes((0, 0, 900, 4, 0)).corners)
    assert np.allclose(head.anchors, (900, 4), rtol=0.3)
