"""Keeping freed blocks for reuse, in a process that was told to give them back at once.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_, under which glibc maps new pages for each
array over 128 kB. The page faults then take twice as long as a pass over the rows.
"""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext

from lowdim.backends.setting import Setting

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
# Where glibc's own tuning ends, and where it starts.
_GENEROUS, _FIRST_MMAP_THRESHOLD = (2**26, 2**25), 2**17


def _set_thresholds(sizes: tuple[int, int]) -> None:
    library = ctypes.CDLL(None)
    library.mallopt(_TRIM_THRESHOLD, sizes[0])
    library.mallopt(_MMAP_THRESHOLD, sizes[1])
    if sizes != _GENEROUS:
        library.malloc_trim(0)


def _setting() -> AbstractContextManager[object]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_tuned_by_hand = "MALLOC_MMAP_THRESHOLD_" in os.environ
    if not trim.isdecimal() or is_tuned_by_hand or platform.libc_ver()[0] != "glibc":
        return nullcontext()
    return Setting(lambda: (int(trim), _FIRST_MMAP_THRESHOLD), _set_thresholds, _GENEROUS)


REUSING_MEMORY = _setting()
