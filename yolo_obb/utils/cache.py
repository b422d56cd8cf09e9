"""Keeps what is slow to make, such as compiled graphs. A cache that is damaged or unwritable costs only time."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from yolo_obb.utils import files

_MAX_BYTES = 2 * 2**30  # the least recently used entries go first


def digest(paths: Iterable[Path], libraries: Iterable[str] = ()) -> str:
    """Return a SHA-256 hash of the files' contents and the libraries' versions."""
    combined = hashlib.sha256(" ".join(map(version, libraries)).encode())
    for path in paths:
        with path.open("rb") as file:
            combined.update(hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()


@cache
def code_digest() -> str:
    """Return a hash of this package's source, so that no entry outlives the code that made it."""
    return digest(sorted(Path(__file__).parents[1].rglob("*.py")))


class Cache:
    """The entries that derive from one `key`. With no key, nothing is stored."""

    def __init__(self, key: str | None) -> None:
        self._key, self._folder = key, files.cache_folder() / "entries"

    def get(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return the entry called `name`. If it is missing or damaged, call `make` and store its result."""
        if self._key is None:
            return make()
        path = self._folder / hashlib.sha256(f"{self._key} {name}".encode()).hexdigest()[:32]
        with suppress(OSError), path.open("rb") as file:
            checksum, content = file.read(4), file.read()
            if content and checksum == _checksum(content):
                with suppress(OSError):
                    os.utime(path)
                return content
        content = make()
        with suppress(OSError):
            files.write(path, _checksum(content) + content)
            self._prune()
        return content

    def _prune(self) -> None:
        total = 0
        for entry in sorted(os.scandir(self._folder), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > _MAX_BYTES:
                os.unlink(entry)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
