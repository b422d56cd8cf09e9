"""Atomic writes, result folders, and names that are safe in a path or a table."""

import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import yaml

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes `path`'s place only once it is whole, so a kill or a full disk keeps the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    """Write a file atomically."""
    with replacing(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    write(path, json.dumps(content, indent=indent, ensure_ascii=False) + "\n")


def write_yaml(path: Path, content: object) -> None:
    write(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


@dataclass
class ResultFolder:
    """A run's output folder. It is made at its first use, so a call that fails early leaves nothing behind."""

    wanted: Path
    exist_ok: bool = False

    @cached_property
    def path(self) -> Path:
        """`wanted`, or the first of `wanted2`, `wanted3`... that is free. Runs that start together get one each."""
        if self.exist_ok:
            self.wanted.mkdir(parents=True, exist_ok=True)
            return self.wanted
        return self._claim(Path.mkdir)

    def made_with(self, fill: Callable[[Path], None]) -> Path:
        """Make the folder as `path` does, but give it its name only once `fill` has written into it."""
        draft = self.wanted.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        try:
            fill(draft)
            return self._claim(draft.rename)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _claim(self, make: Callable[[Path], object]) -> Path:
        """Call `make` on the first free name, and return that name."""
        self.wanted.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = Path(f"{self.wanted}{number if number > 1 else ''}")
            try:
                if not os.path.lexists(folder):
                    make(folder)
                    break
            except OSError:
                if not os.path.lexists(folder):  # or else another run has just taken it
                    raise
        return folder


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("YOLO_OBB_CACHE") or user_cache_path("yolo-obb", appauthor=False))


def file_name(text: str) -> str:
    """Make `text` safe as one part of a path, on any system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", text)


def table_text(text: str) -> str:
    """Make `text` safe as a CSV cell, so that a spreadsheet will not run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
