"""Runs a batch of crops through the network side by side, as a few large images, at no extra cost.

A network that only ever sees small crops learns to rely on their padding and on their own mean, and the outer taps of
a dilated kernel are never trained. A whole frame then looks like nothing that it knows.
"""

from torch import Tensor

_MAX_CROPS_PER_SIDE = 4
_MAX_SIDE = 1024  # pixels; a larger image is no more like a real frame, and makes attention slow


def choose_grids(batch: int, crop: int) -> list[tuple[int, int]]:
    """Return the two largest near-square grids, as rows and columns, that a batch of crops fills exactly."""
    sides = range(1, max(min(_MAX_CROPS_PER_SIDE, _MAX_SIDE // crop), 1) + 1)
    fitting = [(rows, columns) for rows in sides for columns in sides if batch % (rows * columns) == 0]
    return sorted((grid for grid in fitting if 0 <= grid[1] - grid[0] <= 1), key=sum)[-2:]


def stitch(crops: Tensor, rows: int, columns: int) -> Tensor:
    """Join (batch, height, width, channels) crops into fewer images, each of `rows` by `columns` crops."""
    _, height, width, channels = crops.shape
    laid_out = crops.reshape(-1, rows, columns, height, width, channels).transpose(2, 3)
    return laid_out.reshape(-1, rows * height, columns * width, channels)


def unstitch(feature_map: Tensor, rows: int, columns: int) -> Tensor:
    """Split the (images, channels, height, width) feature map of stitched images into one map for each crop."""
    images, channels, height, width = feature_map.shape
    cells = feature_map.permute(0, 2, 3, 1).reshape(images, rows, height // rows, columns, width // columns, channels)
    return cells.transpose(2, 3).flatten(0, 2).permute(0, 3, 1, 2)
