"""CUDA kernels for sums down the columns of a block, in float64.

A thread keeps to one column. The grid's last axis is over shares of the rows, each with its own
partial sums. An empty array of weights means that all are 1.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from lowdim.backends.cuda.access import get, item, put
from lowdim.backends.cuda.variants import BATCH, BLOCK_GROUPS, STREAM_THREADS
from lowdim.backends.precision import Array

# Set by `specialise`.
real: Any = np.float32
MOMENTS = False

POWERS = 3
MARKED_ROWS = 16  # for each thread at a time


def weight_of(weights: Array, i: int) -> Any:
    return item(weights, i) if weights.shape[0] else 1.0


def write_totals(sums: Array, first: int, count: int, column: int, out: Array) -> None:
    """Adds up `count` rows of `sums` over the threads of each column, into `out` from `first`."""
    cuda.syncthreads()
    if column < out.shape[1]:
        for term in range(cuda.threadIdx.y, count, cuda.blockDim.y):
            total = 0.0
            for y in range(cuda.blockDim.y):
                total += get(sums, term, y * cuda.blockDim.x + cuda.threadIdx.x)
            put(out, first + term, column, total)


def column_sums(block: Array, origin: Array, weights: Array, parts: Array) -> None:
    """Sums of g = block - origin; with MOMENTS, the weighted sums of g, g^2 and 1, NaN apart.

    `parts` is shares by those sums by columns.
    """
    sums = cuda.shared.array((POWERS, STREAM_THREADS), np.float64)
    values = cuda.local.array(BATCH, real)
    height, width = block.shape
    down = cuda.blockDim.y
    share = cuda.blockIdx.y
    column = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    j = min(column, width - 1)
    centre = item(origin, j)
    gaps = squares = weight = 0.0
    step = down * BATCH
    for top in range(share * step + cuda.threadIdx.y, height, cuda.gridDim.y * step):
        for k in range(BATCH):
            values[k] = get(block, min(top + k * down, height - 1), j)
        for k in range(BATCH):
            i = top + k * down
            gap = values[k] - centre
            if not MOMENTS:
                gaps += gap if i < height else 0.0
            elif i < height and not math.isnan(values[k]):
                own = weight_of(weights, i)
                gaps += own * gap
                squares += own * gap * gap
                weight += own
    t = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    put(sums, 0, t, gaps)
    put(sums, 1, t, squares)
    put(sums, 2, t, weight)
    write_totals(sums, 0, parts.shape[1], column, parts[share])


def group_sums(block: Array, labels: Array, origins: Array, weights: Array, parts: Array) -> None:
    """Each group's weighted sum of rows less its origin, and in one more column its weight.

    A block marks the rows of its BLOCK_GROUPS groups, a bit for each, and reads only those.
    `parts` is shares by groups by columns.
    """
    sums = cuda.shared.array((BLOCK_GROUPS, STREAM_THREADS), np.float64)
    marks = cuda.shared.array((1, STREAM_THREADS), np.int32)
    height, width = block.shape
    ranges = (parts.shape[1] + BLOCK_GROUPS - 1) // BLOCK_GROUPS
    first = cuda.blockIdx.x % ranges * BLOCK_GROUPS
    column = cuda.blockIdx.x // ranges * cuda.blockDim.x + cuda.threadIdx.x
    j = min(column, width - 1)
    threads = cuda.blockDim.x * cuda.blockDim.y
    t = cuda.threadIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    share = cuda.blockIdx.y
    end = (share + 1) * height // cuda.gridDim.y
    for place in range(BLOCK_GROUPS):
        put(sums, place, t, 0.0)
    for top in range(share * height // cuda.gridDim.y, end, threads * MARKED_ROWS):
        bits = 0
        for k in range(MARKED_ROWS):
            i = top + k * threads + t
            place = item(labels, min(i, end - 1)) - first
            bits |= ((i < end) & (place >= 0) & (place < BLOCK_GROUPS)) << k
        put(marks, 0, t, bits)
        cuda.syncthreads()
        # One loop over all marked rows keeps the threads of a warp in step.
        marker = cuda.threadIdx.y
        bits = get(marks, 0, marker)
        while True:
            while bits == 0 and marker + cuda.blockDim.y < threads:
                marker += cuda.blockDim.y
                bits = get(marks, 0, marker)
            if bits == 0:
                break
            i = top + (cuda.ffs(bits) - 1) * threads + marker
            bits &= bits - 1
            value = get(block, i, j)
            label = item(labels, i)
            centre = get(origins, min(label, origins.shape[0] - 1), j)
            gap = value - centre if column < width else 1.0
            put(sums, label - first, t, get(sums, label - first, t) + weight_of(weights, i) * gap)
        cuda.syncthreads()
    write_totals(sums, first, min(BLOCK_GROUPS, parts.shape[1] - first), column, parts[share])
