"""`zoom=auto`: finds the scale at which a source's objects have the length that the model knows."""

import math
from collections.abc import Callable

import numpy as np

from yolo_obb.config.metadata import CAR_METRES
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.frames import Frame
from yolo_obb.utils import console

SURE = 0.5  # only boxes that score more are evidence
_FAINT, _CLEAR, _STRONG = 0.1, 0.5, 1.0  # of evidence; a box that scores 0.75 gives 0.25
_CONVINCING = 0.66  # one box with this score, as in a frame with a lone vehicle, also ends the search
_AIM = 1.3  # times the training labels' median length: a network does best a little above that
_STILL_RANGE = 0.55, 2.2  # of the aim: where a second pass over a still would gain little
_VIDEO_RANGE = 0.65, 1.4  # tighter, since every later frame gains, in speed or in accuracy
_CHECK_SECONDS = 1.0
_FIRST_PIXELS, _FEWEST_PIXELS, _CHEAP_PIXELS, _MOST_PIXELS = 2.2e6, 1.5e4, 2.5e5, 4e7
_LARGEST_ZOOM = 4


def zoom_for(length: float, known_length: float) -> float:
    """In steps of the square root of 2, so that few shapes are ever compiled."""
    return 2 ** (round(2 * math.log2(known_length / length)) / 2)


class AutoZoom:
    """Each still is judged alone. A video keeps its zoom, which is checked every second."""

    def __init__(self, known_length: float) -> None:
        self._aim = _AIM * known_length
        self._video, self._zoom, self._checked = "", 1.0, -math.inf

    def guess(self, frame: Frame) -> float:
        """The zoom to try first."""
        if frame.timing and frame.output_name == self._video:
            return self._zoom
        if frame.raster:
            return min(self._suited(CAR_METRES / frame.raster.metres_a_pixel), _LARGEST_ZOOM)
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

    def _suited(self, length: float) -> float:
        """Enlarging is dear, so it stops short of the aim."""
        return zoom_for(length, self._aim * (0.8 if length < self._aim else 1))

    def _search(
        self, frame: Frame, first: float, found: Boxes, detect: Callable[[float], Boxes]
    ) -> tuple[float, Boxes]:
        tried, pixels = {first: found}, math.prod(frame.shape)
        largest = max(min(_LARGEST_ZOOM, zoom_for(math.sqrt(2 * pixels), math.sqrt(_MOST_PIXELS))), 1)

        def evidence(zoom: float) -> float:
            if zoom not in tried and pixels * zoom**2 >= _FEWEST_PIXELS and zoom <= largest:
                tried[zoom] = detect(zoom)
            return float(_weights(tried[zoom]).sum()) if zoom in tried else 0.0

        best = first
        if evidence(first) < _CLEAR and found.scores.max(initial=0) < _CONVINCING:
            others = [zoom_for(3, first), *([min(2 * first, 1.0), 1.0] if first != 1 else [])]
            if first == 1 and pixels <= (_FIRST_PIXELS / 2 if frame.timing else _CHEAP_PIXELS):
                others.append(2.0)
            rival = max(others, key=evidence)
            best = rival if evidence(rival) > max(1.5 * evidence(first), 2 * _FAINT) else first
        low, high = _VIDEO_RANGE if frame.timing else _STILL_RANGE
        for _ in range(2):
            if evidence(best) < _FAINT or low <= best * (length := _usual_length(tried[best])) / self._aim <= high:
                break
            # A larger picture must show more. A smaller one saves time, so need only keep most.
            is_small = best * length < self._aim
            wanted = min(self._suited(length), largest)
            if evidence(wanted) <= evidence(best) * (1.05 if is_small else 0.5):
                break
            best = wanted
        # Any picture, enlarged enough, shows something like a vehicle.
        best = first if best > max(first, 1) and evidence(best) < _STRONG else best
        return best, tried[best]


def _weights(found: Boxes) -> Array:
    """Squared, so that a few good boxes outweigh a crowd of doubtful ones."""
    return (2 * (found.scores - SURE).clip(0)) ** 2


def _usual_length(found: Boxes) -> float:
    """The weighted median."""
    sure = found[found.scores > SURE]
    lengths = to_rectangles(sure.corners)[:, 2]
    order = lengths.argsort()
    running = _weights(sure)[order].cumsum()
    return float(lengths[order[np.searchsorted(running, running[-1] / 2)]])
