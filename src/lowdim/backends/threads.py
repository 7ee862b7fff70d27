"""One pool of threads for a job, with BLAS held to a single thread while it runs.

Pools that alternate fight for the cores, and Numba's own abort after a fork or under concurrent
callers. So all parallel work is `nogil` code on plain threads, which end with the job.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from lowdim.backends import blas, buffers
from lowdim.backends.memory import address_space_headroom

# Under `ulimit -v`: a thread's stack, heap and BLAS buffers reserve about 128 MB, and all helpers
# together must fit into the quarter of the free address space that the default budget leaves.
_ROOM_FOR_A_HELPER = 4 * 2**27


class _Pool:
    """One thread's helpers, which start when they are first needed.

    The executors of `concurrent.futures` refuse work once the main thread has returned.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._helpers: list[threading.Thread] = []
        self.hold_blas()

    def hold_blas(self) -> None:
        limits = blas.limits()
        self.blas_hold = blas.hold([*limits.shared, *limits.per_thread()])

    def share(self, task: Callable[[], None], count: int) -> None:
        """Have `count` helpers run `task`, or as many as the system will start."""
        while len(self._helpers) < count:
            # As daemons, they cannot hang the exit if a second Ctrl-C cuts `close` short.
            helper = threading.Thread(
                target=self._serve, args=(buffers.is_reusing(),), name="lowdim", daemon=True
            )
            try:
                helper.start()
            except RuntimeError:  # a limit on threads or on address space, or the program's end
                break
            self._helpers.append(helper)
        for _ in self._helpers[:count]:
            self._tasks.put(task)

    def _serve(self, reuses_buffers: bool) -> None:
        _local.count = 1
        with blas.hold(blas.limits().per_thread()), buffers.reusing(reuses_buffers):
            while task := self._tasks.get():
                task()
                del task  # and with it the arrays of its work
        self._tasks.put(None)  # for the next helper

    def close(self) -> None:
        with self.blas_hold:
            self._tasks.put(None)
            for helper in self._helpers:
                helper.join()


class _Local(threading.local):
    pool: _Pool | None = None
    #: Threads that this one may use, itself included; 0 outside of a job.
    count = 0


_local = _Local()


def _forget_parent() -> None:
    global _local
    _local = _Local()
    blas.forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def thread_count() -> int:
    """As many as BLAS may use, so that joblib's and Dask's workers do not oversubscribe."""
    if _local.count:
        return _local.count
    affordable = [1 + room // _ROOM_FOR_A_HELPER for room in address_space_headroom()]
    return min([blas.limits().allowed(), *affordable])


@contextmanager
def pool(count: int | None = None) -> Iterator[_Pool]:
    """The calling thread's helpers, `count` with itself. Nested uses share the outermost ones."""
    if _local.pool:
        yield _local.pool
        return
    count = count or thread_count()
    outer_count = _local.count
    helpers = _Pool()
    try:
        _local.pool = helpers
        _local.count = count
        yield helpers
    finally:
        _local.pool = None
        _local.count = outer_count
        helpers.close()


class _Queue[Item, Result]:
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
        self.started = self.collected = self.helpers = 0
        self.ready: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}

    def drain(self) -> None:
        index = -1
        try:
            while (index := self._take()) >= 0:
                self._deliver(index, self.work(self.items[index]))
        except BaseException as error:
            self.stop(index if isinstance(error, Exception) else -1, error)

    def assist(self) -> None:
        """`drain`, on a helper. One that comes late finds nothing to take, and is not awaited."""
        with self.turn:
            self.helpers += 1
        self.drain()
        with self.turn:
            self.helpers -= 1
            self.turn.notify_all()

    def wait_for_helpers(self) -> None:
        with self.turn:
            self.turn.wait_for(lambda: not self.helpers)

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


def map_in_order[Item, Result](
    work: Callable[[Item], Result],
    items: Sequence[Item],
    collect: Callable[[Result], object],
    in_flight: int,
) -> None:
    """Run `work` on all threads, this one included, and `collect` in the items' order.

    The order makes sums repeatable, and makes an error that of the first item to have one.
    """
    queue = _Queue(work, items, collect, in_flight)
    with pool() as helpers:
        count = _local.count
        try:
            helpers.share(queue.assist, min(count, in_flight) - 1)
            _local.count = 1  # a map within the work must not wait for the busy helpers
            queue.drain()
            queue.wait_for_helpers()
        except BaseException as error:
            queue.stop(-1, error)
        finally:
            _local.count = count
    if queue.errors:
        raise queue.errors[min(queue.errors)]


@contextmanager
def blas_threads() -> Iterator[None]:
    """Give the cores back to BLAS for one large call, if this thread's helpers are idle."""
    helpers = _local.pool
    if helpers is None or _local.count == 1:
        yield
        return
    try:
        helpers.blas_hold.close()
        yield
    finally:
        helpers.hold_blas()
