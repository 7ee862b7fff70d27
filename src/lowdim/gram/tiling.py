"""Cutting a kernel matrix into tiles that fit the cache and the budget, and making them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lowdim.backends import Array, Backend
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import ITEMSIZE
from lowdim.backends.selections import Spans
from lowdim.blocks.job import Job, length, spans
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.strips import Strip, Strips

#: Given a tile's position, rows and columns: the array to keep it in, if any.
type Place = Callable[[int, slice, slice], Array | None]

_SMALLEST_EDGE = 24
#: A multiple of every kernel's step.
EDGE_STEP = 48
# In floating-point operations on one core: tasks are short enough that Ctrl-C is prompt.
_TASK_WORK = 5e9
# Handing less to another thread takes longer than doing it.
_LEAST_SHARED_WORK = 5e7
_LONGEST_STRIP = 16


def nowhere(position: int, down: slice, across: slice) -> None:
    return None


def task_memory(
    backend: Backend,
    matrix: KernelMatrix,
    width: int,
    edge: int = _SMALLEST_EDGE,
    fused: bool = False,
) -> int:
    """Bytes for one thread: its tile, the rows of both sides, and two tasks' results."""
    tile = (not fused) * backend.tile_copies * edge + 4 * matrix.entries_per_row
    return int(8 * edge * (tile + 2 * (_LONGEST_STRIP + 1) * (width + 1)))


def _choose_edge(job: Job, matrix: KernelMatrix, triangle: bool, width: int, fused: bool) -> int:
    backend = job.backend
    edge = matrix.fused_edge(backend) if fused else backend.tile_edge
    edge = min(edge, math.isqrt(int(_TASK_WORK * backend.speed / matrix.cost)))
    if triangle:  # tiles on the diagonal are computed in full
        edge = min(edge, max(matrix.shape[0] // 4, 384))
    allowance = job.budget / (4 * backend.thread_count())
    while edge > _SMALLEST_EDGE and task_memory(backend, matrix, width, edge, fused) > allowance:
        edge = edge * 3 // 4
    return max(edge, _SMALLEST_EDGE)


class Tiling:
    """All tiles of a matrix, or only its upper triangle. Tasks may hold `width` vectors.

    With `band`, only that many rows at the top of the triangle are tiled. `fused` tiles need no
    memory of their own: they are far larger, and come only from `sides`.
    """

    def __init__(
        self,
        job: Job,
        matrix: KernelMatrix,
        *,
        triangle: bool,
        width: int = 0,
        fused: bool = False,
        band: int | None = None,
    ) -> None:
        self.matrix, self.triangle, self.fused = matrix, triangle, fused
        self.kernel, self.backend = matrix.kernel, job.backend
        edge = _choose_edge(job, matrix, triangle, width, fused)
        each = task_memory(self.backend, matrix, width, edge, fused)
        threads = self.backend.thread_count() if self.kernel.threaded else 1
        if math.prod(matrix.shape) * (matrix.cost + 4 * width) < _LEAST_SHARED_WORK:
            threads = 1
        self._threads = max(1, min(threads, job.budget // (2 * each)))
        #: What is left of the job beside the tiles in the making.
        self.job = job.reserve(self._threads * each, "Working on the smallest tiles")

        height, breadth = matrix.shape
        self.column_spans = spans(breadth, edge, EDGE_STEP)
        self.row_spans: Sequence[slice] = self.column_spans
        if band:
            self.row_spans = top = spans(band, edge, EDGE_STEP)
            rest = spans(breadth - band, edge, EDGE_STEP)
            self.column_spans = top + [slice(band + s.start, band + s.stop) for s in rest]
        elif fused:
            self.row_spans = Spans.of(height, edge, EDGE_STEP)
        elif not triangle:  # against few columns, taller tiles keep the cost of Python low
            others = matrix.entries_per_row + width
            tallest = int(edge * (edge + others) / (min(edge, breadth) + others))
            self.row_spans = Spans.of(height, tallest, EDGE_STEP)
        self.tile_shape = length(self.row_spans[0]), max(map(length, self.column_spans))
        rows, columns = len(self.row_spans), len(self.column_spans)
        tile_work = math.prod(self.tile_shape) * (matrix.cost + 4 * width)
        prompt = int(_TASK_WORK * self.backend.speed / tile_work)
        balanced = max(4, rows * columns // 256)
        if not triangle and (rows >= 3 * threads or threads == 1):  # threads then share no pages
            balanced = columns
        longest = max(1, min(_LONGEST_STRIP, prompt, balanced))
        self.strips = Strips(rows, columns, longest, triangle=triangle)

        prepared = 1.1 * breadth * (matrix.entries_per_row + 2) * ITEMSIZE[self.kernel.dtype]
        self._prepared: dict[int, Any] | None = None
        if rows > 1 and prepared < self.job.budget / 2:
            self.job = self.job.reserve(prepared, "Prepared rows")
            self._prepared = {}

    def column_span(self, strip: Strip) -> slice:
        first, last = (self.column_spans[strip.columns[end]] for end in (0, -1))
        return slice(first.start, last.stop)

    def map[Result](
        self, label: str, work: Callable[[Strip], Result], collect: Callable[[Result], object] = id
    ) -> None:
        self.job.map(label, work, self.strips, collect, threads=self._threads)

    def tiles(
        self, strip: Strip, place: Place = nowhere, is_filled: bool = False
    ) -> Iterator[tuple[slice, Array]]:
        """Each tile of a strip, with its columns.

        A tile goes to its `place`, where it already is if `is_filled`. Those that have no place
        share one array, each until the next is made.
        """
        down, left = self.row_spans[strip.row], None
        scratch: Array = None
        for position, column in enumerate(strip.columns, strip.position):
            across = self.column_spans[column]
            home = place(position, down, across)
            if home is not None and is_filled:
                yield across, home
                continue
            left = self._row(strip.row) if left is None else left
            right = left if self.triangle and column == strip.row else self._column(column)
            if home is None and scratch is None:
                scratch = self.backend.empty(self.tile_shape, self.kernel.dtype)
            out = scratch[: length(down), : length(across)] if home is None else home
            tile = self.kernel.tile(self.backend, left, right, out)
            if home is not None and tile is not home:
                home[...] = tile
            yield across, tile if home is None else home

    def sides(self, strip: Strip) -> Iterator[tuple[slice, Any, Any, Distance]]:
        """For each fused tile of a strip: its columns, and what the back end makes it from."""
        left, distance = self._row(strip.row), self.kernel.distance
        assert distance is not None
        for column in strip.columns:
            yield self.column_spans[column], left, self._column(column), distance

    def _row(self, row: int) -> Any:
        if self.triangle:
            return self._column(row)
        return self.kernel.prepare(self.matrix.rows, self.row_spans[row])

    def _column(self, column: int) -> Any:
        if self._prepared is not None and column in self._prepared:
            return self._prepared[column]
        block = self.kernel.prepare(self.matrix.columns, self.column_spans[column])
        if self._prepared is not None:
            self._prepared[column] = block
        return block
