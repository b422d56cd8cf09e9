"""Finding files, and naming their outputs. Paths stay strings here: a dataset has too many for `pathlib`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from yolo_obb.utils.errors import InputError


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def files_under(folder: str, suffixes: Collection[str], recursive: bool = True) -> list[str]:
    """List the files with these suffixes, in any letter case, sorted. Hidden files and folders are skipped."""
    endings, paths = tuple(suffixes), []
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
                        paths.append(entry.path)
        except OSError as error:
            raise InputError(f"{current}: {error.strerror}") from error
    return sorted(paths)


def output_names(paths: Sequence[str], videos: Collection[str] = (), root: str | None = None) -> list[str]:
    """A distinct relative name, without suffix, for each path. Names mirror the folders below `root`.

    Files whose outputs would collide (`a.jpg` and `a.png`, or `a.mp4` and `a_1.jpg`) keep their suffix in the name.
    """
    if not paths:
        return []
    # A dataset has many files and few folders, so each folder is resolved only once.
    parts = [path.replace("/", os.sep).rpartition(os.sep) for path in paths]
    folders = {folder + slash: os.path.abspath(folder + slash) for folder, slash in {part[:2] for part in parts}}
    root = os.path.abspath(root) if root else os.path.commonpath(set(folders.values()))
    below = {given: os.path.join(folder, "")[len(root) :].lstrip(os.sep) for given, folder in folders.items()}
    relative = [below[folder + slash] + name for folder, slash, name in parts]
    stems = [os.path.splitext(name)[0] for name in relative]
    uses = Counter(bare.casefold() for bare in stems)
    numbered = {match[1] for bare in uses if (match := re.fullmatch(r"(.*)_\d+", bare))} if videos else set()
    names, taken = [], set()
    for path, bare, with_suffix in zip(paths, stems, relative, strict=True):
        name = with_suffix if uses[bare.casefold()] > 1 or (path in videos and bare.casefold() in numbered) else bare
        while name.casefold() in taken:
            name += "+"
        taken.add(name.casefold())
        names.append(name)
    return names


def as_spelled(path: str) -> str:
    """Return the existing path that differs from `path` only in letter case, or `path` if there is none."""
    parent, name = os.path.split(path)
    if not name or not parent or os.path.exists(path):
        return path
    parent = as_spelled(parent)
    try:
        spellings = [entry for entry in os.listdir(parent) if entry.casefold() == name.casefold()]
    except OSError:
        return path
    return os.path.join(parent, name if name in spellings else min(spellings)) if spellings else path
