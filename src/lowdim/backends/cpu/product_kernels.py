"""Numba kernels for products with a thin block of vectors, on which BLAS is slow.

Their portable twins in `Backend` state what each computes.
"""

import numpy as np
from llvmlite.binding import get_host_cpu_features

from lowdim.backends.cpu.gram_kernels import BLOCK_BYTES
from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import add_to, entry, lane_count, load, row_of, zeros
from lowdim.backends.precision import Array

#: Bytes in the widest vector of which a dozen fit into the registers.
WIDEST_BYTES = 64 if get_host_cpu_features().get("avx512f") else BLOCK_BYTES
# Each compiled form has its own value, from `lanes_for`.
VECTOR_BYTES = BLOCK_BYTES
# Terms in one running sum: after a large term, each further one is rounded at that size.
_RUN = 132


def lanes_for(vectors: Array) -> dict[str, int]:
    fills_widest = vectors.shape[1] * vectors.itemsize % WIDEST_BYTES == 0
    return {"VECTOR_BYTES": WIDEST_BYTES if fills_widest else BLOCK_BYTES}


@kernel("in2 in2 out2 bool in2 out2")
def add_products(
    tile: Array, right: Array, row_total: Array, both: bool, left: Array, column_total: Array
) -> None:
    """Both products from one reading of the tile, six rows at a time.

    BLAS would repack the tile for each, which costs as much as a narrow product itself.
    """
    zero = zeros(tile, VECTOR_BYTES)
    step = lane_count(zero)
    height, width = tile.shape
    last = height - 1
    for i in range(0, height, 6):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        i4, i5 = min(i + 4, last), min(i + 5, last)
        for c in range(0, right.shape[1], step):
            # Rows past the end repeat the last one, and count zero lanes.
            lanes = (height - i) * step
            v0 = v1 = v2 = v3 = v4 = v5 = zero
            if both:
                v0 = load(zero, left, i, c, step)
                v1 = load(zero, left, i1, c, lanes - step)
                v2 = load(zero, left, i2, c, lanes - 2 * step)
                v3 = load(zero, left, i3, c, lanes - 3 * step)
                v4 = load(zero, left, i4, c, lanes - 4 * step)
                v5 = load(zero, left, i5, c, lanes - 5 * step)
            for start in range(0, width, _RUN):
                s0 = s1 = s2 = s3 = s4 = s5 = zero
                stop = min(start + _RUN, width)
                for j in range(start, stop if both else start):
                    t0, t1, t2 = entry(tile, i, j), entry(tile, i1, j), entry(tile, i2, j)
                    t3, t4, t5 = entry(tile, i3, j), entry(tile, i4, j), entry(tile, i5, j)
                    u = load(zero, right, j, c, step)
                    s0, s1, s2 = s0 + u * t0, s1 + u * t1, s2 + u * t2
                    s3, s4, s5 = s3 + u * t3, s4 + u * t4, s5 + u * t5
                    w = v0 * t0 + v1 * t1 + v2 * t2 + v3 * t3 + v4 * t4 + v5 * t5
                    add_to(w, column_total, j, c, True)
                for j in range(start, start if both else stop):
                    u = load(zero, right, j, c, step)
                    s0, s1 = s0 + u * entry(tile, i, j), s1 + u * entry(tile, i1, j)
                    s2, s3 = s2 + u * entry(tile, i2, j), s3 + u * entry(tile, i3, j)
                    s4, s5 = s4 + u * entry(tile, i4, j), s5 + u * entry(tile, i5, j)
                add_to(s0, row_total, i, c, True)
                add_to(s1, row_total, i1, c, i1 > i)
                add_to(s2, row_total, i2, c, i2 > i1)
                add_to(s3, row_total, i3, c, i3 > i2)
                add_to(s4, row_total, i4, c, i4 > i3)
                add_to(s5, row_total, i5, c, i5 > i4)


@kernel("in2 in2 out2:f8")
def thin_inner(tall: Array, vectors: Array, total: Array) -> None:
    """total += tall.T @ vectors, with no repacking. The vectors come in whole multiples."""
    zero = zeros(tall, VECTOR_BYTES)
    step, (height, width), count = lane_count(zero), tall.shape, vectors.shape[1]
    last, part = height - 1, np.zeros((width, count), tall.dtype)
    for i in range(0, height, 8):
        i1, i2, i3, i4 = min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last)
        i5, i6, i7, lanes = (
            min(i + 5, last),
            min(i + 6, last),
            min(i + 7, last),
            (height - i) * step,
        )
        for c in range(0, count, step):
            v0, v1 = load(zero, vectors, i, c, step), load(zero, vectors, i1, c, lanes - step)
            v2 = load(zero, vectors, i2, c, lanes - 2 * step)
            v3 = load(zero, vectors, i3, c, lanes - 3 * step)
            v4 = load(zero, vectors, i4, c, lanes - 4 * step)
            v5 = load(zero, vectors, i5, c, lanes - 5 * step)
            v6 = load(zero, vectors, i6, c, lanes - 6 * step)
            v7 = load(zero, vectors, i7, c, lanes - 7 * step)
            for j in range(width):
                w = v0 * entry(tall, i, j) + v1 * entry(tall, i1, j) + v2 * entry(tall, i2, j)
                w = w + v3 * entry(tall, i3, j) + v4 * entry(tall, i4, j) + v5 * entry(tall, i5, j)
                add_to(w + v6 * entry(tall, i6, j) + v7 * entry(tall, i7, j), part, j, c, True)
        if i % 512 == 504 or i + 8 >= height:
            sums, terms = row_of(total, 0, total.size), row_of(part, 0, total.size)
            for j in range(total.size):
                sums[j] += terms[j]
                terms[j] = 0
