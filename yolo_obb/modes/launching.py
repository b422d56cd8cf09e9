"""Runs a mode in other processes: one for each device of `device=0,1`, as torchrun would, or one for a benchmark.

Each process runs this file, which calls the mode's `rank_command`. The keys, the summary and any error message pass
through files in a temporary folder.
"""

import importlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from yolo_obb import config
from yolo_obb.utils import console, distributed, files
from yolo_obb.utils.errors import DONE, INTERRUPTED, MISTAKE, InputError, explained
from yolo_obb.utils.reading import read_json

_GRACE_SECONDS, _POLL_SECONDS = 20, 0.05  # for the ranks to stop after Ctrl-C; between looks at them


def is_needed(settings: config.Device) -> bool:
    """Return whether `device=` lists several devices whose processes have not been started yet."""
    return "," in settings.device and distributed.world_size() == 1


def launch(mode: str, settings: config.Train | config.SourceRun) -> dict[str, Any]:
    """Run a mode in a process for each device, and return rank 0's summary. The first rank to fail ends them all."""
    count = len(settings.device.split(","))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = _write_job(folder, mode, settings.model_dump(mode="json", exclude_unset=True))
        environment = {"OMP_NUM_THREADS": str(max(distributed.available_cores() // count, 1)), **os.environ}
        environment |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
        environment[distributed.RENDEZVOUS] = (folder / "store").as_uri()
        ranks = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
        processes = [subprocess.Popen(words, stdin=subprocess.PIPE, env=environment | rank) for rank in ranks]
        try:
            while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            _interrupt(processes)
            raise
        finally:
            for process in processes:
                process.kill()
                process.communicate()
        rank = min(range(count), key=lambda rank: (not statuses[rank], statuses[rank] or 0))
        failure = f"rank {rank} ended with status {statuses[rank]}, so the job was stopped"
        return _read_summary(folder, failure if any(statuses) else None)


def run_in_subprocess(mode: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Run a mode in one new process, with its output hidden, and return its summary. `keys` must be JSON values."""
    with tempfile.TemporaryDirectory() as name:
        done = subprocess.run(_write_job(Path(name), mode, keys), capture_output=True, check=False)
        lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"{mode} ended early"]
        return _read_summary(Path(name), lines[-1] if done.returncode else None)


def _write_job(folder: Path, mode: str, keys: dict[str, Any]) -> list[str]:
    """Write the keys into the job's folder, and return the command that starts one of its processes."""
    files.write_json(folder / "keys.json", keys)
    return [sys.executable, "-m", __name__, mode, str(folder)]


def _read_summary(folder: Path, failure: str | None) -> dict[str, Any]:
    """Return a finished job's summary. If it failed, raise the error that a process wrote, or else `failure`."""
    errors = sorted(folder.glob("*.error"))
    if errors or failure:
        raise InputError(errors[0].read_text(encoding="utf-8") if errors else failure)
    return read_json(folder / "summary.json")


def _interrupt(processes: list[subprocess.Popen]) -> None:
    """Give the ranks time to close their outputs."""
    for process in processes if sys.platform != "win32" else []:  # a console's Ctrl-C reaches them all there
        process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _interrupt_once(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it may come from both the terminal and the launcher
    raise KeyboardInterrupt


def _end_with_launcher() -> None:
    """Exit when the launcher does. It holds the other end of stdin, which closes however it dies."""
    os.read(0, 1)
    os._exit(1)


def _run_rank(mode: str, folder: Path) -> int:
    if distributed.RENDEZVOUS in os.environ:
        threading.Thread(target=_end_with_launcher, daemon=True).start()
    signal.signal(signal.SIGINT, _interrupt_once)
    settings = config.MODES[mode].parse(read_json(folder / "keys.json"))
    console.set_verbose(settings.verbose and not distributed.rank())
    try:
        summary = importlib.import_module(f"yolo_obb.modes.{mode}").rank_command(settings)
    except Exception as error:
        if not (message := explained(error)):
            raise
        files.write(folder / f"{distributed.rank()}.error", message)
        return MISTAKE
    except KeyboardInterrupt:
        return INTERRUPTED
    if not distributed.rank():
        files.write_json(folder / "summary.json", summary)
    return DONE


if __name__ == "__main__":
    sys.exit(_run_rank(sys.argv[1], Path(sys.argv[2])))
