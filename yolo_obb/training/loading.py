"""Loads an epoch's batches: in this thread, in worker threads or in worker processes."""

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

from yolo_obb.training.batches import Batch, Batches, BatchIndex
from yolo_obb.utils.prefetch import prefetch


def load_batches(batches: Batches, indices: list[BatchIndex], workers: int, pinned: bool) -> Iterator[Batch]:
    """Return an iterator over the batches at `indices`, in order.

    Forked workers are best: they share the cached images, but not the interpreter's lock. Threads are used where
    forking is unsafe: outside Linux, and once a CPU inference runtime is loaded, because a child would lack its
    threads.
    """
    if not workers:
        return map(batches.__getitem__, indices)
    can_fork = sys.platform == "linux" and not sys.modules.keys() & {"onnxruntime", "openvino"}
    if not can_fork or not _has_shared_memory(batches, workers):
        return _load_in_threads(batches, indices, workers)
    # Making the first batch here loads the compiled code once, for all the workers.
    return chain([batches[indices[0]]], _load_in_processes(batches, indices[1:], workers, pinned))


def _has_shared_memory(batches: Batches, workers: int) -> bool:
    """Return whether shared memory has room for the workers' batches. A container may have only 64 MB."""
    batch_bytes = 3 * batches.settings.batch * math.prod(batches.size) * batches.settings.multi_scale[1] ** 2
    return Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 4 * workers * batch_bytes


def _load_in_processes(batches: Batches, indices: list[BatchIndex], workers: int, pinned: bool) -> Iterator[Batch]:
    """Load in forked workers. The loader has its own random generator, so it does not change what dropout draws."""
    options: dict[str, Any] = {
        "num_workers": workers,
        "multiprocessing_context": "fork",
        "generator": torch.Generator(),
    }
    loader = DataLoader(batches, batch_size=None, sampler=indices, pin_memory=pinned, **options)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # A forked child would wait for OpenCV's threads, which it does not have.
    try:
        return iter(loader)
    finally:
        cv2.setNumThreads(threads)


def _load_in_threads(batches: Batches, indices: list[BatchIndex], workers: int) -> Iterator[Batch]:
    with ThreadPoolExecutor(workers) as pool:
        jobs = prefetch((pool.submit(batches.__getitem__, index) for index in indices), workers)
        with closing(jobs):
            yield from (job.result() for job in jobs)
