"""What is asked of PCA, and the last steps that all its routes share."""

from dataclasses import dataclass, replace

import numpy as np

from lowdim.backends import Array, Backend, Precision
from lowdim.backends.precision import wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.moments import ColumnMoments, Factor, Scatter, column_moments, scatter_of
from lowdim.solvers.pca.axes import Axes, drop_rounding
from lowdim.solvers.pca.component_count import Wanted, count_of
from lowdim.solvers.signs import signs
from lowdim.solvers.subspace import straightening


@dataclass(frozen=True)
class Problem:
    job: Job
    rows: Rows
    wanted: Wanted
    tol: float
    rng: np.random.Generator
    weights: Array | None = None
    #: How many came before these, in the batches of `partial_fit`.
    earlier_rows: int = 0
    #: Otherwise the axes go through the origin, and the result's mean is zero.
    center: bool = True

    @property
    def backend(self) -> Backend:
        return self.job.backend

    @property
    def is_by_rows(self) -> bool:
        """Whether to work on the rows' inner products, which Dask's workers could not sum up."""
        return self.rows.count < self.rows.width and not self.rows.is_spread

    @property
    def side(self) -> int:
        return self.rows.count if self.is_by_rows else self.rows.width

    def reserve(
        self, size: float, purpose: str, remedy: str = "ask for fewer components"
    ) -> "Problem":
        return replace(self, job=self.job.reserve(size, purpose, remedy))

    def with_room_for(self, count: int) -> "Problem":
        """Sets aside the column moments, and the working copies of `count` axes."""
        purpose = f"PCA with {count:,} components of {self.rows.width:,} features"
        return self.reserve(axes_memory(self.rows, count), purpose)

    def column_moments(self) -> ColumnMoments:
        """One pass."""
        moments = column_moments(self.job, self.rows, self.weights)
        if self.center:
            return moments
        return ColumnMoments(moments.mean.zeroed(), moments.squares_about_zero)

    def scatter(self, dtype: Precision) -> Scatter:
        """One pass, with products in `dtype`."""
        scatter = scatter_of(self.job, self.rows, self.weights, dtype)
        return scatter if self.center else scatter.about_zero()

    def safe_dtype(self, moments: ColumnMoments) -> Precision:
        """The rows' own, unless squaring them would leave its range."""
        squares = self.backend.peak(moments.squares)
        if not squares:  # which may itself be an underflow
            return "float64"
        counts = self.rows.count, float(moments.mean.weight[0])
        largest = ((squares / count) ** 0.5 for count in counts)
        if self.rows.dtype == "float64":
            return "float64"
        return wide_enough("float32", *largest, min(moments.least_magnitude(), 1.0))

    def rank(self, moments: ColumnMoments) -> int:
        """A bound on the rank of the centred rows."""
        xp = self.backend.xp
        counted = self.rows.count
        if self.is_by_rows and self.weights is not None:
            counted = int(xp.count_nonzero(self.weights))
        counted += self.earlier_rows
        return min(int(xp.count_nonzero(moments.squares)), counted - 1 if self.center else counted)

    def count(self, values: Array, moments: ColumnMoments) -> int:
        return count_of(self.wanted, values, moments.total, float(moments.mean.weight[0]))

    def needed(self, values: Array, moments: ColumnMoments, rank: int) -> int:
        """How many of the leading values the answer depends on."""
        return min(rank, values.shape[0] if self.wanted == "mle" else self.count(values, moments))

    def from_row_side(
        self,
        centred: CentredRows,
        values: Array,
        vectors: Array,
        moments: ColumnMoments,
        passes: int,
    ) -> Axes:
        """The axes, given eigenpairs of the rows' inner products."""
        backend, count = self.backend, self.count(values, moments)
        job = self.with_room_for(count).job
        rank = int(backend.xp.count_nonzero(values))
        directions = centred.transposed_times(job, vectors[:, : min(rank, count)])
        directions = backend.matmul(
            directions, straightening(backend, backend.inner(directions, directions))
        )
        return self.select(values, directions, moments, passes + 1)

    def select(
        self,
        values: Array,
        directions: Array,
        moments: ColumnMoments,
        passes: int,
        summary: Scatter | Factor | None = None,
        beyond: float | None = None,
    ) -> Axes:
        """The wanted axes, ordered and signed. There may be more `values` than `directions`.

        `beyond` is the sum of the eigenvalues after `values`, if a difference would cancel.
        """
        xp, paired = self.backend.xp, directions.shape[1]
        if values.shape[0] >= self.rank(moments):
            beyond = 0.0
        leading = drop_rounding(values[:paired], directions, moments, self.rows.dtype)
        order = xp.argsort(-leading, stable=True)
        values = xp.concat([xp.take(leading, order), values[paired:]])
        count = self.count(values, moments)
        directions = xp.take(directions, order[: min(count, paired)], axis=1)
        if count > paired:
            directions = self._completed(directions, count)
            values = self.backend.resize_columns(values[:paired], count)
        directions *= signs(self.job, directions, self.tol)
        total = moments.total
        if beyond is None:
            remainder = total - xp.sum(values[:count])
        else:
            remainder = beyond + xp.sum(values[count:])
        remainder = max(float(remainder), 0.0)
        return Axes(moments, values[:count], directions, total, remainder, passes, summary)

    def _completed(self, directions: Array, count: int) -> Array:
        """Beyond the rank, any axes that are orthogonal to the others will do."""
        backend, (width, known) = self.backend, directions.shape
        self.with_room_for(count)
        filler = backend.asarray(self.rng.standard_normal((width, count - known)))
        for _ in range(2):
            filler = filler - backend.matmul(directions, backend.inner(directions, filler))
            filler = backend.lapack("qr", filler)[0]
        return backend.xp.concat([directions, filler], axis=1)


def axes_memory(rows: Rows, count: int) -> int:
    """Bytes for the column moments, and the working copies of `count` axes."""
    return 8 * rows.width * (4 * count + 12)


def are_many_axes(count: int, side: int) -> bool:
    """Whether an iterative search for them would span most of a matrix of that side."""
    return 4 * count + 32 >= side
