"""Reusing the memory of one block's arrays for the next block's.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_, under which glibc maps new pages for each
array over 128 kB. The page faults then take longer than the pass over the rows.
"""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from lowdim.backends.precision import Array

# In bytes: the arrays that malloc reuses by itself, and what a thread keeps, a few blocks' worth.
_SMALL = 2**16
_MOST_KEPT = 2**25
# A buffer may be this much larger than its array, since the last block of a pass is shorter.
_SLACK = 1.25


class _Buffer(NamedTuple):
    memory: Array
    #: The base of all views that were handed out. It dies with the last of them.
    user: weakref.ref[Array]


class _Local(threading.local):
    #: The most recently used come last. None outside of `reusing`.
    buffers: list[_Buffer] | None = None


_local = _Local()


def is_reusing() -> bool:
    return _local.buffers is not None


@contextmanager
def reusing(enabled: bool = True) -> Iterator[None]:
    """Within this, `empty` on this thread takes the memory of its arrays that have died."""
    outer = _local.buffers
    _local.buffers = [] if enabled and outer is None else outer
    try:
        yield
    finally:
        _local.buffers = outer


def empty(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """`np.empty`."""
    buffers = _local.buffers
    if buffers is None:
        return np.empty(shape, dtype)
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    size = count * np.dtype(dtype).itemsize
    if not _SMALL < size <= _MOST_KEPT:
        return np.empty(shape, dtype)
    memory = _take(buffers, size)
    # Through a memoryview, or NumPy would make `memory` itself the base of the views.
    user = np.frombuffer(memory.data, dtype, count)
    buffers.append(_Buffer(memory, weakref.ref(user)))
    return user.reshape(shape)


def _take(buffers: list[_Buffer], size: int) -> Array:
    for place, (memory, user) in enumerate(buffers):
        if user() is None and size <= memory.nbytes <= _SLACK * size:
            return buffers.pop(place).memory
    while size + sum(buffer.memory.nbytes for buffer in buffers) > _MOST_KEPT:
        del buffers[0]
    return np.empty(size, np.uint8)
