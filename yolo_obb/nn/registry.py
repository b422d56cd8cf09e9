"""The blocks that a model YAML may name."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from torch import nn

from yolo_obb.utils.errors import InputError, first_line

Block = TypeVar("Block", bound=Callable[..., nn.Module])

BLOCKS: dict[str, Callable[..., nn.Module]] = {}


def register(block: Block, name: str | None = None) -> Block:
    """Make a module class, or a function that returns a module, available to model YAML files.

    A row's `args` fill its parameters in order, except for these, which the builder fills if the block has them:

    - `in_channels`, `in_stride`: those of its input, or a list of each when `from` is a list;
    - `architecture`: the whole model's description;
    - `repeats`: the row's count. A block without this parameter is stacked that many times instead.

    A parameter called `out_channels` is scaled by the model's width.
    """
    name = name or block.__name__
    if name in BLOCKS and is_built_in(name):
        raise InputError(f"a built-in block is already called '{name}'. Give yours another name.")
    BLOCKS[name] = block
    return block


def is_built_in(name: str) -> bool:
    """Return whether a registered block comes with this package, and not from a plugin."""
    return BLOCKS[name].__module__.startswith(("yolo_obb.nn.", "torch.nn.", "ultralytics."))


def load_plugins(paths: Iterable[Path]) -> None:
    """Run the user's files, which call `register`.

    The bytecode cache is not used, because it misses an edit made within the same second.
    """
    for path in paths:
        spec = importlib.util.spec_from_file_location(f"yolo_obb_plugin_{path.stem}", path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(f"plugins={path}: no such Python file")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f"{path}:{lines[-1]}" if lines else path
            raise InputError(f"{where}: {type(error).__name__}: {first_line(error)}") from error


def source_files(names: Iterable[str]) -> list[Path] | None:
    """Return the files that define these blocks, or None if one is unknown or has no file (as in a notebook)."""
    modules = {BLOCKS[name].__module__ if name in BLOCKS else "" for name in names}
    paths = {Path(getattr(sys.modules.get(module), "__file__", None) or "") for module in modules}
    return sorted(paths) if all(path.is_file() for path in paths) else None
