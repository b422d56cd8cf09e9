"""The one place that imports Ultralytics, and undoes what that import does to the process."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import torch

# Read once, as Ultralytics is imported: no DNS look-up, no pip install, nothing on stdout.
_QUIET = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
_PATCHED = [(torch, "save"), (PIL.Image, "open"), (cv2, "imread"), (cv2, "imwrite"), (cv2, "imshow")]


@contextmanager
def _restoring_globals() -> Iterator[None]:
    """Restore the environment, thread counts, print options and functions that Ultralytics changes on import."""
    environment = dict(os.environ)
    originals = [getattr(module, name) for module, name in _PATCHED]
    torch_threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    torch_printing = vars(torch._tensor_str.PRINT_OPTS).copy()
    os.environ.update(_QUIET | environment)
    try:
        with warnings.catch_warnings(), np.printoptions():
            yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        for (module, name), original in zip(_PATCHED, originals, strict=True):
            setattr(module, name, original)
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)
        vars(torch._tensor_str.PRINT_OPTS).clear()
        vars(torch._tensor_str.PRINT_OPTS).update(torch_printing)


with _restoring_globals():
    from ultralytics.engine.results import Results
    from ultralytics.nn.modules import C2PSA, C3, OBB, SPPF, C2f, C3k2, Concat, Conv
    from ultralytics.nn.tasks import torch_safe_load
    from ultralytics.utils.loss import DFLoss
    from ultralytics.utils.metrics import probiou
    from ultralytics.utils.tal import dist2rbox, rbox2dist


def load_restricted(path: Path) -> dict[str, Any]:
    """Unpickle a checkpoint, allowing only tensors and known layer classes."""
    # Its loader drops quotes from a path, and downloads or deletes a file that has the bare name of one of its models.
    with tempfile.TemporaryDirectory() as folder:
        return torch_safe_load(str(shutil.copyfile(path, Path(folder, "checkpoint.pt"))), safe_only=True)[0]
