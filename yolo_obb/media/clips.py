"""Frames as clips to track in: each video alone, or several files as one flight."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from yolo_obb.media.frames import Frame, Timing
from yolo_obb.media.sources import Item, Sources
from yolo_obb.media.video import Decoded
from yolo_obb.utils.errors import InputError


class Clips(Sources):
    """With `fps`, the source's stills are the frames of one clip. Otherwise only its videos are taken."""

    def __init__(self, source: Any, vid_stride: int = 1, join: bool = False, fps: float | None = None) -> None:
        super().__init__(source, vid_stride)
        self._tick = 1 / Fraction(fps).limit_denominator(1001) if fps else None
        self.items = [item for item in self.items if item.is_still == bool(fps)]
        if not self.items:
            raise InputError(
                f"fps={fps:g} is for stills; a video has its own times"
                if fps
                else "source= holds no video. To track through stills, give their rate as fps=."
            )
        self.is_joined = bool(fps) or (join and len(self.items) > 1)
        if self.is_joined and not isinstance(source, list | tuple):
            self.items.sort(key=lambda item: [part.zfill(20) for part in re.split(r"(\d+)", item.label)])
        self.first_frames: dict[str, int] = {}  # of each file in a joined flight, as it is reached
        self.is_one_clip = self.is_joined or len(self.items) == 1

    def _frames(self) -> Iterator[Frame]:
        if self._tick:
            return self._stills(self._tick)
        return self.thinned(self._joined(), self.items[0].name) if self.is_joined else super()._frames()

    def _stills(self, tick: Fraction) -> Iterator[Frame]:
        for index in range(0, len(self.items), self.stride):
            for frame in self.read(self.items[index]):
                self.first_frames[frame.source] = index
                yield Frame(frame.image, frame.source, "clip", index, Timing(index, self.stride, tick))

    def _joined(self) -> Iterator[tuple[str, Decoded]]:
        """One count of frames and one clock run on from file to file."""
        frames, seconds, tick = 0, Fraction(0), None
        for number, item in enumerate(self.items, 1):
            first, begins, problems = frames, seconds, len(self.unreadable)
            self.first_frames[item.label] = first
            for index, timing, pixels in self.decoded(item):
                tick = tick or timing.tick
                frames, seconds = first + index + 1, begins + (timing.start + timing.duration) * timing.tick
                start, duration = begins + timing.start * timing.tick, timing.duration * timing.tick
                placed = replace(timing, start=round(start / tick), duration=round(duration / tick), tick=tick)
                yield item.label, Decoded(first + index, placed, pixels)
            if len(self.unreadable) > problems:
                rest: list[Item] = self.items[number:]
                self.unreadable += [
                    f"{one.label}: is left out, since the clock is lost in {item.label}" for one in rest
                ]
                return
