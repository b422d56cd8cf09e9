"""Makes an epoch's batches, here or in workers."""

import math
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader

from yolo_obb.training.batches import Batch, Batches, Place
from yolo_obb.utils.prefetch import prefetch


def load(batches: Batches, places: list[Place], workers: int, pinned: bool) -> Iterator[Batch]:
    if not workers:
        return map(batches.__getitem__, places)
    # Forked workers share the images in memory, and not the interpreter's lock. But a child would lack the threads
    # of a CPU inference runtime, and other systems cannot fork safely at all.
    can_fork = sys.platform == "linux" and not sys.modules.keys() & {"onnxruntime", "openvino"}
    if not can_fork or not _has_shared_memory(batches, workers):
        return _in_threads(batches, places, workers)
    # Making the first batch here loads the compiled code once, for all the workers.
    return chain([batches[places[0]]], _in_processes(batches, places[1:], workers, pinned))


def _has_shared_memory(batches: Batches, workers: int) -> bool:
    """Batches pass through it, and a container may have as little as 64 MB."""
    batch_bytes = 3 * batches.settings.batch * math.prod(batches.size) * batches.settings.multi_scale[1] ** 2
    return Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 4 * workers * batch_bytes


def _in_processes(batches: Batches, places: list[Place], workers: int, pinned: bool) -> Iterator[Batch]:
    # With a generator of its own, it leaves the one that dropout draws from alone.
    keys: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": "fork", "generator": torch.Generator()}
    loader = DataLoader(batches, batch_size=None, sampler=places, pin_memory=pinned, **keys)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # a child would wait for a pool whose threads it does not have
    try:
        return iter(loader)
    finally:
        cv2.setNumThreads(threads)


def _in_threads(batches: Batches, places: list[Place], workers: int) -> Iterator[Batch]:
    with ThreadPoolExecutor(workers) as pool:
        jobs = prefetch((pool.submit(batches.__getitem__, place) for place in places), workers)
        with closing(jobs):
            yield from (job.result() for job in jobs)
