"""Finding files, and naming their outputs. Paths stay strings here: a dataset has too many for `pathlib`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from yolo_obb.errors import InputError


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def files_under(folder: str, suffixes: Collection[str], recursive: bool = True) -> list[str]:
    """The files with these suffixes, in any letter case, sorted. Dot-files and dot-folders are passed over."""
    endings, found = tuple(suffixes), []
    pending: list[tuple[str, tuple[str, ...]]] = [(folder, ())]
    while pending:
        current, ancestors = pending.pop()
        if (real := os.path.realpath(current)) in ancestors:  # a link back up the tree
            continue
        try:
            with os.scandir(current) as entries:
                for entry in entries:
                    if entry.name[0] == ".":
                        continue
                    if entry.is_dir():
                        if recursive:
                            pending.append((entry.path, (*ancestors, real)))
                    elif entry.name.lower().endswith(endings):
                        found.append(entry.path)
        except OSError as error:
            raise InputError(f"{current}: {error.strerror}") from error
    return sorted(found)


def output_names(paths: Sequence[str], videos: Collection[str] = (), root: str | None = None) -> list[str]:
    """A distinct relative name, without suffix, for each path. Names mirror the folders below `root`.

    Files whose outputs would collide (`a.jpg` and `a.png`, or `a.mp4` and `a_1.jpg`) keep their suffix in the name.
    """
    if not paths:
        return []
    absolute = [os.path.abspath(path) for path in paths]
    root = os.path.abspath(root) if root else os.path.commonpath({os.path.dirname(path) for path in absolute})
    relative = [path[len(root) :].lstrip(os.sep) for path in absolute]
    stems = [os.path.splitext(name)[0] for name in relative]
    uses = Counter(stem.casefold() for stem in stems)
    numbered = {match[1] for stem in uses if (match := re.fullmatch(r"(.*)_\d+", stem))} if videos else set()
    names, taken = [], set()
    for path, stem, whole in zip(paths, stems, relative, strict=True):
        name = whole if uses[stem.casefold()] > 1 or (path in videos and stem.casefold() in numbered) else stem
        while name.casefold() in taken:
            name += "+"
        taken.add(name.casefold())
        names.append(name)
    return names
