"""Cutting a kernel matrix into tiles that fit the cache and the budget, and tiles into tasks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from lowdim.backends import Array, Backend
from lowdim.backends.precision import ITEMSIZE
from lowdim.blocks.job import Job, length, spans
from lowdim.gram.kernel import KernelMatrix

Result = TypeVar("Result")

_SMALLEST_EDGE = 24
# In floating-point operations: tasks are short enough that Ctrl-C is prompt.
_TASK_WORK = 5e9
_LONGEST_STRIP = 16


@dataclass(frozen=True)
class Strip:
    """A task: neighbouring tiles in one row of tiles."""

    row: int
    columns: range
    #: How many tiles come before its first, counted along all strips.
    position: int


def task_memory(
    backend: Backend, matrix: KernelMatrix, width: int, edge: int = _SMALLEST_EDGE
) -> int:
    """Bytes for one thread: its tile, the rows of both sides, and two tasks' results."""
    tile = backend.tile_copies * edge + 4 * matrix.entries_per_row
    return int(8 * edge * (tile + 2 * (_LONGEST_STRIP + 1) * (width + 1)))


class Tiling:
    """All tiles of a matrix, or only its upper triangle. Tasks may hold `width` vectors."""

    def __init__(self, job: Job, matrix: KernelMatrix, *, triangle: bool, width: int = 0) -> None:
        self.matrix, self.triangle, self.width = matrix, triangle, width
        self.kernel, self.backend = matrix.kernel, job.backend
        height, breadth = matrix.shape
        threads = self.backend.thread_count()
        edge = min(self.backend.tile_edge, math.isqrt(int(_TASK_WORK / matrix.cost)))
        if triangle:  # tiles on the diagonal are computed in full
            edge = min(edge, max(height // 4, 384))
        edge = max(edge, _SMALLEST_EDGE)
        while edge > _SMALLEST_EDGE:
            if threads * task_memory(self.backend, matrix, width, edge) <= job.budget / 4:
                break
            edge = max(_SMALLEST_EDGE, edge * 3 // 4)
        each = task_memory(self.backend, matrix, width, edge)
        self._threads = (
            max(1, min(threads, job.budget // (2 * each))) if self.kernel.threaded else 1
        )
        self.job = job.reserve(self._threads * each, "Working on the smallest tiles")
        self.column_spans = spans(breadth, edge, multiple=48)
        # Against few columns, taller tiles keep the cost of Python low.
        area = (edge + matrix.entries_per_row + width) / (
            min(edge, breadth) + matrix.entries_per_row + width
        )
        self.row_spans = self.column_spans if triangle else spans(height, int(edge * area), 48)
        self.strips = self._cut_strips()

        prepared = breadth * (matrix.entries_per_row + 2) * ITEMSIZE[self.kernel.dtype] * 1.1
        self._prepared: dict[int, Any] | None = None
        if len(self.row_spans) > 1 and prepared < self.job.budget / 2:
            self.job = self.job.reserve(prepared, "Prepared rows")
            self._prepared = {}

    def _cut_strips(self) -> list[Strip]:
        rows, columns = len(self.row_spans), len(self.column_spans)
        tile_work = math.prod(self.tile_shape) * (self.matrix.cost + 4 * self.width)
        # Fixed by the matrix alone, so that sums do not depend on the number of threads.
        longest = max(
            1, min(_LONGEST_STRIP, int(_TASK_WORK / tile_work), max(4, rows * columns // 256))
        )
        strips, position = [], 0
        for row in range(rows):
            for start in range(row if self.triangle else 0, columns, longest):
                strips.append(Strip(row, range(start, min(start + longest, columns)), position))
                position += len(strips[-1].columns)
        return strips

    @property
    def tile_shape(self) -> tuple[int, int]:
        return length(self.row_spans[0]), length(self.column_spans[0])

    @property
    def tile_count(self) -> int:
        return self.strips[-1].position + len(self.strips[-1].columns)

    def column_span(self, strip: Strip) -> slice:
        first, last = (self.column_spans[strip.columns[end]] for end in (0, -1))
        return slice(first.start, last.stop)

    def map(
        self, label: str, work: Callable[[Strip], Result], collect: Callable[[Result], object] = id
    ) -> None:
        self.job.map(label, work, self.strips, collect, threads=self._threads)

    def tiles(
        self,
        strip: Strip,
        place: Callable[[int, slice, slice], Array | None] = lambda *_: None,
        is_filled: bool = False,
    ) -> Iterator[tuple[slice, Array]]:
        """Each tile of a strip with its columns.

        A tile goes to the array that `place(position, rows, columns)` returns, where it already is
        if `is_filled`. Those that have no place share one array, each until the next is made.
        """
        down, left, scratch = self.row_spans[strip.row], None, None
        for position, column in enumerate(strip.columns, strip.position):
            across = self.column_spans[column]
            out = place(position, down, across)
            if out is not None and is_filled:
                yield across, out
                continue
            if left is None:
                left = (
                    self._column(strip.row)
                    if self.triangle
                    else self.kernel.prepare(self.matrix.rows, down)
                )
            right = left if self.triangle and column == strip.row else self._column(column)
            if out is None:
                if scratch is None:
                    scratch = self.backend.empty(self.tile_shape, self.kernel.dtype)
                yield (
                    across,
                    self.kernel.tile(
                        self.backend, left, right, scratch[: length(down), : length(across)]
                    ),
                )
                continue
            tile = self.kernel.tile(self.backend, left, right, out)
            if tile is not out:
                out[...] = tile
            yield across, out

    def _column(self, column: int) -> Any:
        if self._prepared is not None and column in self._prepared:
            return self._prepared[column]
        block = self.kernel.prepare(self.matrix.columns, self.column_spans[column])
        if self._prepared is not None:
            self._prepared[column] = block
        return block
