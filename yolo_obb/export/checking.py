"""Checks an exported graph's results against PyTorch's."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from yolo_obb.backends.pytorch import PyTorchBackend
from yolo_obb.config.metadata import Metadata
from yolo_obb.geometry.boxes import Array
from yolo_obb.inference.backend import Backend
from yolo_obb.nn.graph import Network
from yolo_obb.utils.errors import ExportError, first_line

EVERY_CELL = -1.0  # a `conf` that every cell passes
_BEST_BOXES = 20  # how many of each batch are compared
# The largest median errors of the best boxes: of their scores, and of their corners as a fraction of the diagonal.
_TOLERANCES = {"float16": (0.01, 0.01), "int8": (0.05, 0.05)}
_SCORE_ERROR, _CORNER_ERROR_PIXELS, _MIN_CLOSE_FRACTION = 1e-3, 0.1, 0.99  # what float32 must meet


def noise(batch: int, height: int, width: int) -> Array:
    """Return random (batch, height, width, 3) uint8 images, the same at every call."""
    return np.random.default_rng(0).integers(256, size=(batch, height, width, 3), dtype=np.uint8)


def make_probe(network: Network, metadata: Metadata) -> Array:
    """Return a batch to check a graph on. Its shape differs from the traced one, unless the input is fixed."""
    return noise(*metadata.fixed_input or (3, 5 * network.stride, 2 * network.stride))


def check(
    open_backend: Callable[[], Backend], network: Network, batches: Sequence[Array], precision: str = "float32"
) -> None:
    """Raise `ExportError` unless the backend and the network agree on `batches`, as closely as `precision` allows."""
    reference, errors = PyTorchBackend(network, torch.device("cpu"), half=False), []
    try:
        backend = open_backend()
        results = [backend(images, EVERY_CELL) for images in batches]
    except Exception as error:  # each runtime has many kinds
        raise ExportError(f"the model's ONNX graph does not run: {first_line(error):.300}") from error
    for images, actual in zip(batches, results, strict=True):
        _, corners, scores = reference(images, EVERY_CELL)
        is_wrong = actual.scores.shape != scores.shape
        if precision == "float32" and not is_wrong:
            # Where two angles tie, rounding picks either, so a few boxes may differ.
            is_close = np.isclose(actual.corners, corners, atol=_CORNER_ERROR_PIXELS).mean() >= _MIN_CLOSE_FRACTION
            is_wrong = not is_close or not np.allclose(actual.scores, scores, atol=_SCORE_ERROR)
        if is_wrong:
            raise ExportError("the ONNX graph does not give PyTorch's results; does a block branch on its input?")
        best = np.argsort(-scores.max(1))[:_BEST_BOXES]
        diagonals = np.linalg.norm(corners[best, 2] - corners[best, 0], axis=1)
        distances = np.linalg.norm(actual.corners[best, :, None] - corners[best, None], axis=3).min(2).mean(1)
        errors.append([np.abs(actual.scores[best] - scores[best]).max(1), distances / np.maximum(diagonals, 1)])
    score_error, corner_error = medians = np.median(np.hstack(errors), axis=1)
    if precision in _TOLERANCES and not (medians <= _TOLERANCES[precision]).all():
        raise ExportError(
            f"in {precision} the model's scores move by {score_error:.3f}, and its corners by {corner_error:.1%} of a "
            "box, which is too much. Export it with more bits."
        )
