"""Numba kernels whose loops LLVM vectorises unaided.

Their portable twins in `Backend` state what each computes.
"""

import math

from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import contiguous, entry
from lowdim.backends.precision import Array


@kernel("in2 out1:f8 out1:f8", reorder=True)
def tile_sums(tile: Array, row_sums: Array, column_sums: Array) -> None:
    columns = contiguous(column_sums)
    for i in range(tile.shape[0]):
        row = contiguous(tile[i])
        total = 0.0
        for j in range(row.size):
            total += row[j]
            columns[j] += row[j]
        row_sums[i] = total


@kernel("out2 in1:f8 in1:f8")
def center_tile(tile: Array, row_terms: Array, column_terms: Array) -> None:
    columns = contiguous(column_terms)
    for i in range(tile.shape[0]):
        row, term = contiguous(tile[i]), row_terms[i]
        for j in range(row.size):
            row[j] -= term + columns[j]


@kernel("in2 out2")
def mirror_tile(tile: Array, out: Array) -> None:
    """In bands of 16 rows, so that each cache line is fetched once."""
    height, width = tile.shape
    for start in range(0, height, 16):
        count = min(16, height - start)
        for j in range(width):
            for i in range(count):
                out[j, start + i] = entry(tile, start + i, j)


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
    start = contiguous(origin)
    for i in range(block.shape[0]):
        row, shifted = contiguous(block[i]), contiguous(out[i])
        for j in range(row.size):
            shifted[j] = row[j] - start[j]


@kernel("in2 in1:f8 out1:f8")
def shifted_sums(block: Array, origin: Array, out: Array) -> None:
    start, sums = contiguous(origin), contiguous(out)
    for i in range(block.shape[0]):
        row = contiguous(block[i])
        for j in range(row.size):
            sums[j] += row[j] - start[j]


@kernel("in2 out2:f8")
def column_moments(block: Array, out: Array) -> None:
    weight, origin = contiguous(out[0]), contiguous(out[1])
    offset, squares = contiguous(out[2]), contiguous(out[3])
    height, width = block.shape
    for j in range(width):
        for i in range(height):
            if not math.isnan(block[i, j]):
                origin[j] = block[i, j]
                break
    for i in range(height):
        row = contiguous(block[i])
        for j in range(width):
            gap = row[j] - origin[j]
            weight[j] += 0.0 if math.isnan(row[j]) else 1.0
            offset[j] += 0.0 if math.isnan(row[j]) else gap
    for j in range(width):
        offset[j] /= max(weight[j], 1.0)
    for i in range(height):
        row = contiguous(block[i])
        for j in range(width):
            gap = row[j] - origin[j] - offset[j]
            squares[j] += 0.0 if math.isnan(row[j]) else gap * gap
