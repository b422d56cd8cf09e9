"""`device=0,1`: starts a process for each device, as torchrun would. Each runs this file."""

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
from yolo_obb.utils.errors import InputError, explained
from yolo_obb.utils.reading import read_json

_GRACE_SECONDS = 20


def is_needed(settings: config.Device) -> bool:
    return "," in settings.device and distributed.world_size() == 1


def launch(mode: str, settings: config.Train | config.SourceRun) -> dict[str, Any]:
    """Returns rank 0's summary. The first rank to fail ends them all."""
    count = len(settings.device.split(","))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files.write_json(folder / "keys.json", settings.model_dump(mode="json", exclude_unset=True))
        shared = {"OMP_NUM_THREADS": str(max(distributed.available_cores() // count, 1)), **os.environ}
        shared |= {
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
            distributed.RENDEZVOUS: (folder / "store").as_uri(),
        }
        words = [sys.executable, "-m", __name__, mode, name]
        processes = [
            subprocess.Popen(words, stdin=subprocess.PIPE, env=shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(n)))
            for n in range(count)
        ]
        try:
            while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
                time.sleep(0.05)
        except KeyboardInterrupt:
            _interrupt(processes)
            raise
        finally:
            for process in processes:
                process.kill()
                process.communicate()
        if errors := sorted(folder.glob("*.error")):
            raise InputError(errors[0].read_text(encoding="utf-8"))
        if any(statuses):
            rank = min(range(count), key=lambda rank: (not statuses[rank], statuses[rank] or 0))
            raise InputError(f"rank {rank} ended with status {statuses[rank]}, so the job was stopped")
        return read_json(folder / "summary.json")


def _interrupt(processes: list[subprocess.Popen]) -> None:
    """Give the ranks time to close their outputs."""
    for process in processes if sys.platform != "win32" else []:  # a console's Ctrl-C reaches them all there
        process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
        time.sleep(0.05)


def _interrupt_once(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it may come from both the terminal and the launcher
    raise KeyboardInterrupt


def _end_with_launcher() -> None:
    """The launcher holds the other end of stdin, which closes however it dies."""
    os.read(0, 1)
    os._exit(1)


def _run_rank(mode: str, folder: Path) -> int:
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
        return 2
    except KeyboardInterrupt:
        return 130
    if not distributed.rank():
        files.write_json(folder / "summary.json", summary)
    return 0


if __name__ == "__main__":
    sys.exit(_run_rank(sys.argv[1], Path(sys.argv[2])))
