from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import boxes

from yolo_obb.media.charts import chart
from yolo_obb.media.drawing import draw_boxes

# Without a font, both of a pair would be the same box or question mark. The last are not in Matplotlib's usual font.
PAIRS = [("ж", "ш"), ("ა", "ბ"), ("𝒜", "𝒞")]


@pytest.mark.parametrize("pair", PAIRS)
def test_captions_in_other_scripts_are_drawn(pair):
    blank, box = np.zeros((80, 120, 3), np.uint8), boxes((50, 60, 40, 16, 0))
    first, second = (draw_boxes(blank, box, [name], line_width=3) for name in pair)
    assert (first != second).any(2).sum() > 20


@pytest.mark.parametrize("pair", [*PAIRS, ("$a^$<b>", "=1+1")])
def test_names_in_charts_are_drawn_as_text(pair):
    for number, name in enumerate(pair):
        with chart(Path(f"{number}.png"), size=(2, 2)) as (axes,):
            axes.bar([name], [1])
    assert (cv2.imread("0.png") != cv2.imread("1.png")).any(2).sum() > 20
