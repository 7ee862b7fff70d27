"""Numba kernels that put rows into groups, and sum the groups.

Their portable twins in `Backend` state what each computes.
"""

import math

import numpy as np
from numba.extending import register_jitable

from lowdim.backends.cpu.gram_kernels import ROW_BYTES, formula, mirror
from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import (
    at_most,
    entry,
    if_less,
    lane_count,
    load,
    prefetch,
    row_of,
    store,
    zeros,
)
from lowdim.backends.precision import Array

_PANEL_BYTES = 24_000


@register_jitable(inline="always")
def _larger(left: Array, right: Array) -> Array:
    return if_less(left, right, right, left)


@kernel("in2 in2 out2")
def nearest(block: Array, centres: Array, out: Array) -> None:
    """One row in each lane, against four centres at a time.

    `out` gets the labels as whole floats, the least squares and, if it has room, the second least.
    """
    zero = zeros(block, ROW_BYTES)
    step, (height, width), last = lane_count(zero), block.shape, centres.shape[0] - 1
    rows = step * max(1, min(16, _PANEL_BYTES // (ROW_BYTES * width)))
    # Spreads the reading of the next panel over this one's work.
    ahead, has_second = -(-step // (last // 4 + 1)), out.shape[0] > 2
    panel = np.zeros((width, rows), block.dtype)
    for start in range(0, height, rows):
        count = min(rows, height - start)
        mirror(block[start : start + count], panel)
        for i in range(0, count, step):
            best, second, label = zero + math.inf, zero + math.inf, zero
            for c in range(0, last + 1, 4):
                c1, c2, c3 = min(c + 1, last), min(c + 2, last), min(c + 3, last)
                s0 = s1 = s2 = s3 = zero
                if c + 2 > last:  # the last one or two
                    s2 = s3 = zero + math.inf
                    for feature in range(width):
                        prefetch(block, start + rows + i, (c // 4 * width + feature) * ahead)
                        x = load(zero, panel, feature, i, step)
                        s0 = formula.add_square(s0, x - entry(centres, c, feature))
                        s1 = formula.add_square(s1, x - entry(centres, c1, feature))
                for feature in range(0 if c + 2 > last else width):
                    prefetch(block, start + rows + i, (c // 4 * width + feature) * ahead)
                    x = load(zero, panel, feature, i, step)
                    s0 = formula.add_square(s0, x - entry(centres, c, feature))
                    s1 = formula.add_square(s1, x - entry(centres, c1, feature))
                    s2 = formula.add_square(s2, x - entry(centres, c2, feature))
                    s3 = formula.add_square(s3, x - entry(centres, c3, feature))
                if has_second:  # centres past the last repeat it
                    s1 = s1 if c1 > c else zero + math.inf
                    s3 = s3 if c3 > c2 else zero + math.inf
                    low, high = at_most(s0, s1), at_most(s2, s3)
                    inner = at_most(_larger(s0, s1), _larger(s2, s3))
                    inner, low = at_most(inner, _larger(low, high)), at_most(low, high)
                    second = at_most(at_most(second, inner), _larger(best, low))
                label, best = if_less(s0, best, zero + c, label), at_most(best, s0)
                label, best = if_less(s1, best, zero + c1, label), at_most(best, s1)
                label, best = if_less(s2, best, zero + c2, label), at_most(best, s2)
                label, best = if_less(s3, best, zero + c3, label), at_most(best, s3)
            store(label, out, 0, start + i, count - i)
            store(best, out, 1, start + i, count - i)
            if has_second:
                store(second, out, 2, start + i, count - i)


@kernel("in2 in1:i4 in2:f8 in1:f8 out2:f8")
def group_sums(block: Array, labels: Array, origins: Array, weights: Array, out: Array) -> None:
    width, is_weighted, last = block.shape[1], weights.size > 0, origins.shape[0] - 1
    # Sums of float32 values keep their digits in float64, so one origin can come off at the end.
    is_plain = width >= 4 and block.itemsize == 4 and not (is_weighted or last)
    for i in range(block.shape[0]):
        group = entry(labels, 0, i)
        weight = weights[i] if is_weighted else 1.0
        row, sums = row_of(block, i, width), row_of(out, group, width + 1)
        origin = row_of(origins, min(group, last), width)
        if width < 4:  # too short to pay for the vector loop's set-up
            sums[0] += weight * (row[0] - origin[0])
            if width > 1:
                sums[1] += weight * (row[1] - origin[1])
            if width > 2:
                sums[2] += weight * (row[2] - origin[2])
        elif is_plain:
            for j in range(width):
                sums[j] += row[j]
        else:
            for j in range(width):
                sums[j] += weight * (row[j] - origin[j])
        sums[np.uint64(width)] += weight
    for group in range(out.shape[0] if is_plain else 0):
        for j in range(width):
            out[group, j] -= out[group, width] * origins[0, j]


@kernel("in2 in1:i4 in2:f8 out2")
def shift_groups(block: Array, labels: Array, origins: Array, out: Array) -> None:
    width = block.shape[1]
    for i in range(block.shape[0]):
        row, shifted = row_of(block, i, width), row_of(out, i, width)
        origin = row_of(origins, labels[i], width)
        for j in range(width):
            shifted[j] = row[j] - origin[j]


@kernel("in2 out2:f8 in2:f8 in1:f8 in1:f8 bool", reorder=True)
def train_online(
    block: Array, nodes: Array, positions: Array, rates: Array, radii: Array, unit: bool
) -> None:
    """Each row in turn pulls the nearest node, and those around it on the grid, towards itself."""
    width = block.shape[1]
    for i in range(block.shape[0]):
        row, winner, best = row_of(block, i, width), 0, math.inf
        for node in range(nodes.shape[0]):
            weights, square = row_of(nodes, node, width), 0.0
            for j in range(width):
                square += (row[j] - weights[j]) ** 2
            if square < best:
                winner, best = node, square
        for node in range(nodes.shape[0]):
            apart = (positions[node, 0] - positions[winner, 0]) ** 2
            apart += (positions[node, 1] - positions[winner, 1]) ** 2
            if apart > 32 * radii[i] ** 2:
                continue
            pull = rates[i] * math.exp(-apart / (2 * radii[i] ** 2)) if apart else rates[i]
            weights, square = row_of(nodes, node, width), 0.0
            for j in range(width):
                weights[j] += pull * (row[j] - weights[j])
                square += weights[j] ** 2
            if unit and square > 0:
                scale = 1 / math.sqrt(square)
                for j in range(width):
                    weights[j] *= scale
