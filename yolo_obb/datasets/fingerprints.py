"""Hashes image files, to recognise an image under another name or in another split."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from yolo_obb.datasets.split import Split

SOURCES_FILE = ".sources"
_FILES_PER_TASK = 256


def fingerprints(paths: Sequence[str]) -> list[str]:
    """Return a short hash of each file's content."""
    chunks = [paths[start : start + _FILES_PER_TASK] for start in range(0, len(paths), _FILES_PER_TASK)]
    with ThreadPoolExecutor() as pool:
        return [digest for chunk in pool.map(lambda chunk: list(map(_fingerprint, chunk)), chunks) for digest in chunk]


def sources_of(paths: Sequence[str]) -> set[str]:
    """Return the fingerprints of the images that these images were cut or converted from.

    `prepare` lists them in a `SOURCES_FILE` in each folder of images that it writes.
    """
    lists = [Path(folder, SOURCES_FILE) for folder in set(map(os.path.dirname, paths))]
    return {digest for path in lists if path.is_file() for digest in path.read_text().split()}


def with_sources(paths: Sequence[str]) -> set[str]:
    """Return the fingerprints of these images and of their sources."""
    return {*fingerprints(paths), *sources_of(paths)}


def shared_images(splits: Mapping[str, Split]) -> list[dict[str, str]]:
    """Find the images that are in several splits. Return `{split: path}` for each.

    Only files that have the same size as a file of another split are hashed.
    """
    by_size: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for name, split in splits.items():
        for path in split.images:
            by_size[os.path.getsize(path)].append((name, path))
    candidates = [entry for group in by_size.values() if group[0][0] != group[-1][0] for entry in group]
    copies: dict[str, dict[str, str]] = defaultdict(dict)
    for (name, path), digest in zip(candidates, fingerprints([path for _, path in candidates]), strict=True):
        copies[digest].setdefault(name, path)
    return [files for files in copies.values() if len(files) > 1]


def _fingerprint(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()[:12]
