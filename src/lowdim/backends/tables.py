"""Containers that would have to be copied to become an array, and are read in blocks instead."""

import copy
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from lowdim.backends.entries import check_numeric, from_objects, unmasked
from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, length, spans

# Read at a time where no caller sets the size: 64 kB, which any budget has room for.
_PIECE_ENTRIES = 2**13


class Table(ABC):
    """A user's container of numbers, whose blocks are NumPy arrays or CSR matrices."""

    is_sparse = False
    #: False if it can only be converted as a whole.
    has_blocks = True
    #: The memory that `whole` takes at its peak, in sizes of its result.
    copies = 2

    def __init__(self, source: Any, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        self.source = source
        self.name = name
        self.shape = shape
        self.dtype = np.dtype(dtype)
        #: Rows of the source that come before this part of it.
        self._skipped = 0
        # Neither pandas nor the libraries for files promise that threads can read at once.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the numbers, since the source may be an open file."""
        return copy.copy, (self.whole(),)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of `whole()`."""
        return math.prod(self.shape) * self.dtype.itemsize

    def part(self, rows: slice) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self))
        part.shape = (length(rows), *self.shape[1:])
        part._skipped = self._skipped + rows.start
        return part

    def whole(self) -> Array:
        """All of it. This may be a view of the source."""
        return self.read(slice(0, self.shape[0]), slice(0, self.shape[1]))

    def copy(self) -> Array:
        """All of it, sharing no memory with the source."""
        if self.is_sparse:
            return self.whole()
        out = np.empty(self.shape, self.dtype)
        for rows in spans(len(out), _PIECE_ENTRIES // self.shape[1]):
            out[rows] = self.read(rows, slice(0, self.shape[1]))
        return out

    def read(self, rows: Selection, columns: Selection) -> Array:
        if not isinstance(columns, slice):
            return self._pick(rows, columns)
        return self._read_part(rows, columns)

    def _read_part(self, rows: Selection, columns: Selection) -> Array:
        """`_read`, for this part's rows in any order."""
        if isinstance(rows, slice):
            with self._lock:
                first = self._skipped
                return self._read(slice(first + rows.start, first + rows.stop), columns)
        distinct, places = np.unique(rows, return_inverse=True)
        with self._lock:
            block = self._read(distinct + self._skipped, columns)
        return block if np.array_equal(distinct, rows) else block[places]

    def _pick(self, rows: Selection, columns: Array) -> Array:
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        out = np.empty((len(numbers), len(columns)), self.dtype)
        for piece in spans(len(out), _PIECE_ENTRIES // self.shape[1]):
            out[piece] = self.read(numbers[piece], slice(0, self.shape[1]))[:, columns]
        return out

    @abstractmethod
    def _read(self, rows: Selection, columns: slice) -> Array:
        """Of the source, in `dtype`. An index array is increasing."""

    def _place(self, rows: Selection, row: int, column: Any) -> str:
        number = rows.start + row if isinstance(rows, slice) else rows[row]
        return f"Row {number}, column {column!r} of {self.name}"


def whole(data: Array | Table) -> Array:
    return data.whole() if isinstance(data, Table) else data


def pandas_block(frame: Any, rows: Selection, columns: Selection) -> Any:
    """frame.iloc[rows, columns], for which pandas may first copy the whole of those columns."""
    block = frame.iloc[rows]
    return block if length(columns) == frame.shape[1] else block.iloc[:, columns]


class SlicedTable(Table):
    """An array with a mask or of Python objects, or one that only slices like NumPy's, as HDF5."""

    def __init__(self, source: Any, name: str) -> None:
        if source.dtype.kind != "O":
            check_numeric(source.dtype, name)
        dtype = np.float32 if source.dtype.type is np.float32 else np.float64
        super().__init__(source, name, tuple(source.shape), dtype)
        self.has_blocks = self.ndim == 2

    def whole(self) -> Array:
        if self.has_blocks:
            return super().whole()
        return self._numbers(self.source[...], lambda *index: f"{self.name}{list(index)}")

    def _read(self, rows: Selection, columns: slice) -> Array:
        return self._numbers(
            self.source[rows, columns],
            lambda row, column: self._place(rows, row, columns.start + column),
        )

    def _numbers(self, block: Any, place: Any) -> Array:
        block = unmasked(block)
        if block.dtype.kind == "O":
            return from_objects(block, place)
        return block.astype(self.dtype, copy=False)


class ListedTable(Table):
    """A sequence of equally long rows, each a sequence or an array."""

    copies = 3

    def __init__(self, source: Sequence[Any], name: str) -> None:
        is_single = all(np.asarray(row).dtype.type is np.float32 for row in source)
        shape = (len(source), *np.shape(source[0]))
        super().__init__(source, name, shape, np.float32 if is_single else np.float64)

    def _read(self, rows: Selection, columns: slice) -> Array:
        if isinstance(rows, slice):
            listed = self.source[rows]
        else:
            listed = [self.source[row] for row in rows]
        if not set(map(type, listed)) <= {list, tuple}:
            listed = [self._plain(row) for row in listed]
        if columns != slice(0, self.shape[1]):
            listed = [row[columns] for row in listed]
        try:
            block = np.array(listed)
        except ValueError:  # some entry is a sequence itself
            block = np.array(None)
        if block.dtype.kind in "biuf":
            return block.astype(self.dtype, copy=False)
        objects = np.stack([np.fromiter(row, object) for row in listed])
        return from_objects(
            objects, lambda row, column: self._place(rows, row, columns.start + column)
        )

    @staticmethod
    def _plain(row: Any) -> Any:
        return row if isinstance(row, list | tuple) else unmasked(row)
