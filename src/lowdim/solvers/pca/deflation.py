"""Centred rows with their leading axes projected out, each column exact on its own scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from lowdim.backends import Array, Backend
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.moments import Sum, scatter_blocks, summarise
from lowdim.solvers.pca.axes import without_axes

# A column's scatter less its part in the axes loses two digits when it falls to this share.
_CANCELLING_SHARE = 1e-2


@dataclass(frozen=True)
class DeflatedScatter:
    """The operator D'D, or DD' if `by_rows`, of D = C P M.

    C is the centred rows and P = I - VV' takes the `axes` V out. The diagonal M keeps the `live`
    columns. The others have nothing left in C P but rounding, which in a large column would swamp
    the small ones.
    """

    eps: ClassVar[float] = EPS["float64"]

    job: Job
    centred: CentredRows
    by_rows: bool
    axes: Array
    #: 1 or 0 for each column.
    live: Array
    hidden_norm: float = 0.0

    @classmethod
    def of(cls, job: Job, centred: CentredRows, by_rows: bool) -> "DeflatedScatter":
        """With no axes taken out yet."""
        width = centred.rows.width
        axes = job.backend.zeros((width, 0))
        live = job.backend.zeros(width) + 1
        return cls(job, replace(centred, dtype="float64"), by_rows, axes, live)

    @property
    def backend(self) -> Backend:
        return self.job.backend

    @property
    def size(self) -> int:
        return self.centred.rows.count if self.by_rows else self.centred.rows.width

    def lift(self, vectors: Array) -> Array:
        """P M vectors: the directions in C that the columns of D stand for."""
        if not self.axes.shape[1]:
            return vectors
        return without_axes(vectors * self.live[:, None], self.axes)

    def _restrict(self, vectors: Array) -> Array:
        """M P vectors."""
        if not self.axes.shape[1]:
            return vectors
        return without_axes(vectors, self.axes) * self.live[:, None]

    def to_features(self, vectors: Array) -> Array:
        """D' vectors if `by_rows`, or else D'D vectors."""
        if self.by_rows:
            return self._restrict(self.centred.transposed_times(self.job, vectors))
        return self._restrict(self.centred.scatter_times(self.job, self.lift(vectors)))

    def multiply(self, vectors: Array) -> Array:
        images = self.to_features(vectors)
        return self.centred.times(self.job, self.lift(images)) if self.by_rows else images

    def dense(self) -> Array:
        """DD', summed over blocks of columns."""
        assert self.by_rows
        rows = self.centred.rows
        scores = self.centred.times(self.job, self.axes)

        def transposed(columns: slice) -> Array:
            block = self.centred.block(slice(0, rows.count), columns)
            block -= scores @ self.axes[columns, :].T
            block *= self.live[columns]
            return block.T

        return summed_scatter(self.job, transposed, (rows.width, rows.count)).total

    def split(self, squares: Array, estimates: Array) -> tuple[Array, Array]:
        """The scatter along each axis, and what each column has beside the axes. One pass.

        The columns' `squares` and `estimates` of the former tell where a difference would cancel.
        """
        xp = self.backend.xp
        rows = self.centred.rows
        leftovers = squares - self.axes**2 @ estimates
        # Sparse rows are made dense only in the columns that need it.
        is_cancelling = leftovers < _CANCELLING_SHARE * squares
        columns = xp.nonzero(is_cancelling)[0] if rows.stays_sparse else None
        parts = (self.centred.mean, self.centred.weights, self.axes, columns)
        sums = rows.reduce(self.job, _split, *parts, size=16 * rows.width).total
        count = self.axes.shape[1]
        if columns is None:
            return sums[:count], sums[count:]
        leftovers[columns] = sums[count:]
        return sums[:count], leftovers


def _split(
    job: Job, rows: Rows, mean: Array, weights: Array | None, axes: Array, columns: Array | None
) -> Sum:
    backend = job.backend
    centred = CentredRows(rows, mean, "float64", weights)
    loadings = axes if columns is None else backend.take_rows(axes, columns)
    sparse_scores = None if columns is None else centred.sparse_scorer(axes)

    def of_block(span: slice) -> Sum:
        block = centred.block(span, columns)
        scores = sparse_scores(span) if sparse_scores else block @ axes
        block -= scores @ loadings.T
        lengths = backend.xp.concat([backend.column_norms(scores), backend.column_norms(block)])
        return Sum(lengths**2)

    entries = rows.entries_per_row + sum(loadings.shape)
    blocks = centred.beside_copies(job).blocks(rows.count, 24 * entries, at_least=256)
    return summarise(job, "deflating", of_block, blocks, 32 * loadings.shape[0])


def summed_scatter(job: Job, block: Callable[[slice], Array], shape: tuple[int, int]) -> Sum:
    """The scatter about zero of a table of that shape, given its blocks of rows."""

    def of_block(span: slice) -> Sum:
        return Sum(job.backend.scatter(block(span)))

    return summarise(job, "scatter", of_block, scatter_blocks(job, *shape), 32 * shape[1] ** 2)
