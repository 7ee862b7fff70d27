"""PCA from a QR factor, which takes further batches without losing small directions."""

import numpy as np

from lowdim.backends import Array
from lowdim.backends.precision import SAFE_RANGE
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.watch import watching
from lowdim.solvers.moments import (
    ColumnMoments,
    Factor,
    Scatter,
    check_magnitudes,
    root_of,
    scatter_of,
    summarise,
)
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import eigenpairs_of_root, try_scatter

# Of rounding, from the correlations to their smallest eigenvalue.
_MOST_GROWTH = 1e5


def extend(problem: Problem, earlier: Scatter | Factor | None) -> Axes:
    """The axes of the rows that `earlier` sums up and of the problem's own, together."""
    rows, width = problem.rows, problem.rows.width
    held = width if isinstance(earlier, Scatter) else earlier.root.shape[0] if earlier else 0
    height = min(width, held + rows.count + 1)
    purpose = f"partial_fit, which keeps a {height:,} x {width:,} factor,"
    job = problem.job.reserve(96 * height * width, purpose, "pass all rows to fit, as a memory map")
    factor = rows.reduce(job, _factor, problem.weights, size=8 * width**2)
    if isinstance(earlier, Scatter):
        earlier = Factor(earlier.mean, root_of(earlier.matrix()))
    return axes_of_factor(problem, earlier.merge(factor) if earlier else factor, passes=1)


def _factor(job: Job, rows: Rows, weights: Array | None) -> Factor:
    if rows.count >= 4 * rows.width and (quick := _factor_of_scatter(job, rows, weights)):
        return quick

    def of_block(span: slice) -> Factor:
        factor, is_finite = Factor.of(rows, span, weights)
        require(is_finite, span)
        return factor

    blocks = job.blocks(rows.count, 32 * rows.width, 8 * rows.width)
    with watching(job.backend, rows.refuse_overflow) as require:
        return summarise(job, "factoring", of_block, blocks)


def _factor_of_scatter(job: Job, rows: Rows, weights: Array | None) -> Factor | None:
    """Several times as fast as QR, and as good unless the columns are nearly dependent."""
    backend, scatter = job.backend, scatter_of(job, rows, weights, "float64")
    xp, matrix = backend.xp, scatter.matrix()
    lengths = xp.sqrt(xp.linalg.diagonal(matrix))
    low, high = SAFE_RANGE["float64"]
    if not xp.all((lengths > low) & (lengths < high)):
        return None
    lower = backend.cholesky(matrix / lengths / lengths[:, None])
    if lower is None:
        return None
    with np.errstate(all="ignore"):
        growth = float(xp.sum(backend.triangular_inverse(lower) ** 2))
    return Factor(scatter.mean, lower.T * lengths) if growth < _MOST_GROWTH else None


def axes_of_factor(problem: Problem, factor: Factor, passes: int) -> Axes:
    backend, (height, width) = problem.backend, factor.root.shape
    with np.errstate(all="ignore"):
        moments = ColumnMoments(factor.mean, backend.column_norms(factor.root) ** 2)
    check_magnitudes(problem.rows, moments.mean, moments.squares)
    if isinstance(problem.wanted, int) and 4 * problem.wanted < width <= height:
        # A few main axes cost much less than a singular value decomposition.
        matrix = backend.scatter(factor.root)
        values, directions, verdict = try_scatter(problem, matrix, moments, width, "float64")
        if verdict == "resolved":
            return problem.select(values, directions, moments, passes, factor)
    return problem.select(*eigenpairs_of_root(backend, factor.root), moments, passes, factor)
