"""Matplotlib figures written to files, without pyplot's global state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo_obb.files import replacing
from yolo_obb.media.fonts import font_for, foreign_letters


@contextmanager
def chart(path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4.5)) -> Iterator[list[Any]]:
    """Yields the axes, each `size` inches, and saves the figure after. A `$` in a name stays a `$`."""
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
