"""Text, JSON and YAML files, within the limits, with errors that name the file and line."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

import yaml

from yolo_obb.utils import limits
from yolo_obb.utils.errors import InputError, first_line


def read_bytes(path: str | Path, limit: int) -> bytes:
    """Read a whole file, refusing one of more than `limit` bytes."""
    try:
        descriptor, parts, size = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), [], 0
        try:  # the stated size is not enough: a pipe or a device has none, and may have no end
            while size <= limit and (part := os.read(descriptor, 2**16)):
                parts.append(part)
                size += len(part)
                if len(parts) == 2 and (stated := os.fstat(descriptor).st_size) > limit:
                    size = stated
        finally:
            os.close(descriptor)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if size > limit:
        raise InputError(f"{path}: is over the limit of {limit >> 20} MB for such a file")
    return b"".join(parts)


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
    """Refuse a document that expands too far. With nested aliases, a few lines can stand for billions of values."""
    waiting, size = [root] if root else [], 0
    while waiting:
        node = waiting.pop()
        size += 1 + len(node.value)
        if size > limits.YAML_EXPANDED:
            limit = f"{limits.YAML_EXPANDED:,} characters and values"
            raise InputError(f"{path}: its aliases expand past the limit of {limit}")
        if not isinstance(node, yaml.ScalarNode):
            waiting += itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value


def _refuse_repeats(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if str(key.value) in seen:
            raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        seen.add(str(key.value))
