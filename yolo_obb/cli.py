"""The command line: `yolo-obb MODE key=value ...`."""

import gc
import importlib
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from yolo_obb import config
from yolo_obb.utils import console, distributed
from yolo_obb.utils.errors import DONE, INTERRUPTED, MISTAKE, SOME_UNREADABLE, InputError, explained, nearest

_HELP = {"-h", "--help", "help"}


def run_process() -> int:
    """Run the installed command. The garbage collector is held back, since imports make a million lasting objects."""
    gc.set_threshold(distributed.GC_THRESHOLD)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. A user's mistake is printed as one line."""
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except Exception as error:
        if not (message := explained(error)):
            raise
        print(f"error: {message}", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted. What was finished is kept.", file=sys.stderr)
        return INTERRUPTED
    return MISTAKE


def _run(arguments: list[str]) -> int:
    if not arguments or arguments[0] in _HELP:
        print(_overview())
        return DONE
    mode, *pairs = arguments
    if mode in ("--version", "version"):
        print(version("yolo-obb"))
        return DONE
    if mode not in config.MODES:
        raise InputError(f"unknown mode '{mode}'. {nearest(mode, config.MODES)}")
    if _HELP.intersection(pairs):
        print(_mode_help(mode))
        return DONE
    keys = _parse_pairs(pairs, config.MODES[mode])
    prints_json = config.Terminal.parse({"json": keys.pop("json", False)}).prints_json
    settings = config.MODES[mode].parse(keys)
    console.set_verbose(settings.verbose and not distributed.rank())
    with redirect_stdout(sys.stderr):  # whatever a plugin or library prints is not the summary
        summary = importlib.import_module(f"yolo_obb.modes.{mode}").command(settings)
    if prints_json and not distributed.rank():
        print(json.dumps(summary))
    # torchrun stops every rank when one fails, and rank 0 may still be writing.
    return SOME_UNREADABLE if summary.get("unreadable") and not distributed.rank() else DONE


def _parse_pairs(pairs: list[str], mode: type[config.Schema]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    known = [*mode.model_fields, "json"]
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if name not in known:
            problem = f"unknown key '{name}'" if equals else f"'{pair}' is not key=value"
            raise InputError(f"{problem}. {nearest(name.lstrip('-'), known)}")
        if not value:
            raise InputError(f"{name} has no value. Write {name}=VALUE, with no spaces round the sign.")
        if name in keys:
            raise InputError(f"{name}= is given twice")
        keys[name] = value
    return {name: value for name, value in keys.items() if value != "None"}


def _overview() -> str:
    summaries = {name: (schema.__doc__ or "").partition(". ")[0] for name, schema in config.MODES.items()}
    modes = "\n".join(f"  {name:11}{summary}" for name, summary in summaries.items())
    return f"usage: yolo-obb MODE key=value ...\n\n{modes}\n\n`yolo-obb MODE --help` lists a mode's keys."


def _mode_help(mode: str) -> str:
    schema = config.MODES[mode]
    lines = []
    for name, field in [*schema.model_fields.items(), *config.Terminal.model_fields.items()]:
        default = f"{field.alias or name}={'' if field.default in (None, []) else field.default}"
        lines.append(f"  {default:22}{field.description}")
    return "\n".join([f"usage: yolo-obb {mode} key=value ...", "", schema.__doc__ or "", "", *lines])
