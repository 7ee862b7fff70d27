"""What runs on a worker: the one-process code, on the worker's rows, threads and device."""

import copy
import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import cloudpickle
import numpy as np
from dask.task_spec import Task, TaskRef

from lowdim.backends import CPU, Array, backend_of, buffers, move
from lowdim.blocks.cluster.chunks import ROWS_PER_SUMMARY, even_runs, joined
from lowdim.blocks.cluster.workers import Graph, unique
from lowdim.blocks.job import Job
from lowdim.blocks.per_row import as_array, shape_of
from lowdim.blocks.placement import Placement, brought_home, held, relocate
from lowdim.blocks.rows import Rows, as_rows

# Of a worker's memory, by default. The rest is for the chunks that it holds.
_WORKER_SHARE = 0.3
_MERGED_AT_ONCE = 6
_SHORTEST_RUN = 2**22


@dataclass(frozen=True)
class PerRow:
    """Stands for an argument with a value for each row, which `check(values, rows)` prepares."""

    check: Callable[[Any, Rows], Array]


@dataclass(frozen=True)
class Order:
    """`work(job, rows, *arguments)`, and how to run it."""

    placement: Placement
    name: str
    #: How many such tasks may share a worker.
    tasks: int
    work: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    view: Callable[[Job, Rows], Rows] | None = None

    def packed(self) -> bytes:
        """As bytes, Dask neither searches nor unpacks it, and tasks cannot share its arrays."""
        return cloudpickle.dumps(relocate(self, CPU))

    def run(self, rows: Rows, columns: list[Array], finish: Callable[..., Any]) -> Any:
        """`finish` takes the job, the rows, and the work as a function of those two."""
        worker = _worker()
        cores = worker.state.nthreads if worker else CPU.thread_count()
        at_once, room = min(self.tasks, cores), worker and worker.memory_manager.memory_limit

        def attempt(job: Job, rows: Rows) -> Any:
            is_capped = room and job.backend is CPU and not job.limit_is_given
            limit = min(job.limit, int(_WORKER_SHARE * room)) if is_capped else job.limit
            job, given = replace(job, limit=limit // at_once, verbose=False), iter(columns)
            work = relocate(self.work, job.backend)
            arguments = [
                part.check(next(given), rows) if isinstance(part, PerRow) else part
                for part in relocate(self.arguments, job.backend)
            ]

            def on_view(job: Job, rows: Rows) -> Any:
                return work(job, self.view(job, rows) if self.view else rows, *arguments)

            return finish(job, rows, on_view)

        with CPU.parallel(cores // at_once), self.reusing_buffers():
            return self.placement.run(rows, attempt)

    def reusing_buffers(self) -> AbstractContextManager[None]:
        """Idle buffers are in no budget. The default one leaves room for them."""
        return buffers.reusing(self.placement.memory_limit is None)

    def rows(self, chunk: Array, start: int) -> Rows:
        return replace(as_rows(chunk, self.name, min_columns=0), skipped=start)


def _worker() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


@dataclass(frozen=True)
class Refusal:
    """Bad input travels as a result, so that the first bad row is named, and no worker logs it."""

    start: int
    error: ValueError


class UnequalChunksError(ValueError):
    """A chunk of rows has more or fewer than the chunk of values beside it."""


def _on_the_host(job: Job, rows: Rows, work: Callable[[Job, Rows], Any]) -> Any:
    return relocate(work(*held(job, rows)), CPU)


def summarise(packed: bytes, size: float, starts: list[int], *pieces: list[Array]) -> Any:
    """`pieces` are the chunks of the rows, and of each argument with a value for each row.

    Small chunks are joined, until they outweigh a summary of `size` bytes.
    """
    order, total = pickle.loads(packed), None
    for start, *chunks in zip(starts, *pieces, strict=True):
        if len(lengths := {shape_of(chunk)[0] for chunk in chunks}) > 1:
            error = UnequalChunksError(
                f"The chunk of {order.name} at row {start:,} and the values beside it have "
                f"{min(lengths):,} and {max(lengths):,} rows, as its size differs from one "
                "computation to the next. Persist the table before you take its columns."
            )
            return Refusal(-1, error)  # ahead of the errors that it may cause elsewhere
    sizes = np.array([chunk.nbytes for chunk in pieces[0]])
    runs = even_runs(sizes, int(sizes.sum() // max(_SHORTEST_RUN, ROWS_PER_SUMMARY * size)))
    with order.reusing_buffers(), np.errstate(all="ignore"):
        for run in runs:
            part = _summarise_run(order, starts[run], [chunks[run] for chunks in pieces])
            if isinstance(part, Refusal):
                return part
            total = part if total is None else total.merge(part)
    return total


def _summarise_run(order: Order, starts: list[int], pieces: list[list[Array]]) -> Any:
    try:
        columns = [_joined_values(chunks) for chunks in pieces[1:]]
        return order.run(order.rows(joined(pieces[0]), starts[0]), columns, _on_the_host)
    except ValueError as error:
        refusal = Refusal(starts[0], error.with_traceback(None))
    # Joined chunks need not be neighbours, so only a single one knows its rows' numbers.
    for place, start in enumerate(starts if len(starts) > 1 else []):
        alone = _summarise_run(order, [start], [[chunks[place]] for chunks in pieces])
        if isinstance(alone, Refusal):
            return alone
    return refusal


def _joined_values(chunks: list[Any]) -> Any:
    """With one dimension. A single chunk stays in its container."""
    if len(chunks) == 1 and len(shape_of(chunks[0])) == 1:
        return chunks[0]
    arrays = [as_array(chunk) for chunk in chunks]
    has_mask = any(map(np.ma.isMaskedArray, arrays))
    values = np.ma.concatenate(arrays) if has_mask else joined(arrays)
    return values[:, 0] if values.ndim == 2 else values


def summarise_share(packed: bytes, whole: Array, share: tuple[float, float]) -> Any:
    """For work on all rows, of which this task does a `share`."""
    order: Order = pickle.loads(packed)
    order = replace(order, arguments=(share, *order.arguments))
    try:
        return order.run(order.rows(whole, 0), [], _on_the_host)
    except ValueError as error:
        return Refusal(0, error.with_traceback(None))


def merge(*summaries: Any) -> Any:
    if refusals := [summary for summary in summaries if isinstance(summary, Refusal)]:
        return min(refusals, key=lambda refusal: refusal.start)
    if summaries[0] is None:
        return None
    # Merging may reuse the first one's arrays, and Dask may run a task twice.
    with np.errstate(all="ignore"):
        return reduce(lambda a, b: a.merge(b), summaries[1:], copy.deepcopy(summaries[0]))


def add_merges(graph: Graph, keys: list[Any]) -> Any:
    """Returns the key of the root of a tree of merges."""
    while len(keys) > 1:
        name, below, keys = unique("merge"), keys, []
        for first in range(0, len(below), _MERGED_AT_ONCE):
            keys.append(key := (name, first))
            graph[key] = Task(key, merge, *map(TaskRef, below[first : first + _MERGED_AT_ONCE]))
    return keys[0]


def to_host(chunk: Array) -> Array:
    return CPU.adopt(move(chunk, CPU), "X")


def accepted(summary: Any) -> Any:
    if isinstance(summary, Refusal):
        raise summary.error
    return summary


def transform(
    packed: bytes, number: int, start: float, tail: tuple[int, ...], dtype: str, chunk: Array
) -> Array:
    """A result of shape `tail` for each row of one chunk, whose `start` is NaN if it is unknown."""
    order: Order = pickle.loads(packed)
    home = backend_of(chunk)
    if not chunk.shape[0]:
        return home.empty((0, *tail), dtype)

    def finish(job: Job, rows: Rows, work: Callable[[Job, Rows], Array]) -> Array:
        return brought_home(job, rows, work, tail)

    if np.isnan(start):
        order, start = replace(order, name=f"{order.name} (chunk {number})"), 0
    return home.cast(order.run(order.rows(chunk, int(start)), [], finish), dtype)
