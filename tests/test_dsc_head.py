import itertools
import math

import pytest
import torch
from helpers import boxes, iou_matrix, scrambled, targets_of
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from yolo_obb.geometry.boxes import Boxes
from yolo_obb.nn.heads import dsc_coder as coder
from yolo_obb.nn.heads.dsc import DSCHead, assign
from yolo_obb.nn.losses import complete_iou, upright_iou

degrees = st.floats(-180, 180) | st.sampled_from([0, 45, 90, -90, 180])
rectangles = st.tuples(st.floats(0, 2000), st.floats(0, 2000), st.floats(8, 400), st.floats(8, 400), degrees)


@given(rectangles, st.integers(0, 3), st.booleans())
@example((100, 100, 30, 30, 45), 0, False)
def test_encoding_then_decoding_returns_the_box(rectangle, first_corner, is_reversed):
    corners = torch.tensor(boxes(rectangle).corners).roll(first_corner, 1)
    hulls, slides, ratios = coder.encode(corners.flip(1) if is_reversed else corners)
    assert ratios * hulls[0, 2:].prod() == pytest.approx(rectangle[2] * rectangle[3])
    from_four = coder.complete_slides(hulls, slides[:, :2], coder.diagonal_ratios(hulls, slides))
    for values in (slides, from_four):
        assert iou_matrix(coder.to_corners(hulls, values).numpy(), corners.numpy())[0, 0] > 0.99


@pytest.mark.parametrize("angle", [0, 90, -90, 180])
def test_an_upright_box_has_one_encoding(angle):
    encoded = coder.encode(torch.tensor(boxes((1000.3, 700.1, 40, 16, angle)).corners).float())
    assert encoded.slides[0].tolist() == pytest.approx([0] * 4, abs=1e-5)
    assert encoded.ratios.item() == pytest.approx(1)


def test_m_sigmoid():
    logits = torch.tensor([-9, -4.596, -3, 0, 9])
    assert coder.m_sigmoid(logits).tolist() == pytest.approx([0, 0, 0.0378, 0.4949, 0.9999], abs=1e-4)
    assert coder.ideal_m_sigmoid(logits).tolist() == pytest.approx([0, 0, 0, 0.5, 0.9999], abs=1e-4)


def test_assignment_takes_every_good_anchor_or_else_the_best():
    anchors = torch.tensor([[[10.0, 10], [20, 20], [30, 30]], [[34, 34], [80, 80], [200, 200]]])
    matches = assign(torch.tensor([[24.0, 24, 30, 30], [20, 20, 3, 3]]), anchors, [8, 16])
    assert matches.flatten(1).int().tolist() == [[0, 1, 1, 1, 0, 0], [1, 0, 0, 0, 0, 0]]


def test_the_loss_is_that_of_a_loop_over_slots():
    anchors = [(20, 14), (36, 28), (300, 200)]
    head = scrambled(DSCHead([4], [8], 2, anchors=[anchors])).float()
    head.anchors.copy_(torch.tensor([anchors]))
    labels = boxes((20, 13, 30, 12, 60), (21, 12, 36, 14, 30), classes=[0, 1], scores=[1, 0.6])
    feature_map, outputs = torch.randn(2, 4, 4, 6) / 2, head.levels[0]
    truth = coder.encode(torch.tensor(labels.corners).float())
    expected, kinds = dict.fromkeys(head.gains, 0.0), set()

    def smooth(error):
        return 4.5 * error**2 if abs(error) < 1 / 9 else abs(error) - 1 / 18

    def diagonals(width, height, a):
        return height / math.hypot(height, width * (1 - a[0] - a[2])), width / math.hypot(
            width, height * (1 - a[1] - a[3])
        )

    for image, row, column, anchor in itertools.product(range(2), range(4), range(6), range(3)):
        cell, size = torch.tensor([column, row]), torch.tensor(anchors[anchor])
        t, objectness, classes = (
            layer(feature_map[image, :, row, column]).view(3, -1)[anchor].detach()
            for layer in (outputs.offsets, outputs.objectness, outputs.classes)
        )
        hull = torch.cat([(1.05 * t[:2].sigmoid() - 0.025 + cell) * 8, t[2:4].exp() * size])
        fits = upright_iou(torch.cat([(cell + 0.5) * 8, size]), truth.hulls) > 0.3
        owner = max((i for i in range(2) if image == 1 and (column, row) == (2, 1) and fits[i]), default=None)
        if owner is None:
            is_near = image == 1 and upright_iou(hull, truth.hulls).max() >= 0.5
            kinds.add("near" if is_near else "negative")
            expected["obj"] += (
                0 if is_near else objectness.sigmoid().item() ** 2 * cross_entropy(objectness, torch.zeros(1))
            )
            continue
        kinds.add(owner)
        wanted, wanted_slides, wanted_ratio = (column[owner] for column in truth)
        share, ratio = wanted[2] * wanted[3] / (32 * 48), (t[8] / 6 + 0.5).clamp(0, 1)
        slides = (t[4:8].sigmoid().clamp(min=0.01) - 0.01) / 0.99 * (ratio <= 0.8)
        pairs = zip(diagonals(*hull[2:], slides), diagonals(*wanted[2:], wanted_slides), strict=True)
        terms = {
            "box": (2 - share) * (1 - complete_iou(hull[None], wanted[None])[0]),
            "obj": (1 - objectness.sigmoid().item()) ** 2 * cross_entropy(objectness, torch.ones(1)),
            "cls": cross_entropy(classes, torch.eye(2)[owner] * 0.99 + 0.005, reduction="sum"),
            "slide": (1 + share) * sum(map(smooth, slides - wanted_slides)),
            "ratio": smooth(ratio - wanted_ratio),
            "diagonal": sum(smooth(ours - theirs) / theirs for ours, theirs in pairs),
        }
        expected = {name: expected[name] + labels.scores[owner] * term for name, term in terms.items()}
    assert kinds >= {"near", "negative", 1}
    found = head.loss([feature_map], targets_of([Boxes.of(), labels], 2))
    assert {name: 2 * value.item() for name, value in found.items()} == pytest.approx(
        {name: float(value) for name, value in expected.items()}, rel=1e-4
    )
