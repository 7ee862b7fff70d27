"""A user's `sample_weight`: each weight counts the repeats of its row."""

from functools import partial
from typing import Any

import numpy as np

from lowdim.backends import CPU, Array, backend_of, move
from lowdim.blocks.job import Job, spans
from lowdim.blocks.per_row import at_hand, bytes_to_compute, shape_of, sliceable, sliced
from lowdim.blocks.rows import Rows

#: Variances divide by the sum of the weights less 1. Shares that were meant to add up to 1 miss it
#: by rounding, by a few hundredths if they have two decimals, and that remainder is no divisor.
LEAST_TOTAL = 1 + 1 / 16
# A slice that is being converted and checked takes this much for each weight.
_WORK_BYTES = 64
# So many fit into the headroom that every budget has.
_SHORTEST_SLICE = 2**10


def as_weights(job: Job, sample_weight: Any, rows: Rows) -> tuple[Job, Array | None]:
    """The job that is left, and one float64 weight for each row, on the rows' device."""
    if sample_weight is None:
        return job, None
    job, sample_weight = at_hand(job, sample_weight, rows, "sample_weight")
    if not (rows.is_spread or _is_ready(sample_weight, rows)):
        job = job.reserve(
            8 * rows.count,
            "A float64 copy of sample_weight",
            "pass it as a contiguous float64 array on the device that computes",
        )
    longest = max(job.budget // _WORK_BYTES, _SHORTEST_SLICE)
    return job, rows.column(sample_weight, "sample_weight", partial(_weights, longest))


def weights_memory(sample_weight: Any, rows: Rows) -> int:
    """The most that `as_weights` takes."""
    if sample_weight is None or rows.is_spread:
        return 0
    if computed := bytes_to_compute(sample_weight, rows):
        return 2 * computed
    return 0 if _is_ready(sample_weight, rows) else 8 * rows.count


def check_total_weight(total: float, whose: str = "") -> None:
    """Refuse weights that leave no divisor for a variance."""
    if total < LEAST_TOTAL:
        raise ValueError(
            f"sample_weight{whose} adds up to {total:g}{'' if total else ', as all are zero'}. "
            "Weights count repeats of a row, and variances divide by their sum less 1, so scale "
            "them to add up to the number of rows."
        )


def _is_ready(values: Any, rows: Rows) -> bool:
    """Whether the weights can be used where they lie."""
    backend = rows.backend
    if backend_of(values) != backend:
        return False
    if backend is not CPU:
        return values.dtype == backend.xp.float64
    if hasattr(values, "iloc") and isinstance(getattr(values, "dtype", None), np.dtype):
        values = values.to_numpy()
    is_plain = isinstance(values, np.ndarray) and not np.ma.isMaskedArray(values)
    return is_plain and values.dtype == np.float64 and values.flags.c_contiguous


def _weights(longest: int, values: Any, rows: Rows) -> Array:
    """Converts and checks `longest` of them at a time."""
    backend = rows.backend
    is_ready = _is_ready(values, rows)
    if np.isscalar(values):
        values = np.broadcast_to(np.asarray(values), rows.count)
    values = sliceable(values)
    if shape_of(values) != (rows.count,):
        raise ValueError(
            f"sample_weight has shape {shape_of(values)}, but needs one weight for each "
            f"row: ({rows.count},)."
        )
    if is_ready:
        weights = np.asarray(values) if backend is CPU else _converted(values, rows)
    else:
        weights = backend.empty(rows.count)
    for span in spans(rows.count, longest):
        if not is_ready:
            weights[span] = _converted(sliced(values, span), rows)
        _check_values(weights[span], rows.skipped + span.start)
    return weights


def _converted(values: Any, rows: Rows) -> Array:
    adopted = backend_of(values).adopt(values, "sample_weight")
    return rows.backend.cast(move(adopted, rows.backend))


def _check_values(weights: Array, skipped: int) -> None:
    xp = backend_of(weights).xp
    is_bad = ~(xp.isfinite(weights) & (weights >= 0))
    if xp.any(is_bad):
        row = int(xp.nonzero(is_bad)[0][0])
        raise ValueError(
            f"sample_weight is {float(weights[row])} at row {skipped + row}. Weights must be "
            "finite and not negative."
        )
