"""Finds an installed font for a name in any script."""

from contextlib import suppress
from functools import cache


@cache
def font_for(letters: frozenset[str]) -> str:
    """The file of the font that has the most of them. Of equals, the plainest, beginning with Matplotlib's own."""
    from matplotlib import font_manager, ft2font

    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal" and "Last" not in font.name]
    ranked = sorted(upright, key=lambda font: (font.name != "DejaVu Sans", font.weight != 400, "Sans" not in font.name))
    best, most = ranked[0].fname, 0
    for font in ranked:
        with suppress(OSError, RuntimeError):  # removed since Matplotlib listed it
            face = ft2font.FT2Font(font.fname)
            if (count := sum(bool(face.get_char_index(ord(letter))) for letter in letters)) > most:
                best, most = font.fname, count
        if most == len(letters):
            break
    return best


def foreign_letters(text: str) -> frozenset[str]:
    return frozenset(letter for letter in text if not letter.isascii())
