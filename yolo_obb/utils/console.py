"""Messages, tables and progress bars. All go to stderr, and none reads users' text as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

_console = Console(stderr=True, markup=False, emoji=False, highlight=False)
_warnings = Console(stderr=True, markup=False, emoji=False, highlight=False, style="yellow")


def set_verbose(is_verbose: bool) -> None:
    _console.quiet = not is_verbose


def say(message: str) -> None:
    """Print a message, unless `verbose` is off."""
    _console.print(message, soft_wrap=True)


def warn(message: str) -> None:
    """Print a warning, even if `verbose` is off."""
    _warnings.print(f"warning: {message}", soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print rows under a header. The first `left` columns are text, the rest numbers."""
    from rich.table import Column, Table

    columns = [Column(Text(title), justify="left" if i < left else "right") for i, title in enumerate(header)]
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(f"{cell:.4f}" if isinstance(cell, float) else str(cell)) for cell in row))
    # A log file has no width to fit.
    (_console if _console.is_terminal else Console(stderr=True, width=200, quiet=_console.quiet)).print(grid)


@contextmanager
def progress(title: str, total: float | Callable[[], float | None] | None) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal. Yields `update(done, note="")`."""
    if not _console.is_terminal:
        yield lambda done, note="": None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    note_column = TextColumn("{task.fields[note]}", markup=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, note_column, console=_console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total() if callable(total) else total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)
