"""Cameras and network streams. A reader that falls behind gets the newest frame, and never a queue of old ones."""

import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np

from yolo_obb.media.frames import Timing
from yolo_obb.media.video import Decoded, decode
from yolo_obb.utils.errors import InputError

_ADDRESS = re.compile(r"(rtsps?|rtmps?|https?|tcp|udp|srt)://", re.IGNORECASE)
_PROTOCOLS = "rtsp,rtsps,rtp,rtmp,rtmps,http,https,tcp,tls,udp,srt,crypto"  # a playlist may not name local files
_TIMEOUT_SECONDS = 10.0
_CAMERA_TICK = Fraction(1, 1000)  # seconds


def is_live(source: Any) -> bool:
    """Return whether `source` is a camera's number or a stream's address."""
    return type(source) is int or (isinstance(source, str) and bool(source.isdecimal() or _ADDRESS.match(source)))


def public_name(source: int | str) -> str:
    """Return a name for tables and messages, without the password or token that an address may hold."""
    if str(source).isdecimal():
        return f"camera{source}"
    try:
        parts = urlsplit(re.sub(r"://.*@", "://", str(source)))
    except ValueError as error:
        raise InputError(f"source: is not a valid address ({error})") from None
    return f"{parts.scheme}://{parts.netloc}{parts.path}"


def read_live(source: int | str) -> Iterator[Decoded]:
    """Yield the frames of a camera or a stream. If it is lost, raise `InputError`."""
    if str(source).isdecimal():
        yield from _keep_newest(_read_camera(int(source)))
        return
    import av

    name, options = public_name(source), {"protocol_whitelist": _PROTOCOLS, "rtsp_flags": "prefer_tcp"}
    try:
        # Probe for only half a second. FFmpeg's default would start the run several seconds behind.
        container = av.open(str(source), options=options | {"analyzeduration": "500000"}, timeout=_TIMEOUT_SECONDS)
    except av.FFmpegError as error:
        raise InputError(f"{name}: cannot be opened: {error.strerror}") from None

    def frames() -> Generator[Decoded, None, None]:
        try:
            with container:
                yield from decode(container, name)
        except av.FFmpegError as error:
            cause = f"nothing came for {_TIMEOUT_SECONDS:g} s" if isinstance(error, av.ExitError) else error.strerror
            raise InputError(f"{name}: the stream was lost: {cause}") from None

    # A file behind an address has a duration, and none of its frames need be dropped.
    yield from frames() if container.duration else _keep_newest(frames())


def _read_camera(number: int) -> Generator[Decoded, None, None]:
    camera = cv2.VideoCapture(number)
    try:
        if not camera.isOpened():
            raise InputError(f"source={number}: there is no such camera, or it is in use")
        duration = max(round(1 / _CAMERA_TICK / max(camera.get(cv2.CAP_PROP_FPS), 1)), 1)
        index, start, origin = 0, -1, time.monotonic()
        while (read := camera.read())[0]:
            origin = origin if index else time.monotonic()
            start = max(round((time.monotonic() - origin) / _CAMERA_TICK), start + 1)
            yield Decoded(index, Timing(start, duration, _CAMERA_TICK), partial(np.asarray, read[1]))
            index += 1
        raise InputError(f"camera{number}: the camera was lost")
    finally:
        camera.release()


def _keep_newest(frames: Generator[Decoded, None, None]) -> Iterator[Decoded]:
    """Read `frames` in a thread, and drop those that the consumer is too slow to take."""
    changed, stopping = threading.Condition(), threading.Event()
    waiting: list[Decoded] = []
    ending: list[BaseException | None] = []  # gets one entry when the thread stops: its error, or None

    def read() -> None:
        problem = None
        try:
            with closing(frames):
                for frame in frames:
                    if stopping.is_set():
                        break
                    with changed:
                        # The first frame is never dropped: it is the reference for times and places.
                        waiting[:] = [*(queued for queued in waiting if not queued.number), frame]
                        changed.notify()
        except BaseException as error:
            problem = error
        with changed:
            ending.append(problem)
            changed.notify()

    thread = threading.Thread(target=read, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or ending)
                if not waiting:
                    break
                frame = waiting.pop(0)
            yield frame
        if ending[0]:
            raise ending[0]
    finally:
        stopping.set()
        thread.join(1)  # it may be waiting on a silent stream
