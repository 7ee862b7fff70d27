"""LAPACK calls, the large ones on BLAS's own threads. Ctrl-C waits for the call in progress."""

from collections.abc import Callable
from typing import Any

from lowdim.backends import threads
from lowdim.backends.precision import Array

# Entries from which LAPACK gains more from its threads than their spinning costs afterwards.
_LARGE_MATRIX = 900**2


def call(function: Callable[..., Any], *arrays: Array, **options: Any) -> Any:
    """A function of `numpy.linalg` or `scipy.linalg`."""
    if arrays[0].size < _LARGE_MATRIX:
        return function(*arrays, **options)
    with threads.blas_threads():
        return function(*arrays, **options)
