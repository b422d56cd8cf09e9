"""The errors that users see as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A mistake in the call or its input. The message names the file, line or key."""


class ExportError(InputError):
    """A network that cannot be written as an ONNX graph that gives PyTorch's results."""


def nearest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or lists them all when none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(str(word).casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[close[0]]}'?"
    return f"Choose from: {', '.join(by_folded.values())}."


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
