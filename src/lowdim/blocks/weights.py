"""A user's `sample_weight`."""

from typing import Any

import numpy as np

from lowdim.backends import Array, backend_of, move
from lowdim.blocks.rows import Rows


def as_weights(sample_weight: Any, rows: Rows) -> Array | None:
    """One float64 weight for each row, on the rows' device."""
    return None if sample_weight is None else rows.column(sample_weight, "sample_weight", _weights)


def _weights(sample_weight: Any, rows: Rows) -> Array:
    backend, source = rows.backend, backend_of(sample_weight)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows.count, sample_weight)
    weights = backend.cast(move(source.adopt(sample_weight, "sample_weight"), backend))
    if tuple(weights.shape) != (rows.count,):
        raise ValueError(
            f"sample_weight has shape {tuple(weights.shape)}, but needs one weight for each "
            f"row: ({rows.count},)."
        )
    is_bad = ~(backend.xp.isfinite(weights) & (weights >= 0))
    if backend.xp.any(is_bad):
        row = int(backend.xp.nonzero(is_bad)[0][0])
        raise ValueError(
            f"sample_weight is {float(weights[row])} at row {rows.skipped + row}. Weights must be "
            "finite and not negative."
        )
    return weights
