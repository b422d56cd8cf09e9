"""`zoom=auto`: finds the scale at which a source's objects have the length that the model knows."""

import math
from collections.abc import Callable

import numpy as np

from yolo_obb import console
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.frames import Frame
from yolo_obb.metadata import CAR_METRES
from yolo_obb.structures import Boxes

SURE = 0.5  # only boxes that score more are evidence
_CLEAR = 0.5  # of evidence: two or three good boxes
_GAIN = 1.3  # another zoom must give this many times the evidence
_STILL_RANGE = 0.6, 2.4  # of the known length: where a second pass over a still would gain nothing
_VIDEO_RANGE = 0.7, 1.45  # tighter, since every later frame gains, in speed or in accuracy
_CHECK_SECONDS = 1.0
_FIRST_PIXELS, _FEWEST_PIXELS, _MOST_PIXELS = 2.2e6, 1.5e4, 4e7
_LARGEST_ZOOM = 4


def zoom_for(length: float, known_length: float) -> float:
    """In steps of the square root of 2, so that few shapes are ever compiled."""
    return 2 ** (round(2 * math.log2(known_length / length)) / 2)


class AutoZoom:
    """Each still is judged alone. A video keeps its zoom, which is checked every second."""

    def __init__(self, known_length: float) -> None:
        self._known_length = known_length
        self._video, self._zoom, self._checked = "", 1.0, -math.inf

    def guess(self, frame: Frame) -> float:
        """The zoom to try first."""
        if frame.timing and frame.output_name == self._video:
            return self._zoom
        if frame.raster:
            return min(zoom_for(CAR_METRES / frame.raster.metres_a_pixel, self._known_length), _LARGEST_ZOOM)
        return 2.0 ** min(math.floor(math.log2(_FIRST_PIXELS / math.prod(frame.shape)) / 2), 0)

    def settle(self, frame: Frame, zoom: float, found: Boxes, detect: Callable[[float], Boxes]) -> tuple[float, Boxes]:
        """From what was found at a guess, the right zoom and what is found there."""
        if zoom != self.guess(frame):  # the frame was started before an earlier one changed the zoom
            zoom = self.guess(frame)
            found = detect(zoom)
        is_new = frame.output_name != self._video
        if frame.raster or (frame.timing and not is_new and frame.timing.seconds < self._checked + _CHECK_SECONDS):
            return zoom, found
        chosen, found = self._search(frame, zoom, found, detect)
        if frame.timing:
            if is_new or chosen != zoom:
                console.say(f"{frame.source}: zoom={chosen:.3g} from {frame.timing.seconds:.1f} s")
            self._video, self._zoom, self._checked = frame.output_name, chosen, frame.timing.seconds
        return chosen, found

    def _search(
        self, frame: Frame, first: float, found: Boxes, detect: Callable[[float], Boxes]
    ) -> tuple[float, Boxes]:
        tried, pixels = {first: found}, math.prod(frame.shape)
        low, high = _VIDEO_RANGE if frame.timing else _STILL_RANGE
        largest = max(min(_LARGEST_ZOOM, math.sqrt(_MOST_PIXELS / pixels)), 1)

        def evidence(zoom: float) -> float:
            if zoom not in tried and pixels * zoom**2 >= _FEWEST_PIXELS and zoom <= largest:
                tried[zoom] = detect(zoom)
            return float((tried[zoom].scores - SURE).clip(0).sum()) if zoom in tried else 0.0

        best = first
        if evidence(first) < _CLEAR:
            # Never beyond native size on no evidence: enlarging an empty scene only invents objects.
            others = [first / 2, first / 4, *([min(2 * first, 1.0), 1.0] if first < 1 else [])]
            rival = max(others, key=evidence)
            best = rival if evidence(rival) > max(_GAIN * evidence(first), _CLEAR / 2) else first
        for _ in range(2):
            sure = tried[best][tried[best].scores > SURE]
            if not len(sure):
                break
            length = float(np.median(to_rectangles(sure.corners)[:, 2]))
            if low <= best * length / self._known_length <= high:
                break
            wanted = min(zoom_for(length, self._known_length), zoom_for(1, largest / 1.2))
            # Shrinking saves time, so it need only keep the objects; enlarging must show more of them.
            if evidence(wanted) <= evidence(best) * (1 / _GAIN if wanted < best else 1.05):
                break
            best = wanted
        return best, tried[best]
