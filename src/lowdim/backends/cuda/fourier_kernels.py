"""CUDA kernels between points and a fine periodic grid, for the non-uniform Fourier sums.

A point reaches `width` grid points along each axis, with weights exp(decay (sqrt(1 - z^2) - 1))
for z from -1 to 1. Angles are axes by points. A grid has three axes, of which the first have size 1
if the points have fewer.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from lowdim.backends.cuda.access import get, item, put
from lowdim.backends.cuda.variants import WIDEST_WINDOW, WINDOW_POINTS
from lowdim.backends.precision import Array

AXES = 3
SLOTS = AXES * WIDEST_WINDOW


def stage_window(
    angles: Array, point: int, shape: Any, width: int, decay: float, weights: Array, cells: Array
) -> None:
    """The weights and grid indices of one point's window, shared out among its threads."""
    for slot in range(cuda.threadIdx.x, AXES * width, cuda.blockDim.x):
        axis = slot // width
        size = shape[0] if axis == 0 else shape[1] if axis == 1 else shape[2]
        weight = 1.0
        cell = 0
        if size > 1:
            place = get(angles, axis - (AXES - angles.shape[0]), point) * (size / (2 * math.pi))
            cell = int(math.ceil(place - width / 2)) + slot % width  # noqa: RUF046
            offset = (cell - place) * 2 / width
            weight = math.exp(decay * (math.sqrt(max(1 - offset * offset, 0.0)) - 1))
        put(weights, cuda.threadIdx.y, slot, weight)
        put(cells, cuda.threadIdx.y, slot, cell % size)
    cuda.syncthreads()


def spread(angles: Array, grid: Array, width: int, decay: float, unit: float) -> None:
    """Adds each point's window to the grid, in multiples of 1 / unit.

    Integers give the same sum in any order. A point has a thread for each step of the last axis.
    """
    weights = cuda.shared.array((WINDOW_POINTS, SLOTS), np.float64)
    cells = cuda.shared.array((WINDOW_POINTS, SLOTS), np.uint32)
    y = cuda.threadIdx.y
    point = cuda.blockIdx.x * WINDOW_POINTS + y
    stage_window(angles, min(point, angles.shape[1] - 1), grid.shape, width, decay, weights, cells)
    if point >= angles.shape[1]:
        return
    last = 2 * width + cuda.threadIdx.x
    for i in range(min(width, grid.shape[0])):
        outer = unit * get(weights, y, last) * get(weights, y, i)
        for j in range(width, width + min(width, grid.shape[1])):
            amount = np.int64(outer * get(weights, y, j) + 0.5)
            if amount:
                cell = (get(cells, y, i), get(cells, y, j), get(cells, y, last))
                cuda.atomic.add(grid, cell, amount)


def interpolate(
    angles: Array, order: Array, grids: Array, out: Array, width: int, decay: float
) -> None:
    """Sums of the grids under each point's window. The last axis of both is over the grids.

    Points are taken in `order`, so that neighbours share the cache.
    """
    weights = cuda.shared.array((WINDOW_POINTS, SLOTS), np.float64)
    cells = cuda.shared.array((WINDOW_POINTS, SLOTS), np.uint32)
    y = cuda.threadIdx.y
    turn = cuda.blockIdx.x * WINDOW_POINTS + y
    point = item(order, min(turn, order.shape[0] - 1))
    stage_window(angles, point, grids.shape, width, decay, weights, cells)
    if turn >= order.shape[0]:
        return
    for which in range(cuda.threadIdx.x, out.shape[1], cuda.blockDim.x):
        total = 0.0
        for k in range(2 * width, 3 * width):
            for i in range(min(width, grids.shape[0])):
                line = grids[get(cells, y, i), :, get(cells, y, k), np.uint64(which)]
                along = 0.0
                for j in range(width, width + min(width, grids.shape[1])):
                    along += get(weights, y, j) * item(line, get(cells, y, j))
                total += along * get(weights, y, i) * get(weights, y, k)
        put(out, point, which, total)
