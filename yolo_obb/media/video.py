"""Video in and out, with the source's own timestamps. PyAV is imported only when a video is met."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from yolo_obb.geometry.boxes import Array
from yolo_obb.media.frames import Timing
from yolo_obb.utils.errors import InputError

VIDEO_SUFFIXES = frozenset({
    ".asf", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm",
    ".wmv",
})  # fmt: skip
_DEFAULT_FPS = 25  # frames a second, for a stream that gives none
_BT601, _BT709, _LIMITED_RANGE = 6, 1, 1  # FFmpeg's numbers


class Decoded(NamedTuple):
    """A decoded video frame. Its pixels are converted only on request, so skipping a frame costs little."""

    number: int
    timing: Timing
    pixels: Callable[[], Array]  # converts the frame to upright BGR


def read_video(path: str) -> Iterator[Decoded]:
    """Yield the frames of a video file. A damaged file yields those that it can, and then raises `InputError`."""
    import av

    frame = None
    try:
        # The prefix keeps a name with a colon from being read as a protocol.
        with av.open(f"file:{path}") as container:
            for frame in decode(container, path):
                yield frame
    except av.FFmpegError as error:
        is_mp4 = Path(path).suffix.lower() in (".mp4", ".mov", ".m4v") and isinstance(error, av.InvalidDataError)
        cause = "its index is missing, as when a recording is cut off" if is_mp4 and not frame else error.strerror
        raise InputError(f"{path}: is not a readable video: {cause}") from error


def decode(container: Any, name: str) -> Iterator[Decoded]:
    """Yield the frames of an open PyAV container. Times start at 0 and always increase."""
    from av.video.reformatter import VideoReformatter

    if not container.streams.video:
        raise InputError(f"{name}: holds no video")
    stream, converter = container.streams.video[0], VideoReformatter()  # one for all frames: it is slow to set up
    stream.codec_context.thread_type = "AUTO"
    rate = stream.guessed_rate or stream.average_rate or Fraction(_DEFAULT_FPS)
    tick = Fraction(stream.time_base or 1 / rate)
    duration = max(round(1 / rate / tick), 1)
    index, origin, start, damage = -1, None, -duration, list[str]()
    for index, frame in enumerate(_decode_packets(container, stream, damage)):
        origin = (frame.pts or 0) if origin is None else origin
        has_usable_time = frame.pts is not None and frame.pts - origin > start
        start = frame.pts - origin if has_usable_time else start + duration
        if frame.is_corrupt:  # the decoder has painted over what is missing
            damage.append("a frame is incomplete")
        else:
            yield Decoded(index, Timing(start, duration, tick), partial(_to_bgr, frame, converter))
    if damage or index < 0:
        raise InputError(f"{name}: is damaged or cut off; {index + 1} frames were found")


def _to_bgr(frame: Any, converter: Any) -> Array:
    """Convert a PyAV frame to BGR, rotated as a player would show it."""
    pixels = converter.reformat(frame, format="bgr24").to_ndarray()
    quarters = round(frame.rotation / 90) % 4
    turns = None, cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE
    return cv2.rotate(pixels, turns[quarters]) if quarters else np.ascontiguousarray(pixels)


def _decode_packets(container: Any, stream: Any, damage: list[str]) -> Iterator[Any]:
    import av

    for packet in container.demux(stream):
        if packet.is_corrupt:
            damage.append("a packet is incomplete")
            continue
        try:
            yield from packet.decode()
        except av.InvalidDataError as error:
            damage.append(str(error))


def frame_count(path: str) -> int:
    """Return the number of frames that the file claims, or 0. It is only good enough for a progress bar."""
    import av

    try:
        with av.open(f"file:{path}") as container:
            return container.streams.video[0].frames
    except (av.FFmpegError, IndexError):
        return 0


class VideoWriter:
    """Writes H.264 in MP4, which browsers can play. Each frame keeps its time."""

    def __init__(self, path: Path, height: int, width: int, timing: Timing) -> None:
        import av

        path.parent.mkdir(parents=True, exist_ok=True)
        # Fragments play even after a kill. Closing turns the file into an ordinary one.
        muxing = {"movflags": "+hybrid_fragmented", "frag_duration": "2000000", "flush_packets": "1"}
        self._container = av.open(f"file:{path}", "w", format="mp4", options=muxing)
        # No B-frames: they make a file's length wrong when its frames are unevenly spaced.
        options = {"preset": "ultrafast", "crf": "21", "bf": "0"}
        self._stream: Any = self._container.add_stream("libx264", 1 / (timing.duration * timing.tick), options)
        codec = self._stream.codec_context
        codec.pix_fmt, codec.height, codec.width = "yuv420p", height + height % 2, width + width % 2
        self._stream.time_base = codec.time_base = timing.tick
        # OpenCV converts with BT.601; untagged, a player would take an HD file for BT.709.
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
        codec.color_primaries = codec.color_trc = _BT709
        self._size, self._duration = (height, width), timing.duration

    def write(self, image: Array, timing: Timing) -> None:
        import av

        height, width = self._size
        if image.shape[:2] != self._size:  # a stream may change size midway
            image = cv2.resize(image, (width, height))
        if height % 2 or width % 2:
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        frame = av.VideoFrame.from_ndarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), format="yuv420p")
        frame.pts, frame.time_base = timing.start, timing.tick
        self._encode(frame)

    def close(self) -> None:
        try:
            self._encode(None)
        finally:
            self._container.close()

    def _encode(self, frame: Any) -> None:
        with _interrupts_held():
            for packet in self._stream.encode(frame):
                packet.duration = self._duration  # only the last one counts: it sets where the video ends
                self._container.mux(packet)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Delay Ctrl-C until the block ends. A packet that is encoded but not stored would spoil the frames after it."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])
