"""Matplotlib figures written to files, and the fonts that draw names in any script."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from yolo_obb.utils.files import replacing


@contextmanager
def chart(path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4.5)) -> Iterator[list[Any]]:
    """Yield a grid of axes, each `size` inches, and then save the figure. A `$` in a name is not read as maths."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        yield list(figure.subplots(rows, columns, squeeze=False).flat)
        # Asking for the ticks' labels is what fills them in.
        ticks = [label for axes in figure.axes for label in (*axes.get_xticklabels(), *axes.get_yticklabels())]
        for text in (*ticks, *figure.findobj(Text)):
            if letters := foreign_letters(text.get_text()):
                text.get_fontproperties().set_file(font_for(letters))
        with replacing(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(file, format="png", dpi=110)


@cache
def font_for(letters: frozenset[str]) -> str:
    """Return the file of the font that has the most of these letters. A tie goes to the plainest font."""
    from matplotlib import font_manager, ft2font

    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal" and "Last" not in font.name]
    ranked = sorted(upright, key=lambda font: (font.name != "DejaVu Sans", font.weight != 400, "Sans" not in font.name))
    best, best_count = ranked[0].fname, 0
    for font in ranked:
        with suppress(OSError, RuntimeError):  # removed since Matplotlib listed it
            face = ft2font.FT2Font(font.fname)
            if (count := sum(bool(face.get_char_index(ord(letter))) for letter in letters)) > best_count:
                best, best_count = font.fname, count
        if best_count == len(letters):
            break
    return best


def foreign_letters(text: str) -> frozenset[str]:
    """Return the characters of `text` that are not ASCII."""
    return frozenset(letter for letter in text if not letter.isascii())
