"""Running a call where it should compute, which may not be where its input and its model live."""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from lowdim.backends import CPU, Array, Backend, backend_for, move
from lowdim.backends.crowding import Crowding
from lowdim.backends.memory import format_size
from lowdim.backends.tables import Table
from lowdim.blocks.batches import in_batches
from lowdim.blocks.job import HEADROOM, Job
from lowdim.blocks.refusals import MemoryLimitError, Shortage, beside_optional
from lowdim.blocks.rows import Rows

if TYPE_CHECKING:
    from lowdim.blocks.cluster.rows import SpreadRows

#: A budget in which some work on these rows is sure to fit, going by their shape.
type Enough = Callable[[Job, Rows], float]

_MOST_ATTEMPTS = 6
# Of the budget: the most that a copy of the rows may take, to save time.
_HELD_SHARE = 1 / 4
# The most that any pass takes for a stored entry of a block.
_BLOCK_ENTRY_BYTES = 256


@dataclass(frozen=True)
class Placement:
    """An estimator's parameters of the same names."""

    device: str | None = None
    memory_limit: int | str | None = None
    verbose: bool = False

    def run[Result](
        self,
        rows: Rows,
        work: Callable[[Job, Rows], Result],
        *,
        repeatable: bool = True,
        enough: Enough | None = None,
    ) -> Result:
        """If the device runs out of memory, `repeatable` work starts again on half the budget.

        A step knows only what came before it. With `enough`, its refusal speaks for all steps.
        """
        if rows.is_spread:  # the device is the workers'
            rows = spread(rows).placed(self)
        backend = backend_for(rows.home, None if rows.is_spread else self.device)
        backend = CPU if rows.is_sparse else backend
        # Even one small product on BLAS's threads would leave them spinning beside ours.
        with backend.activate(), backend.parallel():
            job = _with_crowding(Job.start(backend, self.memory_limit, self.verbose), rows)
            for _ in range(_MOST_ATTEMPTS):
                try:
                    return _with_array(job, rows.on(backend), work)
                except MemoryLimitError as refusal:
                    if not (enough and refusal.shortage):
                        raise
                    raise _for_all_steps(refusal.shortage, job, rows.on(backend), enough) from None
                except Exception as error:
                    if not (repeatable and backend.is_out_of_memory(error)):
                        raise
                # Out here the error is gone, and with it the arrays that its frames held.
                job = job.halved()
        raise MemoryLimitError(
            f"{backend} ran out of memory, also with a budget of {format_size(2 * job.limit)}. "
            "Free some of its memory, or keep the data on the host and pass device='cuda'."
        )


def _for_all_steps(shortage: Shortage, job: Job, rows: Rows, enough: Enough) -> MemoryLimitError:
    threads = spread(rows).threads_at_work if rows.is_spread else 1
    is_of_a_thread = rows.is_spread and job.limit_is_given
    if shortage.limit != job.limit and not is_of_a_thread:  # it is about another device or machine
        return shortage.refusal()
    budget = beside_optional(enough(job, rows), rows.bytes_to_move, _HELD_SHARE)
    table = rows.data
    if isinstance(table, Table) and not table.has_blocks:
        budget = max(budget + table.nbytes, rows.bytes_to_convert)
    # The step that was refused may have gone by the values, which `enough` does not know.
    limit = max(budget + HEADROOM, shortage.needed + rows.pass_bytes)
    return replace(shortage, limit=job.limit).refusal(threads * limit)


def _with_crowding(job: Job, rows: Rows) -> Job:
    """Measured only if a block with all the entries would not fit."""
    if rows.is_spread or not rows.is_sparse or _BLOCK_ENTRY_BYTES * rows.data.nnz < job.budget:
        return job
    matrix = rows.data.source if isinstance(rows.data, Table) else rows.data
    return replace(job, crowding=Crowding.of(matrix))


def _with_array[Result](job: Job, rows: Rows, work: Callable[[Job, Rows], Result]) -> Result:
    """`work`, on a `Table` converted once if there is room, and else read in blocks."""
    table = rows.data
    if not isinstance(table, Table):
        return work(job, rows)
    on_host = job.on(CPU)
    peak = rows.bytes_to_convert
    if table.has_blocks and peak > on_host.spare / 2:
        return work(job, rows)
    on_host.reserve(peak, f"Converting {rows.name}", "pass a NumPy array or a CSR matrix")
    beside_copy = job.reserve(table.nbytes, "The rows") if job.backend is CPU else job
    try:
        return work(beside_copy, replace(rows, data=table.whole()))
    except MemoryLimitError:
        if not table.has_blocks:
            raise
    return work(job, rows)


def spread(rows: Rows) -> "SpreadRows":
    """For rows that say `is_spread`."""
    return cast("SpreadRows", rows)


def held(job: Job, rows: Rows) -> tuple[Job, Rows]:
    """For work of several passes: rows that take a small part of the budget move only once."""
    size = rows.bytes_to_move
    if not 0 < size < _HELD_SHARE * job.budget:
        return job, rows
    return job.reserve(size, "The rows"), replace(rows, moved=move(rows.array, job.backend))


def laid_out(job: Job, rows: Rows) -> tuple[Job, Rows]:
    """For work of many passes: if there is room, rows are converted and put in order only once."""
    data, size = rows.data, _bytes_to_lay_out(job, rows)
    if not 0 < size <= _HELD_SHARE * job.spare:
        return job, rows
    job = job.reserve(size, "The rows")
    out = np.empty(data.shape, rows.dtype)
    job.quiet().map(
        "", lambda span: np.copyto(out[span], data[span]), job.blocks(rows.count, 128 * rows.width)
    )
    return job, replace(rows, data=out)


def beside_laid_out(needed: float, job: Job, rows: Rows) -> float:
    """A budget that leaves `needed` after `laid_out`."""
    return beside_optional(needed, _bytes_to_lay_out(job, rows), _HELD_SHARE)


def _bytes_to_lay_out(job: Job, rows: Rows) -> int:
    data = rows.data
    if job.backend is not CPU or not isinstance(data, np.ndarray) or rows.is_out_of_core:
        return 0
    is_in_order = data.strides[1] == data.itemsize and data.dtype == rows.dtype
    return 0 if is_in_order else rows.nbytes


def relocate(value: Any, backend: Backend) -> Any:
    """`value` with its numeric arrays on `backend`, also in tuples, partials and data classes."""
    if isinstance(value, Rows):
        return value.on(backend)
    if isinstance(value, tuple):
        return tuple(relocate(item, backend) for item in value)
    if isinstance(value, partial):
        return partial(value.func, *relocate(value.args, backend), **value.keywords)
    if is_dataclass(value) and not isinstance(value, type) and not hasattr(value, "on_host"):
        parts = {part.name: relocate(getattr(value, part.name), backend) for part in fields(value)}
        return replace(value, **parts)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        return value
    return move(value, backend) if hasattr(value, "__dlpack__") else value


def brought_home(
    job: Job,
    rows: Rows,
    compute: Callable[[Job, Rows], Array],
    shape: tuple[int, ...],
    dtype: str | None = None,
) -> Array:
    """The result of `compute`, of that `shape` for each row, on the back end that holds the rows.

    From another device it comes in batches, so that it too may be larger than that device. For a
    Dask array it is lazy, and so must know its `dtype`, by default the rows'.
    """
    if rows.is_spread:
        return spread(rows).map(compute, shape, dtype or rows.dtype)
    home = rows.home
    if job.backend in (home, CPU):
        return move(compute(job, rows), home)
    size = 16 * max([1, *shape])
    return in_batches(job, rows, lambda job, batch: move(compute(job, batch), home), size)
