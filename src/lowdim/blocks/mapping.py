"""A result for each row, computed in blocks and checked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lowdim.backends import Array, Precision
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.watch import watching


def fill_rows(
    job: Job,
    rows: Rows,
    fill: Callable[[slice, Array], Array],
    width: int,
    dtype: str,
    *,
    sparse: bool = False,
    allow_nan: bool = False,
    row_bytes: float = 0,
    threads: int | None = None,
    refuse: Callable[[slice], None] | None = None,
) -> Array:
    """A result for each row. `fill(span, out)` writes a block's, and returns its finiteness."""
    job.check_output(rows.count * width, dtype, "transform them in batches")
    out = job.backend.empty((rows.count, width), dtype)

    bytes_each = row_bytes + 16 * ((rows.entries_per_row if sparse else rows.width) + width)
    with watching(
        job.backend, refuse or partial(rows.refuse_overflow, allow_nan=allow_nan)
    ) as require:

        def work(span: slice) -> None:
            with np.errstate(all="ignore"):
                require(fill(span, out[span, :]), span)

        job.map(
            "transforming", work, job.blocks(rows.count, bytes_each, at_least=256), threads=threads
        )
    return out


def map_rows(
    job: Job,
    rows: Rows,
    compute: Callable[[slice], Array],
    width: int,
    dtype: Precision | None = None,
    **options: Any,
) -> Array:
    """`fill_rows` with the results of `compute(span)`."""
    backend, dtype = job.backend, dtype or rows.dtype

    def fill(span: slice, out: Array) -> Array:
        out[...] = backend.cast(compute(span), dtype)
        return backend.finiteness(out)

    return fill_rows(job, rows, fill, width, dtype, **options)
