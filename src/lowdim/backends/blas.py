"""The number of threads that the program allows BLAS, and holding BLAS to one."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController

from lowdim.backends.setting import Setting

_LIMIT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")


def core_count() -> int:
    """The cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _has_one_pool(library: Any) -> bool:
    """Whether one count serves the whole process. MKL and OpenMP keep one for each thread."""
    return library.internal_api == "openblas" and library.threading_layer != "openmp"


def _openblas_setter(library: Any) -> Callable[[int], object]:
    """OpenBLAS's own function for its count.

    threadpoolctl's obeys only the first thread that calls it. Overlapping fits would then fail to
    restore the count, and the program's other threads could no longer set it.
    """
    getter = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    return getattr(library.dynlib, getter.replace("_get_", "_set_"))


class Limits:
    """The thread counts of the given threadpoolctl controllers."""

    def __init__(self, controllers: list[Any]) -> None:
        libraries = [each for each in controllers if each.user_api == "blas"]
        self._openmp = [each for each in controllers if each.user_api == "openmp"]
        self._per_thread = [each for each in libraries if not _has_one_pool(each)]
        self.shared = [
            Setting(each.get_num_threads, _openblas_setter(each), 1)
            for each in libraries
            if _has_one_pool(each)
        ]

    def per_thread(self) -> list[Setting]:
        """Settings for one thread to enter and to leave."""
        return [Setting(each.get_num_threads, each.set_num_threads, 1) for each in self._per_thread]

    def allowed(self) -> int:
        """The fewest threads that the program allows any BLAS on this thread."""
        counts = [setting.original() for setting in (*self.shared, *self.per_thread())]
        return max(1, min(counts or self._without_blas()))

    def _without_blas(self) -> list[int]:
        """For Apple's Accelerate, which has no controller: the limits that are set elsewhere."""
        # OpenMP's variable may list a count for each level of nesting.
        words = (os.environ.get(name, "").partition(",")[0].strip() for name in _LIMIT_VARIABLES)
        counts = [int(word) for word in words if word.isdecimal() and int(word)]
        return [core_count(), *counts, *(each.get_num_threads() for each in self._openmp)]


@cache
def _controllers() -> list[Any]:
    return ThreadpoolController().lib_controllers


_made: dict[str, Limits] = {}


def limits() -> Limits:
    """Those of this process. Threads that ask at once must get the same."""
    return _made.get("limits") or _made.setdefault("limits", Limits(_controllers()))


def hold(settings: list[Setting]) -> ExitStack:
    """Enter the settings, until the result is closed."""
    with ExitStack() as stack:
        for setting in settings:
            stack.enter_context(setting)
        return stack.pop_all()


def forget_parent() -> None:
    """In the child of a fork, give back the threads that the parent's fits had taken."""
    if inherited := _made.pop("limits", None):
        for setting in inherited.shared:
            setting.abandon()
