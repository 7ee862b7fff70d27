"""One pool of threads for a job, with BLAS held to a single thread while it runs.

Pools that alternate fight for the cores, and Numba's own abort after a fork or under concurrent
callers. So all parallel work is `nogil` code on plain threads, which end with the job.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _limit_blas() -> None:
    for library in _blas_libraries():
        library.set_num_threads(1)


class _BlasHold:
    """The BLAS thread count is process-wide, so the last user to leave restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.saved: list[int] = []

    def counts(self) -> list[int]:
        return self.saved if self.users else [lib.num_threads for lib in _blas_libraries()]

    def __enter__(self) -> None:
        with self.lock:
            self.saved = self.counts()
            self.users += 1
            _limit_blas()

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.restore()

    def restore(self) -> None:
        for library, count in zip(_blas_libraries(), self.saved, strict=True):
            library.set_num_threads(count)


_hold = _BlasHold()
_local = threading.local()


def _forget_parent() -> None:
    global _hold, _local
    if _hold.users:
        _hold.restore()
    _hold, _local = _BlasHold(), threading.local()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def thread_count() -> int:
    """As many as BLAS may use, so that joblib's and Dask's workers do not oversubscribe."""
    if getattr(_local, "is_worker", False):
        return 1
    with _hold.lock:
        return min(_hold.counts(), default=os.cpu_count() or 1)


def _start_worker() -> None:
    _local.is_worker = True
    _limit_blas()  # OpenMP builds keep the count per thread


@contextmanager
def pool() -> Iterator[ThreadPoolExecutor]:
    """The calling thread's pool. Nested uses share the outermost one."""
    if getattr(_local, "pool", None):
        yield _local.pool
        return
    with _hold, ThreadPoolExecutor(thread_count(), "lowdim", _start_worker) as executor:
        _local.pool = executor
        try:
            yield executor
        finally:
            _local.pool = None


def map_in_order(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    collect: Callable[[Result], object],
    in_flight: int,
) -> None:
    """Run `work` on the pool and `collect` here, in the items' order: sums are then repeatable."""
    pending: deque[Future[Result]] = deque()
    with pool() as executor:
        try:
            for item in items:
                if len(pending) == in_flight:
                    collect(pending.popleft().result())
                pending.append(executor.submit(work, item))
            while pending:
                collect(pending.popleft().result())
        finally:
            for future in pending:
                future.cancel()


def interruptible(call: Callable[[], Result]) -> Result:
    """Run one long LAPACK call so that Ctrl-C need not wait for it."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="lowdim", daemon=True).start()
    return future.result()
