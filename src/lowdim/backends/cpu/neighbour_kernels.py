"""Numba kernels on tiles of the distances from some queries to some rows."""

import numpy as np
from numba.extending import register_jitable

from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import row_of
from lowdim.backends.precision import Array


@register_jitable
def _replace_farthest(keys: Array, ends: Array, key: float, end: int) -> None:
    """In a binary heap with the farthest on top. Of two that tie, the later row is farther."""
    place = 0
    while 2 * place + 1 < keys.size:
        child = 2 * place + 1
        other = child + 1
        if other < keys.size and (keys[other], ends[other]) > (keys[child], ends[child]):
            child = other
        if keys[child] <= key:
            break
        keys[place] = keys[child]
        ends[place] = ends[child]
        place = child
    keys[place] = key
    ends[place] = end


@kernel("in2 int out2 out2:i8")
def keep_nearest(tile: Array, first: int, keys: Array, ends: Array) -> None:
    """Update each query's heap with a tile of the rows from `first` on. NaN is never near."""
    for i in range(tile.shape[0]):
        row = row_of(tile, i, tile.shape[1])
        own_keys = row_of(keys, i, keys.shape[1])
        own_ends = row_of(ends, i, ends.shape[1])
        farthest = own_keys[0]
        for j in range(row.size):
            if row[j] < farthest:
                _replace_farthest(own_keys, own_ends, row[j], first + j)
                farthest = own_keys[0]


@kernel("out2 in1 in1 real")
def expand(tile: Array, left: Array, right: Array, least_share: float) -> int:
    """Turn overlaps into left + right - 2 overlap, as x.y into |x|^2 + |y|^2 - 2 x.y.

    Results below `least_share` of left + right become -1. Returns their number.
    """
    sizes = row_of(right, 0, right.size)
    cancelled = 0
    for i in range(tile.shape[0]):
        row = row_of(tile, i, sizes.size)
        own = left[i]
        for j in range(row.size):
            total = own + sizes[j]
            result = total - 2 * row[j]
            is_lost = result < least_share * total
            row[j] = -1.0 if is_lost else result
            cancelled += is_lost
    return cancelled


@kernel("in1 in1:i4 in1:i8 in1 in1:i4 in1:i8 bool out2")
def sparse_overlaps(
    left: Array,
    left_rows: Array,
    left_starts: Array,
    right: Array,
    right_columns: Array,
    right_starts: Array,
    absolute: bool,
    out: Array,
) -> None:
    """out += left @ right.T, for `left` in CSC and `right` in CSR.

    With `absolute`, (|a| + |b| - |a - b|) / 2 takes the place of each product a b.
    """
    for j in range(out.shape[1]):
        for entry in range(np.uint64(right_starts[j]), np.uint64(right_starts[j + 1])):
            column = np.uint64(right_columns[entry])
            value = right[entry]
            stop = np.uint64(left_starts[column + np.uint64(1)])
            for other in range(np.uint64(left_starts[column]), stop):
                overlap = value * left[other]
                if absolute:
                    overlap = min(abs(value), abs(left[other])) if overlap > 0 else 0.0
                out[np.uint32(left_rows[other]), j] += overlap
