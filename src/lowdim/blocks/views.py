"""Tables that are computed from other arrays a block at a time, and never held."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lowdim.backends import Array, Backend, Precision, host
from lowdim.blocks.job import Job, Selection, length, spans
from lowdim.blocks.mapping import map_rows
from lowdim.blocks.rows import Rows, adopted, as_rows

# Of the budget: what the scales of unit rows may take without being reserved.
_SCALES_SHARE = 1 / 16
# Read at a time beside a block: 32 kB, which any budget has room for.
_PIECE_ENTRIES = 2**12


@dataclass(frozen=True)
class CondensedRows(Rows):
    """A symmetric matrix with a zero diagonal, from its upper triangle as `pdist` lists it."""

    #: The number of rows, if these are a part.
    height: int | None = None

    @property
    def count(self) -> int:
        return self.height or self.width

    @property
    def width(self) -> int:
        return (1 + math.isqrt(1 + 8 * self.data.shape[0])) // 2

    def part(self, span: slice) -> Self:
        return replace(self, height=length(span), skipped=self.skipped + span.start)

    def _select(self, backend: Backend, data: Array, rows: Selection, columns: Selection) -> Array:
        if isinstance(rows, slice) and isinstance(columns, slice):
            rows = slice(self.skipped + rows.start, self.skipped + rows.stop)
            return backend.condensed_tile(data, self.width, rows, columns)
        indices = backend.indices(rows) + self.skipped, backend.indices(columns)
        return backend.condensed_entries(data, self.width, *indices)


def as_distance_matrix(data: Any) -> Rows:
    """Rows of a square or a condensed matrix."""
    array = adopted(data, "X")
    if array.ndim != 1:
        return as_rows(array, min_rows=2, convert=False)
    if host.is_sparse(array):
        raise ValueError(
            "X is a sparse vector, but condensed distances must be dense. If the absent ones are "
            "zeros, pass X.toarray(). If they are unknown, give Isomap the square sparse matrix."
        )
    rows, entries = CondensedRows(array), array.shape[0]
    if entries == 0 or entries != rows.count * (rows.count - 1) // 2:
        raise ValueError(
            f"X has {entries} entries, but a condensed distance matrix of n points has "
            "n (n - 1) / 2. Pass the result of pdist, or the square matrix."
        )
    return rows


@dataclass(frozen=True)
class UnitRows(Rows):
    """Rows scaled to length 1, in float64. Zero rows stay zero."""

    #: None if there was no room to hold them: each block then finds its own.
    scales: Array | None = None

    @classmethod
    def of(cls, job: Job, rows: Rows) -> "UnitRows":
        if 8 * rows.count > _SCALES_SHARE * job.budget:
            return cls(**vars(rows))
        sparse = rows.stays_sparse

        def scales_of(span: slice) -> Array:
            return _unit_scales(rows.backend, rows.block(span, "float64", sparse=sparse))

        scales = map_rows(job.quiet(), rows, scales_of, 1, "float64", sparse=sparse)
        return cls(**vars(rows), scales=scales)

    @property
    def dtype(self) -> Precision:
        return "float64"

    def block(
        self,
        rows: Selection,
        dtype: Precision | None = None,
        *,
        columns: Selection | None = None,
        sparse: bool = False,
    ) -> Array:
        backend = self.backend
        block = super().block(rows, "float64", columns=columns, sparse=sparse)
        if self.scales is not None:
            scales = backend.take_rows(self.scales, backend.indices(rows))
        elif columns is None:
            scales = _unit_scales(backend, block)
        else:
            scales = self._scales_of_whole(rows)
        if sparse:
            return host.as_sparse(block.multiply(scales), dtype or self.dtype)
        return backend.cast(block * scales, dtype or self.dtype)

    def _scales_of_whole(self, rows: Selection) -> Array:
        """A few rows at a time, since the caller has room for only some of their columns."""
        backend, read = self.backend, super().block
        index = backend.indices(rows)
        parts = [
            _unit_scales(backend, read(index[span], "float64", sparse=self.stays_sparse))
            for span in spans(length(rows), int(_PIECE_ENTRIES / self.entries_per_row))
        ]
        return backend.xp.concat(parts)


def _unit_scales(backend: Backend, block: Array) -> Array:
    """A column. NaN where a length is not finite, for the callers' checks to find."""
    squares = backend.row_squares(block)[:, None]
    with np.errstate(invalid="ignore"):
        return backend.reciprocal(backend.xp.sqrt(squares)) + 0 * squares
