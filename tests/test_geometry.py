import sys

import numpy as np
import pytest
import shapely
from helpers import boxes, iou, iou_matrix, random_boxes, run_python, shapely_iou
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from yolo_obb.geometry import affine
from yolo_obb.geometry.boxes import Boxes
from yolo_obb.geometry.overlap import areas, nms
from yolo_obb.geometry.rectangles import to_corners, to_rectangles

# Small whole numbers give shared corners, collinear edges, bow-ties and dents.
awkward_quads = arrays(np.float64, (3, 4, 2), elements=st.integers(0, 6))
rectangles = st.tuples(*(st.floats(*limits) for limits in [(-99, 99), (-99, 99), (1, 99), (1, 99), (-360, 360)]))


@pytest.mark.parametrize(("degrees", "expected"), [(0, 0), (30, 30), (89, 89), (90, -90), (91, -89), (170, -10)])
@pytest.mark.parametrize("first_corner", range(4))
@pytest.mark.parametrize("winding", [1, -1])
def test_corners_and_back_from_any_order(degrees, expected, first_corner, winding):
    corners = np.roll(to_corners([100, 100, 40, 16, degrees])[:, ::winding], first_corner, 1)
    back = to_rectangles(corners)
    assert back[0] == pytest.approx([100, 100, 40, 16, expected], abs=1e-6)
    assert np.linalg.norm(to_corners(back)[0, :, None] - corners[0], axis=2).min(0).max() < 0.001


def test_a_positive_angle_is_clockwise_on_screen():
    start, end = to_corners([0, 0, 40, 2, 30])[0, :2]
    assert end[0] > start[0]
    assert end[1] > start[1]


@given(awkward_quads)
def test_rectangles_are_the_smallest_that_hold_the_points(quads):
    smallest = shapely.area(shapely.oriented_envelope(shapely.multipoints(quads)))
    assert to_rectangles(quads)[:, 2:4].prod(1) == pytest.approx(smallest, abs=1e-6)


def test_angles_either_side_of_upright_are_close():
    assert iou((100, 100, 40, 16, 89), (100, 100, 40, 16, -89)) == pytest.approx(0.952, abs=5e-4)
    for pair, mean in (((89, -89), -90), ((10, 30), 20)):
        voted = nms(boxes(*[(100, 100, 40, 16, degrees) for degrees in pair]), 0.5, vote=True)
        assert to_rectangles(voted.corners)[0, 4] == pytest.approx(mean)


def test_overlap_sees_a_squares_angle():
    assert iou((100, 100, 30, 30, 0), (100, 100, 30, 30, 45)) == pytest.approx(0.707, abs=5e-4)


@given(rectangles, st.sampled_from([(0, 0), (500_000, 5_000_000)]))
def test_a_box_against_itself(rectangle, origin):
    box = np.add(rectangle, (*origin, 0, 0, 0))
    assert iou(box, box) == pytest.approx(1, abs=1e-6)
    assert iou(box, np.add(box, (0, 0, 0, 0, 180))) == pytest.approx(1, abs=1e-6)
    assert iou(box, box * (1, 1, 0.8, 1, 1)) == pytest.approx(0.8, abs=1e-6)


@given(awkward_quads, awkward_quads)
def test_overlap_of_any_quadrilaterals_is_shapelys(first, second):
    assert iou_matrix(first, second) == pytest.approx(shapely_iou(first, second), abs=1e-9)
    assert areas(first) == pytest.approx(shapely.area(shapely.convex_hull(shapely.multipoints(first))))


def test_the_grid_misses_no_pair():
    first = Boxes.join([random_boxes(300, 900, 1), boxes((400, 400, 5000, 30, 40), (-9000, 0, 10, 10, 0))]).corners
    second = Boxes.join([random_boxes(300, 900, 2), boxes((100, 700, 800, 700, 10))]).corners
    assert iou_matrix(first, second) == pytest.approx(shapely_iou(first, second), abs=1e-9)


def test_boxes_that_are_not_finite_overlap_nothing():
    corners = to_corners([(0, 0, 9, 9, 0)] * 3)
    corners[0, 2, 0], corners[1, 1, 1] = np.nan, np.inf
    assert iou_matrix(corners, corners).tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_a_suppressed_box_suppresses_nothing():
    row = boxes(*[(x, 100, 40, 16, 0) for x in (100, 106, 112)], scores=[0.9, 0.8, 0.7])
    assert nms(row, 0.7).scores.tolist() == [0.9, 0.7]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
@pytest.mark.parametrize("across_classes", [False, True])
def test_nms_is_the_naive_greedy_one(threshold, across_classes):
    found = random_boxes(400, 250, classes=2)
    rivals = shapely_iou(found.corners, found.corners) > threshold
    rivals &= across_classes | (found.classes[:, None] == found.classes)
    kept = []
    for index in np.argsort(-found.scores):
        if not rivals[index, kept].any():
            kept.append(index)
    assert len(kept) < len(found)
    assert nms(found, threshold, across_classes).scores.tolist() == found.scores[kept].tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_nms_of_30000_candidates_stays_under_500_mb():
    code = """
import numpy as np
from yolo_obb.geometry.overlap import nms
from yolo_obb.geometry.rectangles import to_corners
from yolo_obb.geometry.boxes import Boxes
random = np.random.default_rng(0)
found = Boxes.of(to_corners(random.uniform((0, 0, 20, 8, -90), (1024, 1024, 60, 20, 90), (30_000, 5))))
kept = len(nms(found, 0.5))
print(kept, next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    kept, peak_kb = map(int, run_python(code).split())
    assert 5000 < kept < 30_000
    assert peak_kb < 500_000


@pytest.mark.parametrize("matrix", [affine.turn(90), affine.stretch(-1, 1), affine.turn(25) @ affine.stretch(2, 2)])
def test_pixels_and_corners_move_together(matrix):
    image, canvas = np.zeros((40, 40, 3), np.uint8), np.zeros((200, 200, 3), np.uint8)
    image[10:20, 4:30] = 255
    matrix = affine.shift(100, 100) @ matrix
    affine.paint(matrix, image, canvas)
    rows, columns = np.indices((200, 200)) + 0.5
    centroid = [np.average(axis, weights=canvas[..., 0]) for axis in (columns, rows)]
    assert centroid == pytest.approx(affine.move_points(matrix, np.array([17, 15])), abs=0.05)
