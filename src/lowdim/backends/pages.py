"""Letting go of the pages of a command's own memory maps, between one block and the next.

Pages that have been read count as the process's memory, though the file holds them too. A user's
maps are left alone: dropping the pages of a copy-on-write map would lose its changes.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lowdim.backends.precision import Array

# Reading one row may map a huge page of 2 MB.
_ROWS_AT_ONCE = 32

_own_maps: list[mmap.mmap] = []


def map_of(array: Array) -> mmap.mmap | None:
    """The memory map of which `array` is a view."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


@contextmanager
def kept_unloaded(array: Array) -> Iterator[None]:
    """Within this, the pages of `array`, a read-only map, are released as its rows are read."""
    own = map_of(array)
    if own is None or not hasattr(mmap, "MADV_DONTNEED"):
        yield
        return
    _own_maps.append(own)
    try:
        yield
    finally:
        _own_maps.remove(own)


def release(array: Array) -> None:
    """Before a block of `array` is read."""
    if _own_maps and (own := map_of(array)) in _own_maps:
        assert own is not None
        own.madvise(mmap.MADV_DONTNEED)


def take_rows(array: Array, index: Array) -> Array:
    """array[index], where scattered rows could otherwise load all of a map."""
    if not (_own_maps and map_of(array) in _own_maps):
        return array[index]
    out = np.empty((len(index), *array.shape[1:]), array.dtype)
    for start in range(0, len(index), _ROWS_AT_ONCE):
        piece = slice(start, start + _ROWS_AT_ONCE)
        out[piece] = array[index[piece]]
        release(array)
    return out
