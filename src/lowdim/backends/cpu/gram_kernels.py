"""Numba kernels that make tiles of a Gram matrix and multiply by them.

Their portable twins in `Backend` state what each computes.
"""

import numba
import numpy as np
from numba.extending import register_jitable

from lowdim.backends import formulas
from lowdim.backends.cpu.exponential import exp_less
from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import (
    add_to,
    at_most,
    entry,
    lane_count,
    load,
    row_of,
    store,
    transpose_square,
    with_sign,
    zeros,
)
from lowdim.backends.precision import Array

#: Bytes in a vector along a tile's row, and in one across the block of vectors.
ROW_BYTES = 64
BLOCK_BYTES = 32
# Terms in one running sum: after a large term, each further one is rounded at that size.
_RUN = 132

formula = formulas.compiled(
    numba.njit(inline="always"), real=float, exp_less=exp_less, at_most=at_most, with_sign=with_sign
)


@kernel("in2 in2 out2 bool bool real real")
def distance_tile(
    left: Array, right: Array, out: Array, absolute: bool, decays: bool, gamma: float, offset: float
) -> None:
    """Four rows by one vector at a time. `left` and `right` are features by rows, padded."""
    zero = zeros(out, ROW_BYTES)
    step = lane_count(zero)
    height, width = out.shape
    rate, less = zero - gamma, zero + offset
    four = np.empty((left.shape[0], 4), left.dtype)  # in `left`, they would evict each other
    for i in range(0, height, 4):
        for feature in range(left.shape[0]):
            store(load(zero, left, feature, i, 4), four, feature, 0, 4)
        for j in range(0, width, step):
            s0 = s1 = s2 = s3 = zero
            # A loop each: with the test inside, LLVM computes both sums.
            for feature in range(left.shape[0] if absolute else 0):
                y = load(zero, right, feature, j, step)
                s0 = formula.add_absolute(s0, y - entry(four, feature, 0))
                s1 = formula.add_absolute(s1, y - entry(four, feature, 1))
                s2 = formula.add_absolute(s2, y - entry(four, feature, 2))
                s3 = formula.add_absolute(s3, y - entry(four, feature, 3))
            for feature in range(0 if absolute else left.shape[0]):
                y = load(zero, right, feature, j, step)
                s0 = formula.add_square(s0, y - entry(four, feature, 0))
                s1 = formula.add_square(s1, y - entry(four, feature, 1))
                s2 = formula.add_square(s2, y - entry(four, feature, 2))
                s3 = formula.add_square(s3, y - entry(four, feature, 3))
            if decays:
                s0, s1 = formula.decay(s0, rate, less), formula.decay(s1, rate, less)
                s2, s3 = formula.decay(s2, rate, less), formula.decay(s3, rate, less)
            # Rows past the end land on the last row, and are overwritten by it.
            store(s3, out, min(i + 3, height - 1), j, width - j)
            store(s2, out, min(i + 2, height - 1), j, width - j)
            store(s1, out, min(i + 1, height - 1), j, width - j)
            store(s0, out, i, j, width - j)


@kernel("out2 real in1 in2 real")
def exp_tile(
    tile: Array, scale: float, row_terms: Array, column_terms: Array, offset: float
) -> None:
    zero = zeros(tile, ROW_BYTES)
    height, width = tile.shape
    less = zero + offset
    for i in range(height):
        row_term = row_terms[i]
        for j in range(0, width, lane_count(zero)):
            terms = load(zero, column_terms, 0, j, width - j) + row_term
            inner = load(zero, tile, i, j, width - j)
            store(formula.expanded_decay(inner, scale, terms, less), tile, i, j, width - j)


@kernel("out2 real real")
def tanh_tile(tile: Array, gamma: float, coef0: float) -> None:
    zero = zeros(tile, ROW_BYTES)
    height, width = tile.shape
    for i in range(height):
        for j in range(0, width, lane_count(zero)):
            inner = load(zero, tile, i, j, width - j)
            store(formula.sigmoid(inner, gamma, coef0, zero + 1.0), tile, i, j, width - j)


@kernel("out2 real real int")
def power_tile(tile: Array, gamma: float, coef0: float, degree: int) -> None:
    zero = zeros(tile, ROW_BYTES)
    height, width = tile.shape
    for i in range(height):
        for j in range(0, width, lane_count(zero)):
            inner = load(zero, tile, i, j, width - j)
            store(formula.power(inner, gamma, coef0, degree, zero + 1.0), tile, i, j, width - j)


@kernel("in2 out2")
def square_tile(distances: Array, out: Array) -> None:
    zero = zeros(out, ROW_BYTES)
    height, width = out.shape
    for i in range(height):
        for j in range(0, width, lane_count(zero)):
            distance = load(zero, distances, i, j, width - j)
            store(formula.halved_square(distance), out, i, j, width - j)


@register_jitable
def mirror(tile: Array, out: Array) -> None:
    zero = zeros(tile, BLOCK_BYTES)
    step = lane_count(zero)
    height, width = tile.shape
    whole_rows, whole_columns = height - height % step, width - width % step
    for j in range(0, whole_columns, step):
        for i in range(0, whole_rows, step):
            transpose_square(zero, tile, i, j, out)
    for j in range(width):
        line = row_of(out, j, height)
        for i in range(whole_rows if j < whole_columns else 0, height):
            line[np.uint64(i)] = entry(tile, i, j)


@kernel("in2 out2")
def mirror_tile(tile: Array, out: Array) -> None:
    mirror(tile, out)


@kernel("in2 in2 out2")
def survey_tile(tile: Array, other: Array, out: Array) -> None:
    """By lane: the least of t, of -t and of -|t - other|, and NaN if an entry is not finite."""
    zero = zeros(tile, ROW_BYTES)
    step = lane_count(zero)
    height, width = tile.shape
    least = negated_most = negated_gap = poison = zero
    for i in range(height):
        for j in range(0, width, step):
            t = load(zero, tile, i, j, width - j)
            gap = t - load(zero, other, i, j, width - j)
            least, negated_most = at_most(least, t), at_most(negated_most, zero - t)
            negated_gap, poison = at_most(negated_gap, with_sign(gap, -1.0)), poison + gap * 0.0
    for row, lanes in enumerate((least, negated_most, negated_gap, poison)):
        store(lanes, out, row, 0, step)


@kernel("in2 in2 out2 bool in2 out2")
def add_products(
    tile: Array, right: Array, row_total: Array, both: bool, left: Array, column_total: Array
) -> None:
    """Both products from one reading of the tile, six rows at a time.

    BLAS would repack the tile for each, which costs as much as a narrow product itself.
    """
    zero = zeros(tile, BLOCK_BYTES)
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
    zero = zeros(tall, BLOCK_BYTES)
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
