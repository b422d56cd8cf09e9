"""Reading and writing files without losing anything."""

import io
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
from typing import IO, Any

import yaml

from yolo_obb import limits
from yolo_obb.errors import InputError, first_line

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
    with replacing(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_json(path: Path, content: object, indent: int | None = 2) -> None:
    write(path, json.dumps(content, indent=indent, ensure_ascii=False) + "\n")


def write_yaml(path: Path, content: object) -> None:
    write(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def read_bytes(path: str | Path, limit: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe or a device gives no size, and may have no end.
            content = b"" if size > limit else file.read() if size else io.BufferedReader(file).read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if max(size, len(content)) > limit:
        raise InputError(f"{path}: is over the limit of {limit >> 20} MB for such a file")
    return content


def read_text(path: str | Path, limit: int = limits.TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: str | Path) -> Any:
    try:
        return json.loads(read_text(path, limits.COLLECTION_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}: is nested too deeply, or has too long a number") from error


def read_yaml(path: Path, as_text: bool = False, unique: bool = False) -> dict[str, Any]:
    """A YAML file's top-level mapping. `as_text` leaves every value a string, so a class called `no` keeps its name.

    A key that is written twice keeps its last value, as in Ultralytics, unless `unique` refuses it.
    """
    try:
        loader = (yaml.BaseLoader if as_text else yaml.SafeLoader)(read_bytes(path, limits.YAML_BYTES))
        root = loader.get_single_node()
        _check_expansion(root, path)
        if unique and isinstance(root, yaml.MappingNode):
            _refuse_repeats(root)
        content = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not UTF-8 text ({first_line(error)}). Save it as UTF-8.") from error
    except (RecursionError, ValueError, TypeError, LookupError, AttributeError) as error:  # such as a 13th month
        raise InputError(f"{path}: not valid YAML: {first_line(error):.100}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected `key: value` lines at the top level")
    return content


def _check_expansion(root: yaml.Node | None, path: Path) -> None:
    """Aliases of aliases, or of themselves, let a few lines stand for billions of values."""
    waiting, size = [root] if root else [], 0
    while waiting:
        node = waiting.pop()
        size += 1 + len(node.value)
        if size > limits.YAML_EXPANDED:
            raise InputError(
                f"{path}: its aliases expand past the limit of {limits.YAML_EXPANDED:,} characters and values"
            )
        if not isinstance(node, yaml.ScalarNode):
            waiting += itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value


def _refuse_repeats(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if str(key.value) in seen:
            raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        seen.add(str(key.value))


@dataclass
class ResultFolder:
    """Made at its first use, so that a call that fails early leaves nothing behind."""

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
        """The same, but the folder takes its name only once `fill` has written into it."""
        draft = self.wanted.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
        try:
            fill(draft)
            return self._claim(draft.rename)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _claim(self, make: Callable[[Path], object]) -> Path:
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
    """`text` as one part of a path, on any system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", text)


def table_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
