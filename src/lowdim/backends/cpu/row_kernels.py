"""Numba kernels for narrow products with centred rows.

BLAS needs a centred copy of the block and then repacks it, which costs more than a narrow product.
These centre a few rows at a time into the first-level cache. Their portable twins in `Backend`
state what each computes.
"""

import math

import numpy as np
from numba.extending import register_jitable

from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import lane_count, load, row_of, store, strided_entry, zeros
from lowdim.backends.precision import Array

#: Beyond these, BLAS is faster.
WIDEST_SCATTER = 32
WIDEST_PRODUCT = 1500
MOST_VECTORS = 32

_VECTOR_BYTES = 64
_PANEL_BYTES = 24_000


@register_jitable
def _centre(block: Array, start: int, count: int, origin: Array, panel: Array) -> None:
    """Copy `count` rows from `start` on, less `origin`, which repeats for each row of the panel."""
    width = block.shape[1]
    if block.strides[0] == width * block.itemsize:  # one long loop, which short rows need
        source = row_of(block, start, count * width)
        for j in range(source.size):
            panel[j] = source[j] - origin[j]
        return
    for i in range(count):
        row, target = row_of(block, start + i, width), row_of(panel, i * width, width)
        for j in range(width):
            target[j] = row[j] - origin[j]


@register_jitable
def _multiply(left: Array, right: Array, out: Array, upper: bool) -> None:
    """out = left @ right, six rows by one vector at a time; at least the `upper` triangle.

    Whole vectors are read and written, so `right` and `out` must be followed by padding. The
    order of the writes lets the rows of `out` be packed: what spills over is then overwritten.
    """
    zero = zeros(out, _VECTOR_BYTES)
    step, last = lane_count(zero), left.shape[0] - 1
    for i in range(0, last + 1, 6):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        i4, i5 = min(i + 4, last), min(i + 5, last)
        first = i if upper else 0
        for c in range(first + (right.shape[1] - 1 - first) // step * step, first - 1, -step):
            s0 = s1 = s2 = s3 = s4 = s5 = zero
            for j in range(left.shape[1]):
                u = load(zero, right, j, c, step)
                s0, s1 = s0 + u * strided_entry(left, i, j), s1 + u * strided_entry(left, i1, j)
                s2, s3 = s2 + u * strided_entry(left, i2, j), s3 + u * strided_entry(left, i3, j)
                s4, s5 = s4 + u * strided_entry(left, i4, j), s5 + u * strided_entry(left, i5, j)
            store(s0, out, i, c, step)
            store(s1, out, i1, c, step)
            store(s2, out, i2, c, step)
            store(s3, out, i3, c, step)
            store(s4, out, i4, c, step)
            store(s5, out, i5, c, step)


@register_jitable
def _repeated(origin: Array, times: int) -> Array:
    repeated = np.empty(times * origin.size)
    for j in range(repeated.size):
        repeated[j] = origin[j % origin.size]
    return repeated


@kernel("in2 in1:f8 out2:f8")
def shifted_scatter(block: Array, origin: Array, total: Array) -> None:
    height, width = block.shape
    rows = min(height, 192)  # each run is summed in the block's precision
    origins, panel = _repeated(origin, rows), np.zeros(rows * width + 16, block.dtype)
    part = np.zeros((width, width + 16), block.dtype)
    for start in range(0, height, rows):
        count = min(rows, height - start)
        _centre(block, start, count, origins, panel)
        centred = panel[: count * width].reshape(count, width)
        _multiply(centred.T, centred, part, True)
        for i in range(width):
            sums, terms = row_of(total, i, width), row_of(part, i, width)
            for j in range(width):
                sums[j] += terms[j]
    for i in range(width):
        for j in range(i):
            total[i, j] = total[j, i]


@kernel("in2 in1:f8 in2 out2")
def shifted_product(block: Array, origin: Array, vectors: Array, out: Array) -> bool:
    """`out` is contiguous."""
    (height, width), count = block.shape, vectors.shape[1]
    rows = min(height, 192, 6 * max(1, _PANEL_BYTES // (6 * width * block.itemsize)))
    origins, panel = _repeated(origin, rows), np.empty(rows * width, block.dtype)
    padded = np.zeros((width, count + 16), block.dtype)
    for i in range(width):
        for j in range(count):
            padded[i, j] = vectors[i, j]
    packed, is_finite = np.empty(rows * count + 16, block.dtype), True
    part = packed[: rows * count].reshape(rows, count)
    for start in range(0, height, rows):
        taken = min(rows, height - start)
        _centre(block, start, taken, origins, panel)
        _multiply(panel[: taken * width].reshape(taken, width), padded[:, :count], part, False)
        target = row_of(out, start, taken * count)
        for j in range(target.size):
            target[j] = packed[j]
            is_finite &= math.isfinite(packed[j])
    return is_finite
