"""Matplotlib figures written to files, without pyplot's global state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo_obb.files import replacing


@contextmanager
def chart(path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4.5)) -> Iterator[list[Any]]:
    """Yields the axes, each `size` inches, and saves the figure after. A `$` in a name stays a `$`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        yield list(figure.subplots(rows, columns, squeeze=False).flat)
        with replacing(path) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(file, format="png", dpi=110)
