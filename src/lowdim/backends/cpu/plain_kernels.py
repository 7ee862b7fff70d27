"""Numba kernels whose loops LLVM vectorises unaided.

Their portable twins in `Backend` state what each computes.
"""

import math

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
        for j in range(out.shape[1]):
            low, high = min(top + i, left + j), max(top + i, left + j)
            position = low * (2 * size - low - 3) // 2 + high - 1
            out[i, j] = condensed[position] if low < high else 0


@kernel("in1 in1:i8 in1:i8 in1 in1:i8 in1:i8 bool out2")
def sparse_distance_tile(
    left: Array,
    left_columns: Array,
    left_starts: Array,
    right: Array,
    right_columns: Array,
    right_starts: Array,
    absolute: bool,
    out: Array,
) -> None:
    """Sums of absolute or squared differences between CSR rows with sorted columns."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            a, a_end = left_starts[i], left_starts[i + 1]
            b, b_end = right_starts[j], right_starts[j + 1]
            total = 0.0
            while a < a_end or b < b_end:
                from_left = b == b_end or (a < a_end and left_columns[a] <= right_columns[b])
                from_right = a == a_end or (b < b_end and right_columns[b] <= left_columns[a])
                gap = (left[a] if from_left else 0.0) - (right[b] if from_right else 0.0)
                total += abs(gap) if absolute else gap * gap
                a += from_left
                b += from_right
            out[i, j] = total


@kernel("in2 in1:f8 out2")
def shift(block: Array, origin: Array, out: Array) -> None:
    start = row_of(origin, 0, origin.size)
    for i in range(block.shape[0]):
        row, shifted = row_of(block, i, block.shape[1]), row_of(out, i, block.shape[1])
        for j in range(row.size):
            shifted[j] = row[j] - start[j]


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
