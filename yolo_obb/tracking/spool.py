"""Records kept on disk, so that memory does not grow with a flight's length."""

import tempfile

import numpy as np

from yolo_obb.geometry.boxes import Array


class Spool:
    def __init__(self, kind: np.dtype) -> None:
        self._kind, self._file, self.count = kind, tempfile.TemporaryFile(), 0  # noqa: SIM115

    def append(self, records: Array) -> None:
        self._file.seek(self.count * self._kind.itemsize)
        self._file.write(records.tobytes())
        self.count += len(records)

    def read(self, start: int, end: int) -> Array:
        self._file.seek(start * self._kind.itemsize)
        return np.frombuffer(self._file.read((end - start) * self._kind.itemsize), self._kind)

    def close(self) -> None:
        self._file.close()
