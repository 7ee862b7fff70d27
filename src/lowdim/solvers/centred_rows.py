"""Rows less their mean, as a matrix that is never formed, and its scatter as an operator."""

from dataclasses import dataclass

from lowdim.backends import Array, Precision
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows, fill_rows, map_rows
from lowdim.solvers.moments import Sum, summarise
from lowdim.solvers.operators import dense_by_products


@dataclass(frozen=True)
class CentredRows:
    """diag(sqrt(weights)) (rows - mean), computed in `dtype`."""

    rows: Rows
    mean: Array
    dtype: Precision
    weights: Array | None = None

    def block(self, span: slice, columns: slice | None = None) -> Array:
        mean = self.mean if columns is None else self.mean[columns]
        block = self.rows.backend.shift(self.rows.block(span, columns=columns), mean, self.dtype)
        return self._weigh(span, block)

    def _weigh(self, span: slice, block: Array) -> Array:
        if self.weights is None:
            return block
        xp = self.rows.backend.xp
        return block * xp.astype(xp.sqrt(self.weights[span]), block.dtype)[:, None]

    def _sparse_times(self, span: slice, block: Array, vectors: Array) -> Array:
        return self._weigh(
            span, self.rows.backend.sparse_product(block, vectors) - self.mean @ vectors
        )

    def _sparse_transposed_times(self, span: slice, block: Array, scores: Array) -> Array:
        """The product of the uncentred block, and below it one more row: the scores' sums."""
        backend, scores = self.rows.backend, self._weigh(span, scores)
        sums = backend.column_sums(scores)
        return backend.xp.concat([backend.sparse_product(block, scores, True), sums[None, :]])

    def _operand(self, vectors: Array) -> Array:
        """Sparse blocks are centred after the product, which float32 would not survive."""
        backend, dtype = self.rows.backend, "float64" if self.rows.stays_sparse else self.dtype
        return backend.copy(backend.cast(vectors, dtype))

    def times(self, job: Job, vectors: Array, dtype: Precision = "float64") -> Array:
        rows, vectors, width = self.rows, self._operand(vectors), vectors.shape[1]

        def sparse_product(span: slice) -> Array:
            return self._sparse_times(span, rows.block(span, "float64", sparse=True), vectors)

        def fill(span: slice, out: Array) -> bool:
            is_finite = rows.backend.shifted_product(rows.block(span), self.mean, vectors, out)
            if self.weights is not None:
                out[...] = self._weigh(span, out)
            return is_finite

        if rows.stays_sparse:
            return map_rows(job, rows, sparse_product, width, dtype, sparse=True)
        return fill_rows(job, rows, fill, width, dtype)

    def transposed_times(self, job: Job, scores: Array) -> Array:
        return self._reduce(job, self._operand(scores), round_trip=False)

    def scatter_times(self, job: Job, vectors: Array) -> Array:
        return self._reduce(job, self._operand(vectors), round_trip=True)

    def _reduce(self, job: Job, operand: Array, *, round_trip: bool) -> Array:
        rows, width = self.rows, operand.shape[1]

        def of_block(span: slice) -> Sum:
            if rows.stays_sparse:
                block = rows.block(span, "float64", sparse=True)
                scores = self._sparse_times(span, block, operand) if round_trip else operand[span]
                return Sum(self._sparse_transposed_times(span, block, scores))
            block = self.block(span)
            return Sum(block.T @ (block @ operand if round_trip else operand[span, :]))

        # Long enough that adding up the blocks' results costs little beside making them.
        at_least = int((4 if rows.stays_sparse else 256) * rows.width / rows.entries_per_row)
        blocks = job.blocks(rows.count, 16 * (rows.entries_per_row + width), at_least)
        total = summarise(job, "multiplying", of_block, blocks, 48 * rows.width * width).total
        if rows.stays_sparse:
            return total[:-1, :] - self.mean[:, None] * total[-1, :]
        return rows.backend.cast(total)


class ScatterOperator:
    """C'C of the centred rows C, or CC' if `by_rows`. They share their eigenvalues."""

    def __init__(self, job: Job, centred: CentredRows, by_rows: bool, total: float) -> None:
        self._job, self._centred, self._by_rows = job, centred, by_rows
        rows = centred.rows
        self.backend = backend = rows.backend
        self.size = rows.count if by_rows else rows.width
        self.eps = EPS[centred.dtype]
        self.hidden_norm = 0.0
        if rows.stays_sparse:
            weight = (
                rows.count if centred.weights is None else float(backend.xp.sum(centred.weights))
            )
            offset = float(backend.xp.linalg.vector_norm(centred.mean))
            self.hidden_norm = offset * (weight * total / self.size) ** 0.5

    def multiply(self, vectors: Array) -> Array:
        if self._by_rows:
            return self._centred.times(
                self._job, self._centred.transposed_times(self._job, vectors)
            )
        return self._centred.scatter_times(self._job, vectors)

    def dense(self) -> Array:
        return dense_by_products(self)
