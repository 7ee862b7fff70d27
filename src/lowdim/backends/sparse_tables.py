"""Sparse matrices other than CSR in canonical form, read as blocks of that."""

from typing import Any

import numpy as np
import scipy.sparse

from lowdim.backends import host
from lowdim.backends.entries import check_numeric
from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, length, spans
from lowdim.backends.tables import Table, pandas_block

# Entries of a COO matrix that are looked through at a time: their masks stay in the cache.
_SCANNED_ENTRIES = 2**15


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
        return self.read(rows, slice(0, self.shape[1]))[:, columns]

    def _read(self, rows: Selection, columns: slice) -> Array:
        matrix = self.source if self.has_blocks else _canonical(self.source)
        if matrix.format == "coo":
            block = _rows_of_coordinates(matrix, rows)
        elif matrix.format == "csc" and isinstance(rows, slice) and matrix.has_sorted_indices:
            return _canonical(_block_of_columns(matrix, rows, columns))
        elif matrix.format == "csr" and isinstance(rows, slice):
            block = host.sparse_rows(matrix, rows)
        else:
            block = matrix[rows]
        block = _canonical(block)
        return block if columns == slice(0, self.shape[1]) else block[:, columns]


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

    def _read(self, rows: Selection, columns: slice) -> Array:
        return _canonical(pandas_block(self.source, rows, columns).sparse.to_coo())


def _canonical(matrix: Array) -> Array:
    """A copy in CSR, with sorted columns and no duplicates."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    return matrix


def _rows_of_coordinates(matrix: Array, rows: Selection) -> Array:
    found = [np.empty(0, np.int64)]
    for span in spans(matrix.nnz, _SCANNED_ENTRIES):
        own = matrix.row[span]
        if isinstance(rows, slice):
            is_wanted = (own >= rows.start) & (own < rows.stop)
        else:
            is_wanted = np.isin(own, rows)
        found.append(span.start + np.flatnonzero(is_wanted))
    entries = np.concatenate(found)
    own = matrix.row[entries]
    places = own - rows.start if isinstance(rows, slice) else np.searchsorted(rows, own)
    parts = matrix.data[entries], (places, matrix.col[entries])
    return scipy.sparse.coo_array(parts, (length(rows), matrix.shape[1]))


def _block_of_columns(matrix: Array, rows: slice, columns: slice) -> Array:
    """matrix[rows, columns] of a sorted CSC matrix, for which SciPy would read every entry."""
    firsts = _first_entries_from(matrix, rows.start, columns)
    counts = _first_entries_from(matrix, rows.stop, columns) - firsts
    starts = np.r_[0, np.cumsum(counts)].astype(matrix.indptr.dtype)
    entries = np.repeat(firsts - starts[:-1], counts)
    entries += np.arange(len(entries), dtype=entries.dtype)
    parts = matrix.data[entries], matrix.indices[entries] - rows.start, starts
    return scipy.sparse.csc_array(parts, (length(rows), len(counts)))


def _first_entries_from(matrix: Array, row: int, columns: slice) -> Array:
    """Where each column's entries from that row on begin, by bisection of all columns at once."""
    low = matrix.indptr[columns].copy()
    high = matrix.indptr[columns.start + 1 : columns.stop + 1].copy()
    while (is_open := low < high).any():
        middle = low + (high - low) // 2
        is_before = is_open & (matrix.indices.take(middle, mode="clip") < row)
        np.copyto(low, middle + 1, where=is_before)
        np.copyto(high, middle, where=~is_before)
    return low
