"""The one place that imports Ultralytics, and undoes what that import does to the process."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import PIL.Image
import torch

# Read once, as Ultralytics is imported: no DNS look-up, no pip install, nothing on stdout.
_QUIET = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
_PATCHED = [(torch, "save"), (PIL.Image, "open"), (cv2, "imread"), (cv2, "imwrite"), (cv2, "imshow")]


@contextmanager
def _contained() -> Iterator[None]:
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


with _contained():
    from ultralytics.engine.results import Results
    from ultralytics.nn.modules import C3, Concat, Conv

__all__ = ["C3", "Concat", "Conv", "Results"]
