"""Blocks of a COO matrix, whose entries may come in any order, without a sorted copy of it."""

from functools import cached_property

import numpy as np
import scipy.sparse

from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, length

# Entries that are looked through at a time: their masks stay in the cache.
_STRETCH = 2**15


class Coordinates:
    """The entries in stretches. In a matrix with any order to it, a block meets few of those."""

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix

    @cached_property
    def _bounds(self) -> list[tuple[Array, Array]]:
        """For the rows and for the columns: the lowest and the highest of each stretch."""
        starts = np.arange(0, self._matrix.nnz, _STRETCH)
        return [
            (np.minimum.reduceat(numbers, starts), np.maximum.reduceat(numbers, starts))
            for numbers in self._matrix.coords
        ]

    def block(self, rows: Selection, columns: Selection) -> Array:
        """In canonical CSR. Index arrays are increasing."""
        matrix, entries = self._matrix, self._entries(rows, columns)
        places = _places(matrix.row[entries], rows), _places(matrix.col[entries], columns)
        values = matrix.data[entries]
        del entries
        return scipy.sparse.coo_array((values, places), (length(rows), length(columns))).tocsr()

    def _entries(self, rows: Selection, columns: Selection) -> Array:
        matrix, found = self._matrix, [np.empty(0, np.intp)]
        is_met = _meets(*self._bounds[0], rows) & _meets(*self._bounds[1], columns)
        for start in _STRETCH * np.flatnonzero(is_met):
            span = slice(start, start + _STRETCH)
            is_wanted = _is_among(matrix.row[span], rows)
            if length(columns) < matrix.shape[1]:
                is_wanted &= _is_among(matrix.col[span], columns)
            found.append(start + np.flatnonzero(is_wanted))
        return np.concatenate(found)


def _meets(lowest: Array, highest: Array, selection: Selection) -> Array:
    """Whether the selection has a number in each of these ranges."""
    if isinstance(selection, slice):
        return (highest >= selection.start) & (lowest < selection.stop)
    return np.searchsorted(selection, highest, "right") > np.searchsorted(selection, lowest)


def _is_among(numbers: Array, selection: Selection) -> Array:
    if isinstance(selection, slice):
        return _meets(numbers, numbers, selection)
    return np.isin(numbers, selection)


def _places(numbers: Array, selection: Selection) -> Array:
    if isinstance(selection, slice):
        return numbers - numbers.dtype.type(selection.start)
    return np.searchsorted(selection, numbers).astype(numbers.dtype)
