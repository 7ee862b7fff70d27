"""CUDA kernels for products with a block of rows, which they read once and never copy."""

from typing import Any

import numpy as np
from numba import cuda

from lowdim.backends import formulas
from lowdim.backends.cuda.access import get, item, put
from lowdim.backends.cuda.variants import BLOCK_ROWS, PATCH, QUAD, THREADS
from lowdim.backends.precision import Array

# Set by `specialise`.
real: Any = np.float32
formula: Any = formulas
NEAREST = SCORES = False
ALIGNMENT = VECTORS = LINE = STAGED_QUADS = 0

OWN_ROWS = BLOCK_ROWS // THREADS
PADDED_ROWS = BLOCK_ROWS + 1  # staggers the features over the memory banks
READS = 16  # that a thread starts before it stores the first


def stage_rows(block: Array, origin: Array, top: int, feature: int, rows: Array) -> None:
    """This thread's part of LINE features of the block's rows. A warp reads whole cache lines."""
    values = cuda.local.array(READS, real)
    down = THREADS // LINE
    centre = item(origin, feature) if SCORES else 0.0
    for batch in range(BLOCK_ROWS // (down * READS)):
        first = batch * down * READS + cuda.threadIdx.x // LINE
        for k in range(READS):
            values[k] = get(block, min(top + first + k * down, block.shape[0] - 1), feature)
        for k in range(READS):
            value = real(values[k] - centre) if SCORES else values[k]
            put(rows, cuda.threadIdx.x % LINE, first + k * down, value)


def compare_rows(block: Array, origin: Array, centres: Array, labels: Array, out: Array) -> None:
    """Each row's squared distances from the centres, or its scores along them about `origin`.

    The grid is over rows, and over consecutive shares of the centres. With NEAREST, `labels` and
    `out` are rows by shares, and get only the first least distance of each share.
    """
    rows = cuda.shared.array((LINE, PADDED_ROWS), real)
    staged = cuda.shared.array((LINE, VECTORS), real, alignment=ALIGNMENT)
    sums = cuda.local.array((OWN_ROWS, VECTORS), real)
    least = cuda.local.array(OWN_ROWS, real)
    nearest = cuda.local.array(OWN_ROWS, np.int32)
    t = cuda.threadIdx.x
    share = cuda.blockIdx.y
    height, features = block.shape
    count = centres.shape[0]
    top = cuda.blockIdx.x * BLOCK_ROWS
    groups = (count + VECTORS - 1) // VECTORS
    first_group = share * groups // cuda.gridDim.y
    for a in range(OWN_ROWS):
        least[a] = np.inf
        nearest[a] = 0
    for group in range(first_group, (share + 1) * groups // cuda.gridDim.y):
        first = group * VECTORS
        for a in range(OWN_ROWS):
            for v in range(VECTORS):
                sums[a, v] = 0
        for start in range(0, features, LINE):
            feature = start + t % LINE
            if feature < features:
                if group == first_group or features > LINE:
                    stage_rows(block, origin, top, feature, rows)
                for k in range(VECTORS * LINE // THREADS):
                    v = t // LINE + k * (THREADS // LINE)
                    put(staged, t % LINE, v, get(centres, min(first + v, count - 1), feature))
            cuda.syncthreads()
            for f in range(min(LINE, features - start)):
                for a in range(OWN_ROWS):
                    own = get(rows, f, t + a * THREADS)
                    for v in range(VECTORS):
                        if SCORES:
                            sums[a, v] += own * get(staged, f, v)
                        else:
                            sums[a, v] = formula.add_square(sums[a, v], own - get(staged, f, v))
            cuda.syncthreads()
        for a in range(OWN_ROWS):
            i = top + t + a * THREADS
            for v in range(VECTORS):
                if NEAREST:  # the copies of the last centre, which pad a group, never win
                    if sums[a, v] < least[a]:
                        least[a] = sums[a, v]
                        nearest[a] = first + v
                elif (i < height) & (first + v < count):
                    put(out, i, first + v, sums[a, v])
    for a in range(OWN_ROWS):
        i = top + t + a * THREADS
        if NEAREST and i < height:
            put(labels, i, share, nearest[a])
            put(out, i, share, least[a])


def shifted_scatter(block: Array, origin: Array, parts: Array) -> None:
    """The lower triangle of the scatter matrix of block - origin, in patches of PATCH x PATCH.

    A team has a thread for each patch, and takes some of the staged rows. `parts` is blocks by
    teams by a patch's entries by patches. A patch's side is a QUAD of features from each half of
    the padded row, so that neighbouring threads read neighbouring memory.
    """
    staged = cuda.shared.array((STAGED_QUADS, QUAD), real, alignment=ALIGNMENT)
    values = cuda.local.array(READS, real)
    sums = cuda.local.array((PATCH, PATCH), real)
    sides = cuda.local.array((2, PATCH), real)
    t = cuda.threadIdx.x
    height, width = block.shape
    _, teams, _, patches = parts.shape
    half = (width + PATCH - 1) // PATCH  # in quads
    pitch = 2 * half
    down = cuda.blockDim.x // (pitch * QUAD)
    stage = down * LINE
    # The feature that this thread stages, and the patch that it sums.
    feature = min(t % (pitch * QUAD), width - 1)
    y = t // (pitch * QUAD)
    centre = item(origin, feature)
    team = t // patches
    patch = t % patches
    row = 0
    column = patch
    while column > row:
        row += 1
        column -= row
    for a in range(PATCH):
        for b in range(PATCH):
            sums[a, b] = 0
    for top in range(cuda.blockIdx.x * stage, height, cuda.gridDim.x * stage):
        for batch in range(LINE // READS):
            first = y + batch * READS * down
            if y < down:
                for k in range(READS):
                    values[k] = get(block, min(top + first + k * down, height - 1), feature)
                for k in range(READS):
                    value = real(values[k] - centre) if top + first + k * down < height else real(0)
                    put(staged, (batch * READS + k) * down * pitch + t // QUAD, t % QUAD, value)
        cuda.syncthreads()
        start = (team if team < teams else stage) * pitch
        while start < stage * pitch:
            for k in range(PATCH):
                sides[0, k] = get(staged, start + k // QUAD * half + row, k % QUAD)
                sides[1, k] = get(staged, start + k // QUAD * half + column, k % QUAD)
            for a in range(PATCH):
                for b in range(PATCH):
                    sums[a, b] += sides[0, a] * sides[1, b]
            start += teams * pitch
        cuda.syncthreads()
    if team < teams:
        own = parts[cuda.blockIdx.x, team]
        for a in range(PATCH):
            for b in range(PATCH):
                put(own, a * PATCH + b, patch, sums[a, b])
