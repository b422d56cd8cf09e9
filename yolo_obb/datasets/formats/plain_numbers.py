"""Parses many files of plain decimal rows at once. Saved predictions run to millions of numbers, and NumPy's parser
would take a third of the time that scoring them does."""

import numpy as np

from yolo_obb.geometry.compiling import compiled
from yolo_obb.structures import Array


def plain_rows(contents: list[bytes], columns: int) -> tuple[Array, Array] | None:
    """All the rows, and the number in each file. None if any file holds anything else, or needs more care."""
    text = np.frombuffer(b"\n\0".join([*contents, b""]), np.uint8)
    values, counts = np.empty(len(text) // 2 + 1), np.zeros(len(contents), np.int64)
    total = _parse(text, columns, values, counts, 10.0 ** np.arange(23))
    return None if total < 0 else (values[:total].reshape(-1, columns), counts)


@compiled
def _parse(text: Array, columns: int, values: Array, counts: Array, powers: Array) -> int:
    """A whole number under 2**53, over a power of ten up to 10**22, is rounded just as `float` rounds it."""
    total = row_start = file = at = 0
    while at < len(text):
        if text[at] == 10:  # the end of a line
            if total - row_start not in (0, columns):
                return -1
            counts[file] += total > row_start
            row_start = total
        elif text[at] == 0:  # of a file
            file += 1
            if (file == len(counts)) != (at == len(text) - 1):
                return -1
        elif text[at] != 32 and (text[at] != 13 or text[at + 1] != 10):
            sign = -1 if text[at] == 45 else 1
            at += sign < 0
            start, point, whole = at, -1, 0
            while (48 <= text[at] <= 57 or (text[at] == 46 and point < 0)) and whole < 2**53:
                point, whole = (at, whole) if text[at] == 46 else (point, 10 * whole + text[at] - 48)
                at += 1
            decimals, has_digits = (at - point - 1, at - start > 1) if point >= 0 else (0, at > start)
            if (
                text[at] == 101 and text[at + 1] == 45 and text[at + 2] == 48 and 48 <= text[at + 3] <= 57
            ):  # as in 5e-05
                decimals, at = decimals + text[at + 3] - 48, at + 4
            if not has_digits or text[at] not in (10, 13, 32) or whole >= 2**53 or decimals > 22:
                return -1
            values[total] = sign * whole / powers[decimals]
            total += 1
            continue
        at += 1
    return total
