"""Tables as dataclasses of typed arrays, in memory or in a temporary file."""

import tempfile
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

# The types of columns. Each carries the dtype and shape of one row.
Mask = Annotated[NDArray[np.bool_], bool]
Ints = Annotated[NDArray[np.int64], np.int64]
Floats = Annotated[NDArray[np.float64], float]
Pairs = Annotated[Floats, (float, 2)]


class Columns:
    """The base of a dataclass whose fields are arrays with one row for each item.

    Annotate a field with `Mask`, `Ints`, `Floats` or `Pairs`, or with `Annotated[Floats, (float, shape_of_a_row)]`.
    Indexing with a mask, a slice or positions gives a copy of those rows.
    """

    @classmethod
    @cache
    def row_types(cls) -> list[tuple[str, np.dtype]]:
        return [(name, np.dtype(kind.__metadata__[-1])) for name, kind in cls.__annotations__.items()]

    @classmethod
    def zeros(cls, count: int) -> Self:
        return cls(*[np.zeros(count, kind) for _, kind in cls.row_types()])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        positions = np.arange(len(self))[rows]
        return type(self)(*[column.take(positions, 0) for column in vars(self).values()])

    def __setitem__(self, rows: Any, other: Self) -> None:
        for name, column in vars(self).items():
            column[rows] = getattr(other, name)


Rows = TypeVar("Rows", bound=Columns)


class DiskColumns(Generic[Rows]):
    """Rows in a temporary file, so that memory does not grow with their number. The file goes with the object."""

    def __init__(self, kind: type[Rows]) -> None:
        self._kind, self._dtype, self.count = kind, np.dtype(kind.row_types()), 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, rows: Rows) -> None:
        self._file.seek(self.count * self._dtype.itemsize)
        self._file.write(np.rec.fromarrays(list(vars(rows).values()), self._dtype).tobytes())
        self.count += len(rows)

    def read(self, start: int, end: int) -> Rows:
        self._file.seek(start * self._dtype.itemsize)
        records = np.frombuffer(self._file.read((end - start) * self._dtype.itemsize), self._dtype)
        return self._kind(*[records[name].copy() for name in self._kind.__annotations__])
