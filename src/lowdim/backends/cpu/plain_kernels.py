"""Numba kernels whose loops LLVM vectorises unaided.

Their portable twins in `Backend` state what each computes.
"""

import math

import numpy as np

from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import row_of
from lowdim.backends.precision import Array


@kernel("in2 out1:f8 out1:f8", reorder=True)
def tile_sums(tile: Array, row_sums: Array, column_sums: Array) -> None:
    columns = row_of(column_sums, 0, column_sums.size)
    for i in range(tile.shape[0]):
        row = row_of(tile, i, tile.shape[1])
        total = 0.0
        for j in range(row.size):
            total += row[j]
            columns[j] += row[j]
        row_sums[i] = total


@kernel("in2 out1:f8", reorder=True)
def row_squares(block: Array, out: Array) -> None:
    for i in range(block.shape[0]):
        row, total = row_of(block, i, block.shape[1]), 0.0
        for j in range(row.size):
            total += np.float64(row[j]) ** 2
        out[i] = total


@kernel("out2 in1:f8 in1:f8")
def center_tile(tile: Array, row_terms: Array, column_terms: Array) -> None:
    columns = row_of(column_terms, 0, column_terms.size)
    for i in range(tile.shape[0]):
        row, term = row_of(tile, i, tile.shape[1]), row_terms[i]
        for j in range(row.size):
            row[j] -= term + columns[j]


@kernel("in1 int int int out2")
def condensed_tile(condensed: Array, size: int, top: int, left: int, out: Array) -> None:
    for i in range(out.shape[0]):
        row = top + i
        start = row * (2 * size - row - 3) // 2 - 1 + left
        above = max(0, row + 1 - left)  # from here on, the row is one run of the triangle
        for j in range(min(above, out.shape[1])):
            column = left + j
            position = column * (2 * size - column - 3) // 2 + row - 1
            out[i, j] = condensed[position] if column < row else 0
        run, target = condensed[start + above : start + out.shape[1]], out[i, above:]
        for j in range(target.size):
            target[j] = run[j]


def _shift(block: Array, origin: Array, out: Array) -> None:
    start = row_of(origin, 0, origin.size)
    for i in range(block.shape[0]):
        row, shifted = row_of(block, i, block.shape[1]), row_of(out, i, block.shape[1])
        for j in range(row.size):
            shifted[j] = row[j] - start[j]


shift = kernel("in2 in1:f8 out2")(_shift)
widening_shift = kernel("in2:f4 in1:f8 out2")(_shift)


@kernel("in2 in1:f8 out1:f8")
def shifted_sums(block: Array, origin: Array, out: Array) -> None:
    start, sums = row_of(origin, 0, origin.size), row_of(out, 0, out.size)
    for i in range(block.shape[0]):
        row = row_of(block, i, block.shape[1])
        for j in range(row.size):
            sums[j] += row[j] - start[j]


@kernel("in2 out2:f8")
def column_moments(block: Array, out: Array) -> None:
    height, width = block.shape
    weight, origin = row_of(out, 0, width), row_of(out, 1, width)
    offset, squares = row_of(out, 2, width), row_of(out, 3, width)
    for j in range(width):
        for i in range(height):
            if not math.isnan(block[i, j]):
                origin[j] = block[i, j]
                break
    for i in range(height):
        row = row_of(block, i, block.shape[1])
        for j in range(width):
            gap = row[j] - origin[j]
            weight[j] += 0.0 if math.isnan(row[j]) else 1.0
            offset[j] += 0.0 if math.isnan(row[j]) else gap
    for j in range(width):
        offset[j] /= max(weight[j], 1.0)
    for i in range(height):
        row = row_of(block, i, block.shape[1])
        for j in range(width):
            gap = row[j] - origin[j] - offset[j]
            squares[j] += 0.0 if math.isnan(row[j]) else gap * gap


@kernel("in2 in2:f8 bool out2")
def rescale(block: Array, terms: Array, fills: bool, out: Array) -> bool:
    width, is_finite = block.shape[1], True
    origin, factor, offset = (
        row_of(terms, 0, width),
        row_of(terms, 1, width),
        row_of(terms, 2, width),
    )
    filling = row_of(terms, 3, width)
    for i in range(block.shape[0]):
        row, target = row_of(block, i, width), row_of(out, i, width)
        for j in range(width):
            filled = filling[j]
            value = filled if fills & math.isnan(row[j]) else row[j]
            target[j] = (value - origin[j]) * factor[j] + offset[j]
            is_finite &= math.isfinite(target[j])
    return is_finite
