"""One pool of threads for a job, with BLAS held to a single thread while it runs.

Pools that alternate fight for the cores, and Numba's own abort after a fork or under concurrent
callers. So all parallel work is `nogil` code on plain threads, which end with the job.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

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
    if count := getattr(_local, "count", 0):
        return count
    with _hold.lock:
        return min(_hold.counts() or [os.cpu_count() or 1])


def _start_helper() -> None:
    _local.count = 1
    _limit_blas()  # OpenMP builds keep the count per thread


@contextmanager
def pool(count: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """The calling thread's helpers, `count` with itself. Nested uses share the outermost ones."""
    if getattr(_local, "pool", None):
        yield _local.pool
        return
    count = count or thread_count()
    with _hold, ThreadPoolExecutor(max(count - 1, 1), "lowdim", _start_helper) as executor:
        try:
            _local.pool, _local.count = executor, count
            yield executor
        finally:
            _local.pool, _local.count = None, 0


class _Queue(Generic[Item, Result]):
    """Threads take items in turn, and whichever finishes the oldest one collects what is ready."""

    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Result], object],
        in_flight: int,
    ) -> None:
        self.work, self.items, self.collect, self.in_flight = work, items, collect, in_flight
        self.turn = threading.Condition()
        self.started = self.collected = 0
        self.ready: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}

    def drain(self) -> None:
        index = -1
        try:
            while (index := self._take()) >= 0:
                self._deliver(index, self.work(self.items[index]))
        except BaseException as error:
            self.stop(index if isinstance(error, Exception) else -1, error)

    def stop(self, index: int, error: BaseException) -> None:
        with self.turn:
            self.errors[index] = error
            self.turn.notify_all()

    def _take(self) -> int:
        with self.turn:
            while not self.errors and self.started < len(self.items):
                if self.started - self.collected < self.in_flight:
                    self.started += 1
                    return self.started - 1
                self.turn.wait()
        return -1

    def _deliver(self, index: int, result: Result) -> None:
        with self.turn:
            self.ready[index] = result
            while self.collected in self.ready:
                self.collect(self.ready.pop(self.collected))
                self.collected += 1
            self.turn.notify_all()


def map_in_order(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    collect: Callable[[Result], object],
    in_flight: int,
) -> None:
    """Run `work` on all threads, this one included, and `collect` in the items' order.

    The order makes sums repeatable, and makes an error that of the first item to have one.
    """
    queue = _Queue(work, items, collect, in_flight)
    with pool() as executor:
        count = _local.count
        try:
            helpers = [executor.submit(queue.drain) for _ in range(min(count, in_flight) - 1)]
            _local.count = 1  # a map within the work must not wait for the busy helpers
            queue.drain()
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException as error:
            queue.stop(-1, error)
        finally:
            _local.count = count
    if queue.errors:
        raise queue.errors[min(queue.errors)]


@contextmanager
def blas_threads() -> Iterator[None]:
    """Give the cores back to BLAS for one large call, if this thread's helpers are idle."""
    is_holding = getattr(_local, "count", 0) > 1
    if is_holding:
        _hold.__exit__()
    try:
        yield
    finally:
        if is_holding:
            _hold.__enter__()
