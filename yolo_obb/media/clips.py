"""Frames as clips to track in: each video alone, or several files as one flight."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from yolo_obb.media.frames import Frame, Timing
from yolo_obb.media.sources import Sources
from yolo_obb.media.video import Decoded
from yolo_obb.utils.errors import InputError


class Clips(Sources):
    """The sources of `track`. With `fps`, the stills are the frames of one clip. Otherwise only the videos are used."""

    def __init__(self, source: Any, vid_stride: int = 1, join: bool = False, fps: float | None = None) -> None:
        super().__init__(source, vid_stride)
        self._tick = 1 / Fraction(fps).limit_denominator(1001) if fps else None
        self.items = [item for item in self.items if item.is_still == bool(fps)]
        if not self.items:
            no_video = "source= holds no video. To track through stills, give their rate as fps=."
            raise InputError(f"fps={fps:g} is for stills; a video has its own times" if fps else no_video)
        self.is_joined = bool(fps) or (join and len(self.items) > 1)
        if self.is_joined and not isinstance(source, list | tuple):
            self.items.sort(key=lambda item: [part.zfill(20) for part in re.split(r"(\d+)", item.label)])  # 9 before 10
        self.first_frames: dict[str, int] = {}  # where each file begins in a joined flight; filled while reading
        self.is_one_clip = self.is_joined or len(self.items) == 1

    def _frames(self) -> Iterator[Frame]:
        if self._tick:
            return self._join_stills(self._tick)
        return self.apply_stride(self._join_videos(), self.items[0].name) if self.is_joined else super()._frames()

    def _join_stills(self, tick: Fraction) -> Iterator[Frame]:
        for index in range(0, len(self.items), self.stride):
            for frame in self.read(self.items[index]):
                self.first_frames[frame.source] = index
                yield Frame(frame.image, frame.source, "clip", index, Timing(index, self.stride, tick))

    def _join_videos(self) -> Iterator[tuple[str, Decoded]]:
        """Yield the frames of all the videos. Frame numbers and times continue from one file to the next."""
        frames, seconds, tick = 0, Fraction(0), None
        for number, item in enumerate(self.items, 1):
            first, offset_seconds, problems = frames, seconds, len(self.unreadable)
            self.first_frames[item.label] = first
            for index, timing, pixels in self.decode(item):
                tick = tick or timing.tick
                frames, seconds = first + index + 1, offset_seconds + (timing.start + timing.duration) * timing.tick
                start, duration = offset_seconds + timing.start * timing.tick, timing.duration * timing.tick
                joined_timing = replace(timing, start=round(start / tick), duration=round(duration / tick), tick=tick)
                yield item.label, Decoded(first + index, joined_timing, pixels)
            if len(self.unreadable) > problems:
                for later in self.items[number:]:
                    self.unreadable.append(f"{later.label}: is left out, since the clock is lost in {item.label}")
                return
