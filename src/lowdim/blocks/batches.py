"""Batches of rows, for steps that hold arrays as long as the rows which they are given."""

import math
from collections.abc import Callable, Sequence

from lowdim.backends import Array, backend_of
from lowdim.backends.selections import Spans
from lowdim.blocks.job import Job, length
from lowdim.blocks.rows import Rows


def batches(job: Job, rows: Rows, bytes_each: int) -> tuple[Job, Sequence[slice]]:
    """What is left of the job beside one batch, and batches that take up to half its budget."""
    found = Spans.of(rows.count, job.budget // (2 * bytes_each))
    return job.reserve(bytes_each * length(found[0]), "A batch of results"), found


def in_batches(
    job: Job, rows: Rows, compute: Callable[[Job, Rows], Array], bytes_each: int
) -> Array:
    """The results of `compute`, which holds `bytes_each` for a row, joined on their own device."""
    job, found = batches(job, rows, bytes_each)
    if len(found) == 1:
        return compute(job, rows)
    out = None
    for span in found:
        part = compute(job, rows.part(span))
        with backend_of(part).activate():
            if out is None:
                out = _like(part, rows.count)
            out[span, ...] = part
        del part  # before the next one is made
    return out


def _like(part: Array, count: int) -> Array:
    backend, shape = backend_of(part), (count, *part.shape[1:])
    dtype = backend.precision_of(part)
    Job.start(backend).check_output(math.prod(shape), dtype, "transform them in batches")
    return backend.xp.empty(shape, dtype=part.dtype, device=backend.device)
