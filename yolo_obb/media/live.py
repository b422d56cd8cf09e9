"""Cameras and network streams. A reader that falls behind gets the newest frame, and never a queue of old ones."""

import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from typing import Any
from urllib.parse import urlsplit

import cv2

from yolo_obb.media.frames import Timing
from yolo_obb.media.video import Decoded, decode
from yolo_obb.utils.errors import InputError

_ADDRESS = re.compile(r"(rtsps?|rtmps?|https?|tcp|udp|srt)://", re.IGNORECASE)
_PROTOCOLS = "rtsp,rtsps,rtp,rtmp,rtmps,http,https,tcp,tls,udp,srt,crypto"  # a playlist may not name local files
_TIMEOUT_SECONDS = 10.0
_CAMERA_TICK = Fraction(1, 1000)


def is_live(source: Any) -> bool:
    return type(source) is int or (isinstance(source, str) and bool(source.isdecimal() or _ADDRESS.match(source)))


def public_name(source: int | str) -> str:
    """For tables and messages: without the password or token that an address may hold."""
    if str(source).isdecimal():
        return f"camera{source}"
    try:
        parts = urlsplit(re.sub(r"://.*@", "://", str(source)))
    except ValueError as error:
        raise InputError(f"source: is not a valid address ({error})") from None
    return f"{parts.scheme}://{parts.netloc}{parts.path}"


def read_live(source: int | str) -> Iterator[Decoded]:
    if str(source).isdecimal():
        yield from _newest(_camera(int(source)))
        return
    import av

    name, options = public_name(source), {"protocol_whitelist": _PROTOCOLS, "rtsp_flags": "prefer_tcp"}
    try:
        # Looking ahead to guess the frame rate would start the run seconds behind.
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

    # A file behind an address has a length, and waits to be read.
    yield from frames() if container.duration else _newest(frames())


def _camera(number: int) -> Generator[Decoded, None, None]:
    camera = cv2.VideoCapture(number)
    try:
        if not camera.isOpened():
            raise InputError(f"source={number}: there is no such camera, or it is in use")
        usual = max(round(1 / _CAMERA_TICK / max(camera.get(cv2.CAP_PROP_FPS), 1)), 1)
        index, start, origin = 0, -1, time.monotonic()
        while (read := camera.read())[0]:
            origin = origin if index else time.monotonic()
            start = max(round((time.monotonic() - origin) / _CAMERA_TICK), start + 1)
            pixels: Callable = lambda image=read[1]: image  # noqa: E731
            yield Decoded(index, Timing(start, usual, _CAMERA_TICK), pixels)
            index += 1
        raise InputError(f"camera{number}: the camera was lost")
    finally:
        camera.release()


def _newest(frames: Generator[Decoded, None, None]) -> Iterator[Decoded]:
    changed, stopping = threading.Condition(), threading.Event()
    waiting: list[Decoded] = []
    ending: list[BaseException | None] = []

    def read() -> None:
        problem = None
        try:
            with closing(frames):
                for frame in frames:
                    if stopping.is_set():
                        break
                    with changed:
                        # The first frame is never dropped: it is the reference for times and places.
                        waiting[:] = [*(one for one in waiting if not one.number), frame]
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
