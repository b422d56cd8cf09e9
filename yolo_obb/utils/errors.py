"""The errors that users see as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

DONE, SOME_UNREADABLE, MISTAKE, INTERRUPTED = 0, 1, 2, 130  # exit statuses


class InputError(Exception):
    """A mistake in the call or its input. The message names the file, line or key."""


class ExportError(InputError):
    """A network that cannot be written as an ONNX graph that gives PyTorch's results."""


def nearest(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest choice, or lists them all when none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(str(word).casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Choose from: {', '.join(by_folded.values())}."


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to quote in our own message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def explained(error: Exception) -> str | None:
    """Return the message for an error that the user can fix, or None for a bug."""
    if isinstance(error, OSError) and error.filename:  # such as a full disk, or a folder that may not be written
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's, without importing it
        return "out of memory. Try a smaller batch, imgsz or tile, or cache=False."
    return str(error) if isinstance(error, InputError | OSError) else None
