"""Numba CUDA kernels. Their portable twins in `Backend` state what each computes.

Arrays may have any strides, and a grid may be larger than its work. There are no atomics, so sums
are repeatable. float32 kernels use no float64, which most cards run at 1/64 of the speed.
"""

from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda

from lowdim.backends import formulas
from lowdim.backends.cuda.variants import (
    ENTRYWISE,
    RUN,
    THREADS,
    TILE_ENTRIES,
    TILE_THREADS,
    Variant,
)
from lowdim.backends.precision import Array, Precision

# A `Variant` sets these in a copy of the module's names, where Numba takes them as constants.
real: Any = np.float32
formula: Any = formulas
ABSOLUTE = DECAYS = SQUARE = EXPANDED = SIGMOID = POWER = CENTRE = SHIFT = False
OFFSET = FEATURES = VECTORS = ROWS = STAGED = 0

ACROSS, DOWN = TILE_THREADS
WIDE, TALL = TILE_ENTRIES
WIDTH, HEIGHT = ACROSS * WIDE, DOWN * TALL
STAGE = 16  # features in shared memory at once
PADDED_RUN = RUN + 1  # staggers the rows over the memory banks


def get(array: Array, i: int, j: int) -> Any:
    """Unsigned indices spare the test for negative ones, which costs more than most formulas."""
    return array[np.uint64(i), np.uint64(j)]


def put(array: Array, i: int, j: int, value: Any) -> None:
    array[np.uint64(i), np.uint64(j)] = value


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
    down = cuda.shared.array((STAGE, HEIGHT), real)
    across = cuda.shared.array((STAGE, WIDTH), real)
    sums = cuda.local.array((TALL, WIDE), real)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    height, width = out.shape
    top, start = cuda.blockIdx.x * HEIGHT, cuda.blockIdx.y * WIDTH
    if top >= height:
        return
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
        terms[b] = get(column_terms, 0, min(start + x + b * ACROSS, width - 1))
    for a in range(TALL):
        i = top + y * TALL + a
        term = get(row_terms, 0, min(i, height - 1))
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
    points = cuda.shared.array((STAGED, FEATURES), real)
    weights = cuda.shared.array((STAGED, VECTORS), real)
    own = cuda.local.array((ROWS, FEATURES), real)
    run = cuda.local.array((ROWS, VECTORS), real)
    total = cuda.local.array((ROWS, VECTORS), real)
    t, share = cuda.threadIdx.x, cuda.blockIdx.y
    features, height = left.shape
    width, count = vectors.shape
    top, first = cuda.blockIdx.x * ROWS * THREADS, cuda.blockIdx.z * VECTORS
    if top >= height:
        return
    for a in range(ROWS):
        i = min(top + a * THREADS + t, height - 1)
        for f in range(FEATURES):
            own[a, f] = get(left, f, i) if f < features else real(0)
        for v in range(VECTORS):
            total[a, v] = 0
    for start in range(share * STAGED, width, parts.shape[0] * STAGED):
        if t < STAGED:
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
        for j in range(STAGED):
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


def tile_product(tile: Array, vectors: Array, parts: Array) -> None:
    """`distance_product` for a stored tile. Neighbouring threads read neighbouring entries."""
    entries = cuda.shared.array((THREADS, PADDED_RUN), real)
    weights = cuda.shared.array((RUN, VECTORS), real)
    run = cuda.local.array(VECTORS, real)
    total = cuda.local.array(VECTORS, real)
    t, share = cuda.threadIdx.x, cuda.blockIdx.y
    height, width = tile.shape
    count = vectors.shape[1]
    top, first = cuda.blockIdx.x * THREADS, cuda.blockIdx.z * VECTORS
    if top >= height:
        return
    i0, j0, di, dj = t, 0, 0, 1
    if abs(tile.strides[1]) <= abs(tile.strides[0]):
        i0, j0, di, dj = t // RUN, t % RUN, THREADS // RUN, 0
    for v in range(VECTORS):
        total[v] = 0
    for start in range(share * RUN, width, parts.shape[0] * RUN):
        for k in range(RUN):
            i, j = i0 + k * di, j0 + k * dj
            put(entries, i, j, get(tile, min(top + i, height - 1), min(start + j, width - 1)))
        for k in range(t, RUN * VECTORS, THREADS):
            j, v = k // VECTORS, k % VECTORS
            is_inside = (start + j < width) & (first + v < count)
            put(weights, j, v, get(vectors, start + j, first + v) if is_inside else real(0))
        cuda.syncthreads()
        for v in range(VECTORS):
            run[v] = 0
        for j in range(RUN):
            for v in range(VECTORS):
                run[v] += get(entries, t, j) * get(weights, j, v)
        for v in range(VECTORS):
            total[v] += run[v]
        cuda.syncthreads()
    for v in range(VECTORS):
        if (top + t < height) & (first + v < count):
            parts[share, first + v, top + t] = total[v]


def map_tile(
    tile: Array,
    row_terms: Array,
    column_terms: Array,
    out: Array,
    first: float,
    second: float,
    degree: int,
) -> None:
    """One formula on each entry. A term's second row holds what rounding took from its first."""
    column, row = cuda.threadIdx.x, cuda.threadIdx.y
    column, columns = column + cuda.blockIdx.y * cuda.blockDim.x, cuda.gridDim.y * cuda.blockDim.x
    row, rows = row + cuda.blockIdx.x * cuda.blockDim.y, cuda.gridDim.x * cuda.blockDim.y
    for j in range(column, out.shape[1], columns):
        for i in range(row, out.shape[0], rows):
            entry = get(tile, i, j)
            if EXPANDED:
                squares = get(row_terms, 0, i) + get(column_terms, 0, j)
                entry = formula.expanded_decay(entry, first, squares, second)
            elif SIGMOID:
                entry = formula.sigmoid(entry, first, second, real(1))
            elif POWER:
                entry = formula.power(entry, first, second, degree, real(1))
            elif SQUARE:
                entry = formula.halved_square(entry)
            elif SHIFT:
                entry = (entry - get(column_terms, 0, j)) - get(column_terms, 1, j)
            elif CENTRE:
                a, b = get(row_terms, 0, i), get(column_terms, 0, j)
                both = a + b
                taken = both - a
                lost = (a - (both - taken)) + (b - taken)  # exactly a + b - both
                entry = (entry - both) - (lost + (get(row_terms, 1, i) + get(column_terms, 1, j)))
            put(out, i, j, entry)


# The rank of each array, or "real" or "int".
_ARGUMENTS = {
    "distance_tile": (2, 2, 2, 2, 2, "real"),
    "distance_product": (2, 2, 2, 3, "real"),
    "tile_product": (2, 2, 3),
    "map_tile": (2, 2, 2, 2, "real", "real", "int"),
}


def _inlined(function: Any) -> Any:
    """Only an inlined helper gets its caller's `fastmath`."""
    return cuda.jit(device=True, inline="always")(function)


@cache
def _formulas(dtype: Precision) -> Any:
    return formulas.compiled(_inlined, real=getattr(np, dtype))


def specialise(variant: Variant) -> tuple[Any, str, bool]:
    """The variant's function, its signature, and whether it takes `fastmath`."""
    names: dict[str, Any] = globals() | {
        "real": getattr(np, variant.dtype),
        "formula": _formulas(variant.dtype),
        "ABSOLUTE": variant.absolute,
        "DECAYS": variant.finish in ("exp", "expm1"),
        "OFFSET": int(variant.finish == "expm1"),
        "FEATURES": variant.features,
        "VECTORS": variant.vectors,
        "ROWS": variant.rows_per_thread,
        "STAGED": variant.run,
    }
    names |= {name.upper(): variant.finish == name for name in ENTRYWISE}
    names |= {
        helper.__name__: _inlined(FunctionType(helper.__code__, names))
        for helper in (get, put, add_gap, finish)
    }
    function = FunctionType(names[variant.kernel].__code__, names)
    function.__qualname__ = str(variant)
    scalars = {"real": variant.dtype, "int": "int64"}
    arguments = [
        scalars[kind] if isinstance(kind, str) else f"{variant.dtype}[{', '.join(':' * kind)}]"
        for kind in _ARGUMENTS[variant.kernel]
    ]
    # It makes exp one instruction. It would also undo the sums that keep their own rounding.
    return function, f"void({', '.join(arguments)})", variant.kernel.startswith("distance")
