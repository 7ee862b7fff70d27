"""Rows less their mean, as a matrix that is never formed, and its scatter as an operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from lowdim.backends import Array, Precision, host
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.mapping import fill_rows, map_rows
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import Sum, summarise
from lowdim.solvers.operators import dense_by_products

# Centring after a product loses the digits that a column's entries share with their mean. A sparse
# column is centred first if they share three, going by this many rows.
_SHARED_DIGITS = 1e-3
_ROWS_SEEN = 8
# Of the memory for blocks. Shifting a sparse block takes about three times its size besides.
_COPIES_SHARE = 0.75


@dataclass(frozen=True)
class CentredRows:
    """diag(sqrt(weights)) (rows - mean), computed in `dtype`."""

    rows: Rows
    mean: Array
    dtype: Precision
    weights: Array | None = None

    def block(self, span: slice, columns: Selection | None = None) -> Array:
        mean = self.mean if columns is None else self.mean[columns]
        block = self.rows.backend.shift(self.rows.block(span, columns=columns), mean, self.dtype)
        return self._weigh(span, block)

    def _weigh(self, span: slice, block: Array) -> Array:
        if self.weights is None:
            return block
        xp = self.rows.backend.xp
        return block * xp.astype(xp.sqrt(self.weights[span]), block.dtype)[:, None]

    def _operand(self, vectors: Array) -> Array:
        """Sparse blocks are centred after the product, which float32 would not survive."""
        backend = self.rows.backend
        return (
            backend.cast(vectors)
            if self.rows.stays_sparse
            else backend.copy(backend.cast(vectors, self.dtype))
        )

    @cached_property
    def _offset_columns(self) -> Array:
        """Of sparse rows, the columns whose mean dwarfs their spread. They have few zeros."""
        seen = self.rows.block(slice(0, min(self.rows.count, _ROWS_SEEN)), "float64", sparse=True)
        means = self.mean[seen.indices]
        is_near = abs(seen.data - means) < _SHARED_DIGITS * abs(means)
        return self.rows.backend.xp.unique_values(seen.indices[is_near])

    @cached_property
    def implicit_mean(self) -> Array:
        """The part of `mean` that is taken off after a product, and not from the blocks."""
        if not self.rows.stays_sparse:
            return 0 * self.mean
        if not self._offset_columns.shape[0]:
            return self.mean
        mean = self.rows.backend.copy(self.mean)
        mean[self._offset_columns] = 0.0
        return mean

    def sparse_block(self, span: slice) -> Array:
        """Rows whose mean is `implicit_mean`."""
        block = self.rows.block(span, "float64", sparse=True)
        columns = self._offset_columns
        return host.shift_columns(block, columns, self.mean[columns]) if columns.shape[0] else block

    def beside_copies(self, job: Job) -> Job:
        """The job by which to size blocks, less what `sparse_block` needs to shift them."""
        if not (self.rows.stays_sparse and self._offset_columns.shape[0]):
            return job
        return job.reserve(_COPIES_SHARE * max(job.budget, 0), "Centring the full columns")

    def sparse_scorer(self, vectors: Array) -> Callable[[slice], Array]:
        """For sparse rows: the product of a block with the float64 `vectors`."""
        offset = self.implicit_mean @ vectors

        def scores(span: slice) -> Array:
            product = self.rows.backend.sparse_product(self.sparse_block(span), vectors)
            return self._weigh(span, product - offset)

        return scores

    def times(self, job: Job, vectors: Array, dtype: Precision = "float64") -> Array:
        rows, backend = self.rows, self.rows.backend
        vectors, width = self._operand(vectors), vectors.shape[1]
        if rows.stays_sparse:
            job = self.beside_copies(job)
            return map_rows(job, rows, self.sparse_scorer(vectors), width, dtype, sparse=True)

        def fill(span: slice, out: Array) -> Array:
            is_finite = backend.shifted_product(rows.block(span), self.mean, vectors, out)
            if self.weights is not None:
                out[...] = self._weigh(span, out)
            return is_finite

        return fill_rows(job, rows, fill, width, dtype)

    def transposed_times(self, job: Job, scores: Array) -> Array:
        """`mean` must be the rows' own, or zero."""
        backend, scores = self.rows.backend, self._operand(scores)
        if not self.rows.stays_sparse:
            return self._sum(
                job,
                lambda span: backend.scatter(self.block(span), scores[span, :]),
                scores.shape[1],
            )
        scores = self._weigh(slice(0, self.rows.count), scores)
        if backend.xp.any(self.mean != 0):  # centring the scores does the same, and keeps sparsity
            weights = backend.zeros(self.rows.count) + 1 if self.weights is None else self.weights
            shares = weights / backend.xp.sum(weights)
            scores = scores - shares[:, None] * backend.column_sums(scores)

        def of_block(span: slice) -> Array:
            return backend.sparse_product(self.sparse_block(span), scores[span, :], True)

        return self._sum(job, of_block, scores.shape[1])

    def scatter_times(self, job: Job, vectors: Array) -> Array:
        parts = self.mean, self.dtype, self.weights, vectors
        return self.rows.reduce(job, _products, *parts, size=16 * math.prod(vectors.shape)).total

    def own_scatter_times(self, job: Job, vectors: Array) -> Array:
        """For rows that are in this process."""
        backend, vectors, width = self.rows.backend, self._operand(vectors), vectors.shape[1]

        def of_dense_block(span: slice) -> Array:
            block = self.block(span)
            return backend.scatter(block, backend.matmul(block, vectors))

        if not self.rows.stays_sparse:
            return self._sum(job, of_dense_block, width)
        offset = self.implicit_mean @ vectors

        def of_sparse_block(span: slice) -> Array:
            weights = None if self.weights is None else self.weights[span]
            return backend.sparse_scatter_product(self.sparse_block(span), vectors, offset, weights)

        total = self._sum(job, of_sparse_block, width)
        return total[:-1, :] - self.implicit_mean[:, None] * total[-1, :]

    def _sum(self, job: Job, of_block: Callable[[slice], Array], width: int) -> Array:
        rows = self.rows
        # Long enough that adding up the blocks' results costs little beside making them.
        at_least = int((8 if rows.stays_sparse else 256) * rows.width / rows.entries_per_row)
        row_bytes = 16 * (rows.entries_per_row + width)
        blocks = self.beside_copies(job).blocks(rows.count, row_bytes, at_least)
        each = 48 * rows.width * width
        total = summarise(job, "multiplying", lambda span: Sum(of_block(span)), blocks, each).total
        return rows.backend.cast(total)


def _products(
    job: Job, rows: Rows, mean: Array, dtype: Precision, weights: Array | None, vectors: Array
) -> Sum:
    return Sum(CentredRows(rows, mean, dtype, weights).own_scatter_times(job, vectors))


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
            offset = float(backend.xp.linalg.vector_norm(centred.implicit_mean))
            self.hidden_norm = offset * (weight * total / self.size) ** 0.5
        self._columns: CentredRows | None = None
        may_transpose = by_rows and rows.stays_sparse and backend.xp.any(centred.mean != 0)
        if may_transpose and (size := 48 * rows.data.nnz) < job.spare / 2:
            # By its columns, the products touch no array that is as long as a row.
            self._job = job.reserve(size, "The transposed rows")
            columns = centred.sparse_block(slice(0, rows.count)).T.tocsr()
            # Loops over equally long rows end where the processor expects them to.
            columns = columns[(columns.indptr[1:] - columns.indptr[:-1]).argsort(kind="stable")]
            self._columns = CentredRows(Rows(columns), backend.zeros(rows.count), "float64")

    def _by_columns(self, columns: CentredRows, vectors: Array) -> Array:
        backend, weights = self.backend, self._centred.weights
        weights = backend.zeros(self.size) + 1 if weights is None else weights
        roots, shares = backend.xp.sqrt(weights)[:, None], weights / backend.xp.sum(weights)
        vectors = vectors * roots
        vectors -= shares[:, None] * backend.column_sums(vectors)
        images = columns.own_scatter_times(self._job, vectors)
        return (images - shares @ images) * roots

    def multiply(self, vectors: Array) -> Array:
        if self._columns:
            return self._by_columns(self._columns, vectors)
        if self._by_rows:
            return self._centred.times(
                self._job, self._centred.transposed_times(self._job, vectors)
            )
        return self._centred.scatter_times(self._job, vectors)

    def dense(self) -> Array:
        return dense_by_products(self)
