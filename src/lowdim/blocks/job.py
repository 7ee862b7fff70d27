"""What one call may use: a back end, its threads, a memory budget and a progress bar."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lowdim.backends import Backend
from lowdim.backends.crowding import Crowding
from lowdim.backends.memory import format_size, parse_size
from lowdim.backends.selections import Selection, Spans, length, spans
from lowdim.blocks.refusals import MemoryLimitError, Shortage

__all__ = ["HEADROOM", "Job", "MemoryLimitError", "Selection", "length", "spans"]


_SAFE_SHARE = 0.7
#: Always left over, for small arrays and for blocks of more than a few rows.
HEADROOM = 2**17


@dataclass(frozen=True)
class Job:
    backend: Backend
    limit: int
    #: Whether the user set the limit, which may then be filled to save time.
    limit_is_given: bool = True
    verbose: bool = False
    reserved: int = 0
    #: Of sparse rows, since the sizes of blocks are worked out for an average row.
    crowding: Crowding = field(default_factory=Crowding)

    @classmethod
    def start(cls, backend: Backend, memory_limit: Any = None, verbose: bool = False) -> "Job":
        if memory_limit is None:
            return cls(backend, int(_SAFE_SHARE * backend.free_memory()), False, verbose)
        return cls(backend, parse_size(memory_limit), True, verbose)

    @property
    def budget(self) -> int:
        """Bytes not yet promised to anything."""
        return self.limit - self.reserved - HEADROOM

    @property
    def spare(self) -> int:
        """Bytes for caches. By default, sibling workers of a search keep their share."""
        if self.limit_is_given:
            return min(self.budget, int(_SAFE_SHARE * self.backend.free_memory()))
        return int(_SAFE_SHARE * self.budget * self.backend.machine_share())

    def reserve(self, size: float, purpose: str, remedy: str = "") -> "Job":
        """The job that is left after setting `size` bytes aside. Refuses if they do not fit."""
        if size > max(self.budget, min(HEADROOM / 2, self.limit - self.reserved)):
            needed = self.reserved + size + HEADROOM
            raise Shortage(purpose, remedy, needed, self.limit, self.limit_is_given).refusal()
        return replace(self, reserved=self.reserved + int(size))

    def check_output(self, entries: int, dtype: str, remedy: str) -> None:
        """Refuse a result that would exhaust the memory, which the budget does not cover."""
        size = entries * (8 if dtype.endswith("64") else 4)
        if size > self.limit and size > (free := self.backend.free_memory()):
            raise MemoryLimitError(
                f"The result needs {format_size(size)}, but {format_size(free)} is free. "
                f"Pass fewer rows, or {remedy}."
            )

    def halved(self) -> "Job":
        """After the device ran out of memory all the same."""
        free = int(_SAFE_SHARE * self.backend.free_memory())
        return replace(self, limit=min(self.limit, free) // 2, limit_is_given=False)

    def on(self, backend: Backend) -> "Job":
        """The job for a step on another device, whose memory the limit is not about."""
        return self if backend == self.backend else Job.start(backend, None, self.verbose)

    def quiet(self) -> "Job":
        return replace(self, verbose=False)

    def blocks(self, total: int, bytes_each: float, at_least: int = 1) -> Sequence[slice]:
        """Slices of rows that need `bytes_each`: cache-sized, or `at_least` long if that fits."""
        self.reserve(2 * bytes_each, "Working on one row at a time")
        threads = self.backend.thread_count()
        affordable = (self.budget + HEADROOM) / (2 * threads * bytes_each)
        affordable = self.crowding.affordable(affordable)
        cached = self.backend.block_bytes / bytes_each
        if total > cached / 4:  # enough to be worth sharing out
            cached = min(cached, max(total / threads + 32, cached / 8))
        rows = int(min(max(cached, at_least), affordable))
        if total > rows > 0:  # the same number of blocks for each thread
            rows = min(rows, 32 + total // (-(-total // (rows * threads)) * threads))
        return Spans.of(total, rows - rows % 32 if rows > 32 else rows, multiple=32)

    def steps(self, label: str, count: int) -> Iterable[int]:
        """range(count), for a loop whose own steps show no progress."""
        if not self.verbose:
            return range(count)
        from tqdm import tqdm

        return tqdm(range(count), desc=label)

    def map[Item, Result](
        self,
        label: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Result], object] = id,
        *,
        bytes_each: float = 0,
        threads: int | None = None,
    ) -> None:
        """Collect `work(item)` in the items' order. Each holds `bytes_each` until collected."""
        available = self.backend.thread_count()
        # With all threads at work, finished items may wait for a slower one before them.
        in_flight = min(len(items), threads if threads and threads < available else 2 * available)
        if bytes_each:
            in_flight = min(in_flight, int(self.budget // bytes_each))
        if not self.verbose:
            self.backend.map(work, items, collect, in_flight)
            return
        from tqdm import tqdm

        with tqdm(total=len(items), desc=label, unit="block") as bar:
            self.backend.map(work, items, lambda result: (collect(result), bar.update()), in_flight)
