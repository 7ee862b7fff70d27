"""How the CUDA kernels read and write arrays, which may have any strides.

Unsigned indices spare the test for negative ones, which costs more than most formulas.
"""

from typing import Any

import numpy as np

from lowdim.backends.precision import Array


def item(array: Array, i: int) -> Any:
    return array[np.uint64(i)]


def get(array: Array, i: int, j: int) -> Any:
    return array[np.uint64(i), np.uint64(j)]


def put(array: Array, i: int, j: int, value: Any) -> None:
    array[np.uint64(i), np.uint64(j)] = value
