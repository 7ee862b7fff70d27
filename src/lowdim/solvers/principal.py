"""Principal axes of a table, by the cheapest route that resolves every wanted axis.

A scatter matrix squares the condition number. So each route checks its smallest wanted eigenvalue
against its own rounding, and climbs to float64, then to a second pass in the rotated basis.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lowdim.backends import Array, Precision
from lowdim.backends.precision import EPS, wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.axes import Axes, select_axes
from lowdim.solvers.centred_rows import CentredRows, ScatterOperator
from lowdim.solvers.component_count import Wanted, count_of
from lowdim.solvers.davidson import BlockShape, davidson
from lowdim.solvers.moments import (
    ColumnMoments,
    Factor,
    Scatter,
    Sum,
    check_magnitudes,
    column_moments,
    root_of,
    summarise,
)
from lowdim.solvers.spectrum import dense_memory
from lowdim.solvers.subspace import straightening

# Below this many multiply-adds, float32 saves nothing worth having.
_SMALL_WORK = 3e7
_TYPICAL_PASSES = 25


@dataclass(frozen=True)
class PrincipalProblem:
    job: Job
    rows: Rows
    wanted: Wanted
    tol: float
    rng: np.random.Generator
    weights: Array | None = None

    def solve(self) -> Axes:
        if self._prefers_operator():
            return self._by_operator()
        side = min(self.rows.count, self.rows.width)
        job = self.job.reserve(dense_memory(side) + 16 * side**2, *self._refusal(side))
        problem = replace(self, job=job)
        return problem._tall() if self.rows.count >= self.rows.width else problem._wide()

    def extend(self, earlier: Scatter | Factor | None) -> Axes:
        """The axes of earlier rows and these together."""
        job, rows, width = self.job, self.rows, self.rows.width
        held = width if isinstance(earlier, Scatter) else earlier.root.shape[0] if earlier else 0
        job = job.reserve(80 * width * min(width, held + rows.count + 1), *self._refusal(width))
        blocks = job.blocks(rows.count, 32 * width, at_least=8 * width)
        factor = summarise(
            job, "factoring", lambda span: Factor.of(rows, span, self.weights), blocks
        )
        if isinstance(earlier, Scatter):
            earlier = Factor(earlier.mean, root_of(earlier.matrix()))
        factor = earlier.merge(factor) if earlier else factor
        if (
            factor.root.shape[0] >= width
            and isinstance(self.wanted, int)
            and 4 * self.wanted < width
        ):
            moments = self._moments_of(factor)  # a few main axes are much cheaper than an SVD
            matrix = rows.backend.scatter(factor.root)
            values, directions, hope = self._resolve(matrix, moments, width, "float64")
            if hope is None:
                return self._select(values, directions, moments, 1, factor)
        return self._of_factor(factor, passes=1)

    def _refusal(self, side: int) -> tuple[str, str]:
        return f"PCA through a {side:,} x {side:,} matrix", "fit a small number of components"

    def _prefers_operator(self) -> bool:
        rows = self.rows
        short, long = sorted((rows.count, rows.width))
        count = self.wanted if isinstance(self.wanted, int) else short // 8
        if self.wanted == "mle" or not 0 < 4 * count + 32 < short:
            return False
        if 8 * dense_memory(short) > 5 * self.job.budget:
            return True
        width, entries = count + 8, rows.count * rows.entries_per_row
        product = entries * (50 * width if rows.stays_sparse else 4 * max(width, 24))
        iteration = product + 150 * short * width**2 + 8 * (5 * width) ** 3
        return _TYPICAL_PASSES * iteration < long * short**2 + 6 * short**3

    def _first_dtype(self) -> Precision:
        rows = self.rows
        work = rows.count * rows.width * min(rows.count, rows.width)
        return rows.dtype if work > _SMALL_WORK else "float64"

    def _tall(self) -> Axes:
        job, rows, backend = self.job, self.rows, self.rows.backend
        blocks = job.blocks(rows.count, 12 * rows.width, at_least=max(2048, 4 * rows.width))
        dtype, passes = self._first_dtype(), 0
        while True:
            scatter = self._scatter(blocks, dtype)
            matrix, passes = scatter.matrix(), passes + 1
            moments = ColumnMoments(scatter.mean, backend.xp.linalg.diagonal(matrix))
            if not backend.all_finite(moments.squares):
                rows.refuse_non_finite()
            if dtype == "float64":
                check_magnitudes(rows, moments.mean, moments.squares)
            elif self._safe_dtype(moments) == "float64":
                dtype = "float64"
                continue
            varying = int(backend.xp.count_nonzero(moments.squares))
            values, directions, hope = self._resolve(matrix, moments, varying, dtype)
            if hope is None:
                summary = Scatter(scatter.mean, Sum(matrix))
                return self._select(values, directions, moments, passes, summary)
            if hope == dtype:
                break
            dtype = hope
        centred = CentredRows(rows, scatter.mean.value, "float64", self.weights)
        root = self._rotated_root(matrix, centred.block, blocks)
        return self._of_factor(Factor(scatter.mean, root), passes + 1)

    def _scatter(self, blocks: list[slice], dtype: Precision) -> Scatter:
        def of_block(span: slice) -> Scatter:
            return Scatter.of(self.rows, span, self.weights, dtype)

        return summarise(self.job, "scatter", of_block, blocks, 32 * self.rows.width**2)

    def _wide(self) -> Axes:
        job, rows, backend = self.job, self.rows, self.rows.backend
        moments = column_moments(job, rows, self.weights)
        blocks = job.blocks(rows.width, 12 * rows.count, at_least=max(2048, 4 * rows.count))
        dtype = self._first_dtype() if self._safe_dtype(moments) == "float32" else "float64"
        centred, passes = CentredRows(rows, moments.mean.value, dtype, self.weights), 2
        weighed = (
            rows.count if self.weights is None else int(backend.xp.count_nonzero(self.weights))
        )

        def transposed(columns: slice) -> Array:
            return centred.block(slice(0, rows.count), columns).T

        while True:
            matrix, passes = self._summed_scatter(transposed, blocks, rows.count), passes + 1
            values, vectors, hope = self._resolve(matrix, moments, weighed - 1, centred.dtype)
            if hope in (None, centred.dtype):
                break
            centred = replace(centred, dtype="float64")
        if hope:
            centred, passes = replace(centred, dtype="float64"), passes + 1
            values, vectors = self._of_root(self._rotated_root(matrix, transposed, blocks))
        return self._from_row_side(centred, values, vectors, moments, passes)

    def _by_operator(self) -> Axes:
        rows, backend = self.rows, self.rows.backend
        moments = column_moments(self.job, rows, self.weights)
        total = float(backend.xp.sum(moments.squares))
        by_rows, size = rows.count < rows.width, min(rows.count, rows.width)
        dtype = "float64" if rows.stays_sparse else self._safe_dtype(moments)
        count, passes = max(self.wanted, 1) if isinstance(self.wanted, int) else 16, 1
        while True:
            shape = BlockShape.choose(size, count, 4, False, self.job.budget / 2)
            needed = shape.memory(size) + 8 * 4 * rows.width * shape.width
            job = self.job.reserve(needed, f"PCA with {count} components", "ask for fewer")
            centred = CentredRows(rows, moments.mean.value, dtype, self.weights)
            operator = ScatterOperator(job, centred, by_rows, total)
            found = davidson(operator, count, self.tol, shape, self.rng)
            passes += found.passes
            values = backend.xp.where(found.values > found.zero_level, found.values, 0.0)
            falls_short = isinstance(self.wanted, float) and found.rank == count < size
            if falls_short and float(backend.xp.sum(values)) <= float(self.wanted) * total:
                count = min(2 * count, size)
            elif dtype == "float32" and self.tol * float(values[-1]) < found.floor:
                dtype = "float64"
            else:
                break
        found.warn_unless_met(self.tol)
        if by_rows:
            return self._from_row_side(centred, values, found.vectors, moments, passes)
        return self._select(values, found.vectors, moments, passes)

    def _safe_dtype(self, moments: ColumnMoments) -> Precision:
        backend = self.rows.backend
        squares, weight = backend.peak(moments.squares), float(moments.mean.weight[0])
        spread = (squares / weight) ** 0.5 if weight and squares else 1e-300
        return wide_enough(self.rows.dtype, spread, (squares / self.rows.count) ** 0.5)

    def _count(self, values: Array, moments: ColumnMoments) -> int:
        total = float(self.rows.backend.xp.sum(moments.squares))
        return count_of(self.wanted, values, total, float(moments.mean.weight[0]))

    def _resolve(
        self, matrix: Array, moments: ColumnMoments, rank: int, dtype: Precision
    ) -> tuple[Array, Array, Precision | None]:
        """Eigenpairs of a scatter of at most that rank, and None if they are accurate enough.

        Otherwise the precision to try: if it is `dtype` itself, no scatter matrix will do.
        """
        backend, size = self.rows.backend, matrix.shape[0]
        xp, diagonal = backend.xp, backend.xp.linalg.diagonal(matrix)
        is_count = isinstance(self.wanted, int)
        values, vectors = backend.eigh(
            matrix, min(max(int(self.wanted), 1), size) if is_count else None
        )
        values = xp.where(backend.indices(slice(0, values.shape[0])) < rank, values, 0.0)
        needed = min(rank, size if self.wanted == "mle" else self._count(values, moments))
        if needed < 1:
            return values, vectors, None
        unit = backend.peak(diagonal) or 1.0
        rounding = 2 * unit * float(xp.linalg.vector_norm(diagonal / unit))
        floor = EPS[dtype] * rounding + 16 * EPS["float64"] * float(values[0])
        smallest, total = float(values[needed - 1]), float(xp.sum(diagonal))
        # The variance that is left over sets the noise level of the likelihood.
        remainder = total - float(xp.sum(values[:needed])) if needed < rank else total
        if self.tol * smallest >= floor and remainder >= 1e3 * floor:
            return values, vectors, None
        return values, vectors, "float64" if min(smallest, remainder) > floor else dtype

    def _summed_scatter(
        self, block: Callable[[slice], Array], blocks: list[slice], size: int
    ) -> Array:
        backend = self.rows.backend

        def of_block(span: slice) -> Sum:
            return Sum(backend.scatter(block(span)))

        return backend.cast(summarise(self.job, "scatter", of_block, blocks, 32 * size**2).total)

    def _rotated_root(
        self, matrix: Array, block: Callable[[slice], Array], blocks: list[slice]
    ) -> Array:
        """In the basis of its rough eigenvectors, each direction is summed on its own scale."""
        _, basis = self.rows.backend.eigh(matrix)
        rotated = self._summed_scatter(lambda span: block(span) @ basis, blocks, basis.shape[0])
        return root_of(rotated) @ basis.T

    def _of_root(self, root: Array) -> tuple[Array, Array]:
        _, singular, directions = self.rows.backend.lapack("svd", root, full_matrices=False)
        return singular**2, directions.T

    def _moments_of(self, factor: Factor) -> ColumnMoments:
        with np.errstate(all="ignore"):
            moments = ColumnMoments(factor.mean, self.rows.backend.column_norms(factor.root) ** 2)
        check_magnitudes(self.rows, moments.mean, moments.squares)
        return moments

    def _of_factor(self, factor: Factor, passes: int) -> Axes:
        moments = self._moments_of(factor)
        return self._select(*self._of_root(factor.root), moments, passes, factor)

    def _from_row_side(
        self,
        centred: CentredRows,
        values: Array,
        vectors: Array,
        moments: ColumnMoments,
        passes: int,
    ) -> Axes:
        backend = self.rows.backend
        real = int(backend.xp.count_nonzero(values > (64 * EPS["float64"]) ** 2 * values[0]))
        real = min(real, self._count(values, moments))
        directions = centred.transposed_times(self.job, vectors[:, :real])
        directions = backend.matmul(directions, straightening(backend, directions))
        return self._select(values, directions, moments, passes + 1)

    def _select(
        self,
        values: Array,
        directions: Array,
        moments: ColumnMoments,
        passes: int,
        summary: Scatter | Factor | None = None,
    ) -> Axes:
        backend, rows = self.rows.backend, self.rows
        xp, paired = backend.xp, directions.shape[1]
        complete = values.shape[0] >= min(
            summary.root.shape if isinstance(summary, Factor) else (rows.count, rows.width)
        )
        missing = self._count(values, moments) - paired
        if missing > 0:  # axes beyond the rank: any that are orthogonal to the others will do
            filler = backend.asarray(self.rng.standard_normal((rows.width, missing)))
            for _ in range(2):
                filler = backend.lapack("qr", filler - directions @ (directions.T @ filler))[0]
            directions = xp.concat([directions, filler], axis=1)
            values = xp.concat([values[:paired], backend.zeros(missing)])
        return select_axes(
            values,
            directions,
            moments,
            self.wanted,
            rows.dtype,
            self.tol,
            complete=complete,
            passes=passes,
            summary=summary,
        )
