"""CUDA kernels on tiles of a kernel matrix. Their portable twins state what each computes."""

import math
from typing import Any

import numpy as np
from numba import cuda

from lowdim.backends import formulas
from lowdim.backends.cuda.access import get, item, put
from lowdim.backends.cuda.variants import BATCH, THREADS, TILE_ENTRIES, TILE_THREADS
from lowdim.backends.precision import Array

# Set by `specialise`.
real: Any = np.float32
formula: Any = formulas
ABSOLUTE = DECAYS = SQUARE = EXPANDED = SIGMOID = POWER = CENTRE = False
SHIFT = RESCALE = FILL = GROUPS = False
ALIGNMENT = OFFSET = FEATURES = VECTORS = ROWS = RUN = 0

ACROSS, DOWN = TILE_THREADS
WIDE, TALL = TILE_ENTRIES
WIDTH = ACROSS * WIDE
HEIGHT = DOWN * TALL
STAGE = 16  # features in shared memory at once


def add_gap(total: Any, gap: Any) -> Any:
    return formula.add_absolute(total, gap) if ABSOLUTE else formula.add_square(total, gap)


def finish(total: Any, rate: Any) -> Any:
    if DECAYS:
        return formula.decay(total, rate, real(OFFSET))
    return formula.halved_square(total) if SQUARE else total


def distance_tile(
    left: Array, right: Array, row_terms: Array, column_terms: Array, out: Array, rate: float
) -> None:
    """A block makes HEIGHT x WIDTH entries, less their terms. A warp writes 32 neighbours."""
    down = cuda.shared.array((STAGE, HEIGHT), real, alignment=ALIGNMENT)
    across = cuda.shared.array((STAGE, WIDTH), real, alignment=ALIGNMENT)
    sums = cuda.local.array((TALL, WIDE), real)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    height, width = out.shape
    top, start = cuda.blockIdx.x * HEIGHT, cuda.blockIdx.y * WIDTH
    for a in range(TALL):
        for b in range(WIDE):
            sums[a, b] = 0
    for first in range(0, left.shape[0], STAGE):
        count = min(STAGE, left.shape[0] - first)
        for f in range(y, count, DOWN):
            for a in range(HEIGHT // ACROSS):
                i = x + a * ACROSS
                put(down, f, i, get(left, first + f, min(top + i, height - 1)))
            for b in range(WIDE):
                j = x + b * ACROSS
                put(across, f, j, get(right, first + f, min(start + j, width - 1)))
        cuda.syncthreads()
        for f in range(count):
            for a in range(TALL):
                for b in range(WIDE):
                    gap = get(down, f, y * TALL + a) - get(across, f, x + b * ACROSS)
                    sums[a, b] = add_gap(sums[a, b], gap)
        cuda.syncthreads()
    terms = cuda.local.array(WIDE, real)
    for b in range(WIDE):
        terms[b] = item(column_terms, min(start + x + b * ACROSS, width - 1))
    for a in range(TALL):
        i = top + y * TALL + a
        term = item(row_terms, min(i, height - 1))
        for b in range(WIDE):
            j = start + x + b * ACROSS
            entry = finish(sums[a, b], rate) - (term + terms[b])
            if (i < height) & (j < width):
                put(out, i, j, entry)


def distance_product(left: Array, right: Array, vectors: Array, parts: Array, rate: float) -> None:
    """A thread keeps ROWS rows in registers, and the columns pass through shared memory.

    The grid is over rows, shares of the columns, and groups of vectors. `parts` is shares by
    vectors by rows. Each run of columns is summed alone first, which keeps float32's digits.
    """
    points = cuda.shared.array((RUN, FEATURES), real, alignment=ALIGNMENT)
    weights = cuda.shared.array((RUN, VECTORS), real, alignment=ALIGNMENT)
    own = cuda.local.array((ROWS, FEATURES), real)
    run = cuda.local.array((ROWS, VECTORS), real)
    total = cuda.local.array((ROWS, VECTORS), real)
    t, share = cuda.threadIdx.x, cuda.blockIdx.y
    features, height = left.shape
    width, count = vectors.shape
    top, first = cuda.blockIdx.x * ROWS * THREADS, cuda.blockIdx.z * VECTORS
    for a in range(ROWS):
        i = min(top + a * THREADS + t, height - 1)
        for f in range(FEATURES):
            own[a, f] = get(left, f, i) if f < features else real(0)
        for v in range(VECTORS):
            total[a, v] = 0
    for start in range(share * RUN, width, parts.shape[0] * RUN):
        if t < RUN:
            j = min(start + t, width - 1)
            for f in range(FEATURES):
                put(points, t, f, get(right, f, j) if f < features else real(0))
            for v in range(VECTORS):
                is_inside = (start + t < width) & (first + v < count)
                put(weights, t, v, get(vectors, j, first + v) if is_inside else real(0))
        cuda.syncthreads()
        for a in range(ROWS):
            for v in range(VECTORS):
                run[a, v] = 0
        for j in range(RUN):
            for a in range(ROWS):
                distance = real(0)
                for f in range(FEATURES):
                    distance = add_gap(distance, own[a, f] - get(points, j, f))
                entry = finish(distance, rate)
                for v in range(VECTORS):
                    run[a, v] += entry * get(weights, j, v)
        for a in range(ROWS):
            for v in range(VECTORS):
                total[a, v] += run[a, v]
        cuda.syncthreads()
    for a in range(ROWS):
        i = top + a * THREADS + t
        for v in range(VECTORS):
            if (i < height) & (first + v < count):
                parts[share, first + v, i] = total[a, v]


def centred(entry: Any, row_terms: Array, column_terms: Array, i: int, j: int) -> Any:
    """A term's second row holds what rounding took from its first."""
    a = get(row_terms, 0, i)
    b = get(column_terms, 0, j)
    both = a + b
    taken = both - a
    lost = (a - (both - taken)) + (b - taken)  # exactly a + b - both
    return (entry - both) - (lost + (get(row_terms, 1, i) + get(column_terms, 1, j)))


def rescaled(entry: Any, terms: Array, j: int) -> Any:
    value = get(terms, 3, j) if FILL and math.isnan(entry) else np.float64(entry)
    return real((value - get(terms, 0, j)) * get(terms, 1, j) + get(terms, 2, j))


def map_tile(
    tile: Array,
    row_terms: Array,
    column_terms: Array,
    out: Array,
    first: float,
    second: float,
    degree: int,
) -> None:
    """One formula on each entry. A thread takes BATCH entries of a column."""
    entries = cuda.local.array(BATCH, real)
    height, width = out.shape
    down = cuda.blockDim.y
    blocks_across = (width + cuda.blockDim.x - 1) // cuda.blockDim.x
    top = cuda.blockIdx.x // blocks_across * down * BATCH + cuda.threadIdx.y
    j = cuda.blockIdx.x % blocks_across * cuda.blockDim.x + cuda.threadIdx.x
    if j >= width:
        return
    for k in range(BATCH):
        i = min(top + k * down, height - 1)
        entry = get(tile, i, j)
        if EXPANDED:
            squares = get(row_terms, 0, i) + get(column_terms, 0, j)
            entry = formula.expanded_decay(entry, first, squares, second)
        elif SIGMOID:
            entry = formula.sigmoid(entry, first, second, real(1))
        elif SQUARE:
            entry = formula.halved_square(entry)
        elif CENTRE:
            entry = centred(entry, row_terms, column_terms, i, j)
        elif SHIFT:
            entry = real(entry - get(column_terms, 0, j))
        elif GROUPS:
            entry = real(entry - get(column_terms, get(row_terms, 0, i), j))
        elif RESCALE or FILL:
            entry = rescaled(entry, column_terms, j)
        entries[k] = entry
    for k in range(BATCH):
        entry = entries[k]
        if POWER:  # its loop would come between the reads
            entry = formula.power(entry, first, second, degree, real(1))
        if top + k * down < height:
            put(out, top + k * down, j, entry)
