"""Rows against prototypes: the nearest one, the distances, and sums that merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowdim.backends import Array, Precision, backend_of, move
from lowdim.blocks.job import Job
from lowdim.blocks.mapping import fill_rows
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import Sum, summarise


@dataclass(frozen=True)
class Farthest:
    """The rows farthest from their prototypes, farthest first: a summary on the host."""

    count: int
    squares: Array
    #: Each one's label, weight and entries.
    records: Array

    def merge(self, other: "Farthest") -> "Farthest":
        squares = np.concatenate([self.squares, other.squares])
        order = np.argsort(-squares, kind="stable")[: self.count]
        return Farthest(self.count, squares[order], np.vstack([self.records, other.records])[order])


@dataclass(frozen=True)
class Codebook:
    #: In float64.
    prototypes: Array
    #: Sums are taken about it, so that a large offset costs no digits. See `about_prototypes`.
    origin: Array
    #: The least precision whose range holds the squared distances.
    dtype: Precision
    #: Whether rows are scaled to length 1 first, as the prototypes are.
    unit_rows: bool = False

    @property
    def count(self) -> int:
        return self.prototypes.shape[0]

    def about_prototypes(self) -> "Codebook":
        """With each prototype as the origin of its own rows, wherever it moves. For `step` only."""
        return replace(self, origin=self.prototypes)

    @property
    def has_one_origin(self) -> bool:
        return self.origin.ndim == 1

    def _dtype(self, rows: Rows) -> Precision:
        return "float64" if rows.stays_sparse or self.dtype == "float64" else rows.dtype

    def block(self, rows: Rows, span: Any) -> Array:
        """Under `unit_rows`, a zero row becomes NaN, so that it is refused."""
        backend = rows.backend
        if not self.unit_rows:
            return rows.block(span, self._dtype(rows), sparse=rows.stays_sparse)
        block = rows.block(span, "float64")
        lengths = backend.xp.sqrt(backend.row_squares(block))
        scales = backend.xp.where(backend.xp.isinf(lengths), backend.xp.nan, 1 / lengths)
        return backend.cast(block * scales[:, None], self._dtype(rows))

    def refuse(self, rows: Rows, span: slice | None = None) -> None:
        rows.refuse_non_finite(span)
        if self.unit_rows:
            refuse_zero_rows(rows)
        rows.refuse_overflow(span)

    def centres(self, rows: Rows) -> Array:
        return rows.backend.copy(rows.backend.narrow(self.prototypes, self._dtype(rows)))

    @staticmethod
    def pass_bytes(rows: Rows, count: int) -> int:
        """A budget for a pass with `count` prototypes: two rows, and their distances from all."""
        return rows.pass_bytes + 2 * (32 * count + 256)

    def blocks(self, job: Job, rows: Rows, extra_bytes: int = 0) -> Sequence[slice]:
        tiles = 32 * self.count if rows.stays_sparse else job.backend.group_bytes(self.count)
        entries = rows.width if self.unit_rows else rows.entries_per_row
        at_least = int(8 * self.count * rows.width / entries)
        return job.blocks(rows.count, 16 * entries + 32 + tiles + extra_bytes, at_least)

    def sums(self, job: Job, rows: Rows, weights: Array | None) -> Sum:
        """For each prototype: its rows' sum about `origin`; their weight; the inertia, once."""
        backend, centres = job.backend, self.centres(rows)
        origins = self.origin[None, :] if self.has_one_origin else self.origin

        def of_block(span: slice) -> Sum:
            block, shares = self.block(rows, span), None if weights is None else weights[span]
            labels, squares = backend.nearest(block, centres)
            total = backend.zeros((self.count, rows.width + 2))
            total[:, :-1] = backend.group_sums(block, labels, origins, shares, self.count)
            squares = squares if shares is None else backend.cast(squares) * shares
            total[0, -1] = backend.xp.sum(squares, dtype=backend.xp.float64)
            return Sum(total)

        found = summarise(
            job.quiet(), "", of_block, self.blocks(job, rows), 32 * self.count * rows.width
        )
        if not backend.all_finite(found.total):
            self.refuse(rows)
        return found

    def farthest(self, job: Job, rows: Rows, weights: Array | None, count: int) -> Farthest:
        backend, centres = job.backend, self.centres(rows)

        def of_block(span: slice) -> Farthest:
            labels, squares = map(backend.to_host, backend.nearest(self.block(rows, span), centres))
            shares = np.ones(len(labels)) if weights is None else backend.to_host(weights[span])
            squares = squares * (shares > 0)
            top = np.argsort(-squares, kind="stable")[:count]
            entries = self.block(rows, move(span.start + top, backend))
            entries = entries.toarray() if hasattr(entries, "toarray") else backend.to_host(entries)
            return Farthest(
                count, squares[top], np.column_stack([labels[top], shares[top], entries])
            )

        return summarise(job.quiet(), "", of_block, self.blocks(job, rows))

    def _for_each(
        self,
        job: Job,
        rows: Rows,
        compute: Callable[[Array, Array], tuple[Array, Array]],
        width: int,
        dtype: str,
    ) -> Array:
        """`compute` takes a block and the centres. It returns a result, and what must be finite."""
        backend, centres = job.backend, self.centres(rows)

        def fill(span: slice, out: Array) -> Array:
            result, checked = compute(self.block(rows, span), centres)
            out[...] = backend.cast(result, dtype)
            return backend.finiteness(checked)

        sparse = rows.stays_sparse and not self.unit_rows
        tiles = 32 * self.count if width > 1 or sparse else backend.group_bytes(self.count)
        return fill_rows(
            job,
            rows,
            fill,
            width,
            dtype,
            sparse=sparse,
            row_bytes=tiles,
            refuse=lambda span: self.refuse(rows, span),
        )

    def labels(self, job: Job, rows: Rows) -> Array:
        def compute(block: Array, centres: Array) -> tuple[Array, Array]:
            labels, squares = job.backend.nearest(block, centres)
            return labels[:, None], squares

        return self._for_each(job, rows, compute, 1, "int32")[:, 0]

    def least_squares(self, job: Job, rows: Rows) -> Array:
        """Each row's squared distance from its prototype, in float64."""

        def compute(block: Array, centres: Array) -> tuple[Array, Array]:
            squares = job.backend.nearest(block, centres)[1]
            return squares[:, None], squares

        return self._for_each(job, rows, compute, 1, "float64")[:, 0]

    def distances(self, job: Job, rows: Rows) -> Array:
        def compute(block: Array, centres: Array) -> tuple[Array, Array]:
            squares = job.backend.squared_distances(block, centres)
            return job.backend.xp.sqrt(squares), squares

        return self._for_each(job, rows, compute, self.count, rows.dtype)

    def two_nearest(self, job: Job, rows: Rows) -> Array:
        backend, xp = job.backend, job.backend.xp
        numbers = backend.indices(slice(0, self.count))

        def compute(block: Array, centres: Array) -> tuple[Array, Array]:
            squares = backend.squared_distances(block, centres)
            first = xp.argmin(squares, axis=1)
            second = xp.argmin(xp.where(numbers == first[:, None], xp.inf, squares), axis=1)
            return xp.stack([first, second], axis=1), squares

        return self._for_each(job, rows, compute, 2, "int32")

    def moved_to(self, prototypes: Array) -> "Codebook":
        backend = backend_of(prototypes)
        if self.unit_rows:  # one whose rows cancel stays where it was
            lengths = backend.xp.sqrt(backend.row_squares(prototypes))[:, None]
            unit = prototypes * backend.reciprocal(lengths)
            prototypes = backend.xp.where(lengths > 1e-12, unit, self.prototypes)
        moved = replace(self, prototypes=prototypes)
        return moved if self.has_one_origin else moved.about_prototypes()


def refuse_zero_rows(rows: Rows) -> None:
    backend = rows.backend
    for span in Job.start(backend).blocks(rows.count, 16 * rows.width):
        zeros = backend.xp.nonzero(backend.xp.all(rows.block(span) == 0, axis=1))[0]
        if zeros.shape[0]:
            raise ValueError(
                f"Row {rows.skipped + span.start + int(zeros[0])} of {rows.name} is all zeros, and "
                "so has no direction for metric='cosine'. Drop it, or use metric='euclidean'."
            )
