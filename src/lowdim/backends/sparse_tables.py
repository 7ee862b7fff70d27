"""Sparse matrices other than CSR in canonical form, read as blocks of that."""

from typing import Any

import numpy as np
import scipy.sparse

from lowdim.backends import host
from lowdim.backends.coordinates import Coordinates
from lowdim.backends.entries import check_numeric
from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, length, spans
from lowdim.backends.tables import Table, pandas_block

# Of whole rows, copied at a time beside a small tile: 100 kB, which any budget has room for.
_PIECE_ENTRIES = 2**13


def from_sparse(matrix: Array, name: str) -> Array | Table:
    check_numeric(matrix.dtype, name)
    if matrix.shape[-1] >= 2**31:
        raise ValueError(f"{name} has {matrix.shape[-1]:,} columns, over the limit of 2^31 - 1.")
    if matrix.ndim != 2 or (matrix.format == "csr" and matrix.has_canonical_format):
        return matrix
    return SparseTable(matrix, name)


class SparseTable(Table):
    is_sparse = True

    def __init__(self, matrix: Array, name: str) -> None:
        super().__init__(matrix, name, matrix.shape, matrix.dtype)
        self._entries = matrix.nnz
        self.has_blocks = matrix.format in ("csr", "csc", "coo", "lil")
        # SciPy converts the other formats by way of COO, and a dictionary by way of tuples.
        self.copies = {"csr": 1, "csc": 1, "coo": 2, "lil": 2, "dok": 10}.get(matrix.format, 4)
        indices = matrix.row if matrix.format == "coo" else getattr(matrix, "indices", None)
        self._index_bytes = 8 if indices is None else indices.itemsize
        self._coordinates = Coordinates(matrix) if matrix.format == "coo" else None

    @property
    def nnz(self) -> int:
        """Of a part, its share."""
        return self._entries * self.shape[0] // max(self.source.shape[0], 1)

    @property
    def nbytes(self) -> int:
        indices = self.nnz + self.shape[0] + 1
        return self.nnz * self.dtype.itemsize + indices * self._index_bytes

    def whole(self) -> Array:
        if self.shape != self.source.shape:
            return super().whole()
        return _canonical(self.source)

    def _pick(self, rows: Selection, columns: Array) -> Array:
        distinct, places = np.unique(columns, return_inverse=True)
        block = self._read_part(rows, distinct)
        return block if np.array_equal(distinct, columns) else _canonical(block[:, places])

    def _read(self, rows: Selection, columns: Selection) -> Array:
        if self._coordinates is not None:
            return self._coordinates.block(rows, columns)
        matrix = self.source if self.has_blocks else _canonical(self.source)
        if matrix.format == "csc" and isinstance(rows, slice) and matrix.has_sorted_indices:
            return _canonical(_block_of_columns(matrix, rows, columns))
        if length(columns) < self.shape[1]:
            return _canonical(sparse_tile(matrix, rows, columns))
        is_view = matrix.format == "csr" and isinstance(rows, slice)
        return _canonical(host.sparse_rows(matrix, rows) if is_view else matrix[rows])


class SparseFrame(SparseTable):
    """A pandas frame whose columns are all sparse."""

    copies = 6

    def __init__(self, frame: Any, name: str) -> None:
        dtype = np.result_type(*{dtype.subtype for dtype in frame.dtypes})
        Table.__init__(self, frame, name, frame.shape, dtype)
        self._entries = sum(column.array.npoints for _, column in frame.items())
        self._index_bytes = 8

    def whole(self) -> Array:
        return Table.whole(self)

    def _read(self, rows: Selection, columns: Selection) -> Array:
        return _canonical(pandas_block(self.source, rows, columns).sparse.to_coo())


def sparse_tile(matrix: Array, rows: Selection, columns: Selection) -> Array:
    """matrix[rows][:, columns], without a copy of all those rows, for which a tile has no room."""
    if isinstance(rows, slice) and isinstance(columns, slice):
        return matrix[rows, columns]
    if isinstance(rows, slice):
        is_csr = matrix.format == "csr"
        return host.sparse_rows(matrix, rows)[:, columns] if is_csr else matrix[rows, columns]
    room = max(length(rows) * length(columns), _PIECE_ENTRIES)
    pieces = spans(length(rows), room * matrix.shape[0] // max(matrix.nnz, 1)) or [slice(0, 0)]
    return scipy.sparse.vstack([matrix[rows[piece]][:, columns] for piece in pieces], "csr")


def _canonical(matrix: Array) -> Array:
    """A copy in CSR, with sorted columns and no duplicates."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    return matrix


def _block_of_columns(matrix: Array, rows: slice, columns: Selection) -> Array:
    """matrix[rows, columns] of a sorted CSC matrix, for which SciPy would read every entry."""
    firsts = _first_entries_from(matrix, rows.start, columns)
    counts = _first_entries_from(matrix, rows.stop, columns) - firsts
    starts = np.r_[0, np.cumsum(counts)].astype(matrix.indptr.dtype)
    entries = np.repeat(firsts - starts[:-1], counts)
    entries += np.arange(len(entries), dtype=entries.dtype)
    parts = matrix.data[entries], matrix.indices[entries] - rows.start, starts
    return scipy.sparse.csc_array(parts, (length(rows), len(counts)))


def _first_entries_from(matrix: Array, row: int, columns: Selection) -> Array:
    """Where each column's entries from that row on begin, by bisection of all columns at once."""
    low = matrix.indptr[columns].copy()
    high = matrix.indptr[1:][columns].copy()
    while (is_open := low < high).any():
        middle = low + (high - low) // 2
        is_before = is_open & (matrix.indices.take(middle, mode="clip") < row)
        np.copyto(low, middle + 1, where=is_before)
        np.copyto(high, middle, where=~is_before)
    return low
