"""Numba kernels that make tiles of a Gram matrix.

Their portable twins in `Backend` state what each computes.
"""

import numba
import numpy as np
from numba.extending import register_jitable

from lowdim.backends import formulas
from lowdim.backends.cpu.exponential import exp_less
from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import (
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
