"""Numba kernels on CSR matrices, given as their values, sorted columns and row starts."""

import math

import numpy as np

from lowdim.backends.cpu.gram_kernels import BLOCK_BYTES
from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import add_to, entry, lane_count, load, row_of, zeros
from lowdim.backends.precision import Array


@kernel("in1 in1:i4 in1:i8 in2 out2 bool")
def product(
    values: Array, columns: Array, starts: Array, vectors: Array, out: Array, transposed: bool
) -> None:
    """out += matrix @ vectors, or its transpose's. The vectors come in whole multiples."""
    zero = zeros(out, BLOCK_BYTES)
    step, width = lane_count(zero), out.shape[1]
    for i in range(starts.size - 1):
        for c in range(0, width, step):
            if transposed:
                u = load(zero, vectors, i, c, step)
                for k in range(starts[i], starts[i + 1]):
                    add_to(u * entry(values, 0, k), out, entry(columns, 0, k), c, True)
            else:
                total = zero
                for k in range(starts[i], starts[i + 1]):
                    u = load(zero, vectors, entry(columns, 0, k), c, step)
                    total = total + u * entry(values, 0, k)
                add_to(total, out, i, c, True)


@kernel("in1 in1:i4 in1:i8 in2 in2 in1 out2")
def scatter_product(
    values: Array,
    columns: Array,
    starts: Array,
    vectors: Array,
    offset: Array,
    weights: Array,
    out: Array,
) -> None:
    zero = zeros(out, BLOCK_BYTES)
    step, (height, width) = lane_count(zero), out.shape
    for i in range(starts.size - 1):
        first, stop = starts[i], starts[i + 1]
        for c in range(0, width, step):
            score = zero
            for k in range(first, stop):
                u = load(zero, vectors, entry(columns, 0, k), c, step)
                score = score + u * entry(values, 0, k)
            score = (score - load(zero, offset, 0, c, step)) * (weights[i] if weights.size else 1.0)
            for k in range(first, stop):
                add_to(score * entry(values, 0, k), out, entry(columns, 0, k), c, True)
            add_to(score, out, height - 1, c, True)


@kernel("in1 in1:i4 in1:i8 in1 in1:i4 in1:i8 bool out2")
def distance_tile(
    left: Array,
    left_columns: Array,
    left_starts: Array,
    right: Array,
    right_columns: Array,
    right_starts: Array,
    absolute: bool,
    out: Array,
) -> None:
    """Sums of absolute or squared differences between rows."""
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


@kernel("in1 in1:i4 in1:i8 in1:i4 in2:f8 in1:f8 out2:f8 out2:f8")
def group_sums(
    values: Array,
    columns: Array,
    starts: Array,
    labels: Array,
    origins: Array,
    weights: Array,
    out: Array,
    filled: Array,
) -> None:
    """The twin of `sparse_groups.shifted_sums`."""
    width = out.shape[1]
    for i in range(labels.size):
        weight = weights[i] if weights.size else 1.0
        sums = row_of(out, labels[i], width)
        totals = row_of(filled, labels[i], width)
        origin = row_of(origins, min(labels[i], origins.shape[0] - 1), width)
        for k in range(starts[i], starts[i + 1]):
            column = np.uint32(entry(columns, 0, k))
            sums[column] += weight * (entry(values, 0, k) - origin[column])
            totals[column] += weight


@kernel("in1 in1:i4 in1:i8 in1 in1:i8 in1:i8 out1:f8")
def squared_differences(
    values: Array,
    columns: Array,
    starts: Array,
    centre: Array,
    order: Array,
    rows: Array,
    out: Array,
) -> None:
    """out[rows] = |row - centre|^2, given the centre's nonzero columns in `order` of size.

    The absent columns add the centre's squares up to the largest of them, less the stored ones
    among those. Each of these is smaller than the result, so nothing cancels.
    """
    ranks = np.zeros(centre.size, np.int32)
    sums = np.zeros(order.size + 1)
    for rank in range(order.size):
        ranks[order[rank]] = rank
        sums[rank + 1] = sums[rank] + centre[order[rank]] ** 2
    last_row = np.full(centre.size, -1, np.int32)
    for i in rows:
        for k in range(starts[i], starts[i + 1]):
            last_row[np.uint32(columns[k])] = i
        stop = order.size
        while stop and last_row[order[stop - 1]] == i:
            stop -= 1
        total = sums[stop]
        for k in range(starts[i], starts[i + 1]):
            column = np.uint32(columns[k])
            counted = centre[column] if ranks[column] < stop else 0.0
            total += (values[k] - centre[column]) ** 2 - counted**2
        out[i] = total


@kernel("in1 in1:i8 in2:f8 in1:f8 out1:i4 out1:f8")
def nearest(
    values: Array, starts: Array, products: Array, squares: Array, labels: Array, least: Array
) -> None:
    """Given the rows' `products` with the centres, and the centres' squared lengths."""
    for i in range(labels.size):
        own, label, best = 0.0, 0, math.inf
        for k in range(starts[i], starts[i + 1]):
            own += entry(values, 0, k) ** 2
        for centre in range(squares.size):
            partial = entry(squares, 0, centre) - 2 * entry(products, i, centre)
            label, best = (centre, partial) if partial < best else (label, best)
        labels[i], least[i] = label, 0.0 if -math.inf < own + best < 0 else own + best
