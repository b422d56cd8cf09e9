"""`zoom=auto`: finds the scale at which a source's objects have the length that the model was trained on.

A zoom is the factor by which a frame is resized before the network. Zooms are compared by their *evidence*: the sum,
over the detections at that zoom, of a weight that grows with the score (see `_weights`). The search has four steps:

1. Detect at a first zoom: 1, halved until the frame is about 1080p or less (`AutoZoom.initial_zoom`).
2. If that gives little evidence, try a few very different zooms (`_Search._explore`).
3. Move to the zoom that gives the detections the target length, if the evidence agrees (`_Search._refine`).
4. Go back to the first zoom if the frame was enlarged on weak evidence (`_Search.run`).

No one zoom suits a tilted view, whose far objects are tiny. So the rows of a still that hold many small detections get
a second, enlarged pass (`AutoZoom.detect_small_objects`).
"""

import math
from collections.abc import Callable

import numpy as np

from yolo_obb.config.metadata import CAR_METRES
from yolo_obb.geometry.boxes import Array, Boxes
from yolo_obb.geometry.rectangles import to_rectangles
from yolo_obb.media.frames import Frame
from yolo_obb.utils import console

EVIDENCE_CONF = 0.5  # only detections that score more give evidence
_MAX_ZOOM = 4
_RECHECK_SECONDS = 1.0  # between two searches in one video
_MIN_PIXELS, _MAX_PIXELS = 1.5e4, 4e7  # bounds on the area of a zoomed frame
_INITIAL_MAX_PIXELS = 2.2e6  # step 1: just over 1080p
# Step 2.
_SKIP_EXPLORE_EVIDENCE, _SKIP_EXPLORE_CONF = 0.5, 0.66  # either is enough; the score is for a lone vehicle
_EXPLORE_SHRINK = 3  # the small zoom that is tried is the first one divided by about this
_UPSAMPLE_STILL_PIXELS, _UPSAMPLE_VIDEO_PIXELS = 2.5e5, 1.1e6  # zoom 2 is tried on frames up to this area
_SWITCH_EVIDENCE, _SWITCH_RATIO = 0.2, 1.5  # another zoom must beat this evidence, and this times the first zoom's
# Step 3.
_TARGET_RATIO = 1.5  # target length / median length of the training labels; a network does best a little above 1
_UPSAMPLE_TARGET_FRACTION = 0.8  # enlarging is slow, so it aims at only this fraction of the target length
_STILL_LENGTH_RANGE = 0.55, 2.2  # length / target length at which a second pass over a still would gain little
_VIDEO_LENGTH_RANGE = 0.65, 1.4  # tighter, since every later frame gains in speed or accuracy
_REFINE_STEPS, _REFINE_EVIDENCE = 2, 0.1  # with less evidence, the measured length is not trusted
_ZOOM_IN_RATIO, _ZOOM_OUT_RATIO = 1.05, 0.5  # new evidence / old evidence that a move must beat; zooming out saves time
# Step 4.
_UPSAMPLE_EVIDENCE = 1.0  # any picture, enlarged enough, shows something like a vehicle
# The second pass. Lengths are in pixels of the network's input at the chosen zoom.
SMALL_OBJECT_CONF, _SMALL_LENGTH, _MIN_SMALL_OBJECTS = 0.25, 20, 4  # it needs this many that score more and are shorter
_SECOND_ZOOM, _SECOND_MAX_LENGTH = 2, 56  # times the chosen zoom; longer objects are left to the first pass
_BAND_STEP = 128  # source pixels; the rows are a multiple of this, so that few shapes are compiled

Detector = Callable[[float], Boxes]  # from a zoom to one frame's detections, in source pixels


def zoom_for(length: float, target_length: float) -> float:
    """Return `target_length / length`, rounded to a power of the square root of 2 so that few shapes are compiled."""
    return 2 ** (round(2 * math.log2(target_length / length)) / 2)


class AutoZoom:
    """Chooses the zoom of each frame. Each still has its own search. A video keeps its zoom between searches.

    `object_length` is the median length of the model's training labels, in pixels of the network's input.
    """

    def __init__(self, object_length: float) -> None:
        self._target_length = _TARGET_RATIO * object_length
        self._video_name, self._video_zoom, self._next_search_seconds = "", 1.0, -math.inf

    def initial_zoom(self, frame: Frame) -> float:
        """Return the zoom to try first. A raster's comes from its metres a pixel, and is final."""
        if frame.timing and frame.output_name == self._video_name:
            return self._video_zoom
        if frame.raster:
            return min(_zoom_to_target(CAR_METRES / frame.raster.metres_a_pixel, self._target_length), _MAX_ZOOM)
        return 2.0 ** min(math.floor(math.log2(_INITIAL_MAX_PIXELS / math.prod(frame.shape)) / 2), 0)

    def choose(self, frame: Frame, zoom: float, detections: Boxes, detect: Detector) -> tuple[float, Boxes]:
        """Given the `detections` at `zoom`, return the best zoom for the frame and the detections at that zoom."""
        if zoom != (current := self.initial_zoom(frame)):  # the frame was prefetched before the video's zoom changed
            zoom, detections = current, detect(current)
        is_new_video = frame.output_name != self._video_name
        if frame.raster or (frame.timing and not is_new_video and frame.timing.seconds < self._next_search_seconds):
            return zoom, detections
        best, detections = _Search(frame, {zoom: detections}, detect, self._target_length).run(zoom)
        if frame.timing:
            if is_new_video or best != zoom:
                console.say(f"{frame.source}: zoom={best:.3g} from {frame.timing.seconds:.1f} s")
            self._video_name, self._video_zoom = frame.output_name, best
            self._next_search_seconds = frame.timing.seconds + _RECHECK_SECONDS
        return best, detections

    def detect_small_objects(
        self, frame: Frame, zoom: float, detections: Boxes, detect: Callable[[Frame, float], Boxes]
    ) -> Boxes:
        """Return what the second pass finds, in source pixels. Video, which must keep up, and rasters get none."""
        if frame.timing or frame.raster or len(detections) < _MIN_SMALL_OBJECTS:
            return Boxes.of()
        is_small = zoom * to_rectangles(detections.corners)[:, 2] < _SMALL_LENGTH
        rows = detections.corners[is_small & (detections.scores > SMALL_OBJECT_CONF), :, 1]
        if len(rows) < _MIN_SMALL_OBJECTS:
            return Boxes.of()
        margin, height = _SECOND_MAX_LENGTH / zoom, frame.shape[0]
        top = max(int(rows.min() - margin), 0)
        bottom = min(top + math.ceil((rows.max() + margin - top) / _BAND_STEP) * _BAND_STEP, height)
        boxes = detect(Frame(frame.image[top:bottom], frame.source), _SECOND_ZOOM * zoom)
        boxes = boxes.replace(corners=boxes.corners + np.array([0, top]))
        # A box at the band's edge may be part of an object, unless that edge is also the frame's.
        ys = boxes.corners[..., 1]
        is_cut = ((top > 0) & (ys.min(1) < top + 1)) | ((bottom < height) & (ys.max(1) > bottom - 1))
        return boxes[~is_cut & (to_rectangles(boxes.corners)[:, 2] < margin)]


class _Search:
    """The search over one frame. `detections` holds those of each zoom tried so far, so no zoom is run twice."""

    def __init__(self, frame: Frame, detections: dict[float, Boxes], detect: Detector, target_length: float) -> None:
        self._detections, self._detect, self._target_length = detections, detect, target_length
        self._pixels, self._is_video = math.prod(frame.shape), frame.timing is not None
        # Aiming at half of the largest area leaves room for `zoom_for` to round up.
        self._max_zoom = max(min(_MAX_ZOOM, zoom_for(math.sqrt(2 * self._pixels), math.sqrt(_MAX_PIXELS))), 1)

    def run(self, first: float) -> tuple[float, Boxes]:
        """Return the best zoom, starting from `first`, and its detections."""
        best = self._refine(self._explore(first))
        if best > max(first, 1) and self._evidence(best) < _UPSAMPLE_EVIDENCE:
            best = first
        return best, self._detections[best]

    def _evidence(self, zoom: float) -> float:
        """Return the evidence at a zoom, running the network if need be. A zoom that is out of bounds has none."""
        if zoom not in self._detections and self._pixels * zoom**2 >= _MIN_PIXELS and zoom <= self._max_zoom:
            self._detections[zoom] = self._detect(zoom)
        return float(_weights(self._detections[zoom]).sum()) if zoom in self._detections else 0.0

    def _explore(self, first: float) -> float:
        """Return `first`, unless it shows little and a much smaller or larger zoom shows clearly more."""
        evidence = self._evidence(first)
        if evidence >= _SKIP_EXPLORE_EVIDENCE or self._detections[first].scores.max(initial=0) >= _SKIP_EXPLORE_CONF:
            return first
        candidates = [zoom_for(_EXPLORE_SHRINK, first)]
        if first != 1:
            candidates += [min(2 * first, 1.0), 1.0]
        elif self._pixels <= (_UPSAMPLE_VIDEO_PIXELS if self._is_video else _UPSAMPLE_STILL_PIXELS):
            candidates.append(2.0)
        best = max(candidates, key=self._evidence)
        return best if self._evidence(best) > max(_SWITCH_RATIO * evidence, _SWITCH_EVIDENCE) else first

    def _refine(self, zoom: float) -> float:
        """Return a zoom at which the detections are nearer to the target length, or else `zoom`."""
        low, high = _VIDEO_LENGTH_RANGE if self._is_video else _STILL_LENGTH_RANGE
        for _ in range(_REFINE_STEPS):
            if (evidence := self._evidence(zoom)) < _REFINE_EVIDENCE:
                break
            length = _median_length(self._detections[zoom])
            if low <= zoom * length / self._target_length <= high:
                break
            ratio = _ZOOM_IN_RATIO if zoom * length < self._target_length else _ZOOM_OUT_RATIO
            candidate = min(_zoom_to_target(length, self._target_length), self._max_zoom)
            if self._evidence(candidate) <= evidence * ratio:
                break
            zoom = candidate
        return zoom


def _zoom_to_target(length: float, target_length: float) -> float:
    """Return the zoom for objects that are `length` source pixels long."""
    return zoom_for(length, target_length * (_UPSAMPLE_TARGET_FRACTION if length < target_length else 1))


def _weights(detections: Boxes) -> Array:
    """Return each detection's evidence: 0 at a score of 0.5, 0.25 at 0.75, and 1 at 1.

    It is squared, so that a few good detections outweigh many doubtful ones.
    """
    return ((detections.scores - EVIDENCE_CONF).clip(0) / (1 - EVIDENCE_CONF)) ** 2


def _median_length(detections: Boxes) -> float:
    """Return the median length of the detections in source pixels, weighted by their evidence."""
    confident = detections[detections.scores > EVIDENCE_CONF]
    lengths = to_rectangles(confident.corners)[:, 2]
    order = lengths.argsort()
    cumulative = _weights(confident)[order].cumsum()
    return float(lengths[order[np.searchsorted(cumulative, cumulative[-1] / 2)]])
