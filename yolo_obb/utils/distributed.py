"""The processes of one job, as torchrun or `launch` starts them. A lone process is rank 0 of 1, and needs no torch."""

import datetime
import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from yolo_obb.utils.errors import InputError

Value = TypeVar("Value")
RENDEZVOUS = "YOLO_OBB_RENDEZVOUS"  # the environment variable with the address at which the ranks meet
GC_THRESHOLD = 100_000  # allocations between garbage collections, in a process that runs one command
# The others wait while rank 0 scores or prepares a dataset. A rank that dies closes its sockets, which ends the wait.
_TIMEOUT = datetime.timedelta(hours=6)


def world_size() -> int:
    """Return the number of processes in the job."""
    return int(os.environ.get("WORLD_SIZE", 1)) if os.environ.keys() & {"MASTER_ADDR", RENDEZVOUS} else 1


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def available_cores() -> int:
    """Return the number of CPU cores for this process, when a machine's ranks divide them equally."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(usable // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def local_device(devices: str) -> str:
    """Return this process's entry in `device=`."""
    listed, local = devices.split(","), int(os.environ.get("LOCAL_RANK", 0))
    if world_size() == 1 or (len(listed) == 1 and devices != "auto"):
        return devices
    if devices == "auto":
        import torch

        return f"cuda:{local}" if torch.cuda.is_available() else "cpu"
    if local >= len(listed):
        raise InputError(f"device={devices}: lists too few devices for this machine's processes")
    return listed[local]


@cache
def process_group() -> Any:
    """Return `torch.distributed`, initialising it at the first call."""
    import torch
    import torch.distributed as distributed

    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        backend, address = "cpu:gloo,cuda:nccl" if has_nccl else "gloo", os.environ.get(RENDEZVOUS)
        distributed.init_process_group(backend, address, _TIMEOUT, world_size(), rank())
    return distributed


def all_gather(value: Value) -> list[Value]:
    """Return every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    process_group().all_gather_object(values, value)
    return values


def on_rank_zero(work: Callable[[], Value]) -> Value:
    """Run `work` on rank 0 only. Every rank gets its result, or raises its error."""
    if world_size() == 1:
        return work()
    try:
        outcome: Any = None if rank() else work()
    except (InputError, OSError) as error:
        outcome = error
    if isinstance(outcome := all_gather(outcome)[0], Exception):
        raise outcome
    return outcome
