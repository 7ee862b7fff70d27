"""PCA from a QR factor, which takes further batches without losing small directions."""

from dataclasses import replace

import numpy as np

from lowdim.backends import Array, backend_of
from lowdim.backends.precision import DEFAULT_TOL, EPS, SAFE_RANGE
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.watch import watching
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.moments import (
    ColumnMoments,
    Factor,
    Scatter,
    check_magnitudes,
    root_of,
    scatter_of,
    summarise,
)
from lowdim.solvers.pca import by_levels
from lowdim.solvers.pca.axes import ARITHMETIC_SHARE, Axes
from lowdim.solvers.pca.deflation import DeflatedScatter
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import Level, is_graded, judge, try_scatter

# Of rounding, from the correlations to their smallest eigenvalue.
_MOST_GROWTH = 1e5


def factor_memory(height: int, width: int) -> int:
    """Bytes for a factor of that shape, and its copies while it is merged and solved."""
    return 96 * height * width


def extend(problem: Problem, earlier: Scatter | Factor | None) -> Axes:
    """The axes of the rows that `earlier` sums up and of the problem's own, together."""
    rows, width = problem.rows, problem.rows.width
    held = width if isinstance(earlier, Scatter) else earlier.root.shape[0] if earlier else 0
    height = min(width, held + rows.count + 1)
    purpose = f"partial_fit, which keeps a {height:,} x {width:,} factor,"
    remedy = "pass all rows to fit, as a memory map"
    job = problem.job.reserve(factor_memory(height, width), purpose, remedy)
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
    scatter = scatter_of(job, rows, weights, "float64")
    matrix = scatter.matrix()
    xp = job.backend.xp
    lengths = xp.sqrt(xp.linalg.diagonal(matrix))
    low, high = SAFE_RANGE["float64"]
    if not xp.all((lengths > low) & (lengths < high)):
        return None
    root = cholesky_root(matrix)
    return None if root is None else Factor(scatter.mean, root)


def cholesky_root(scatter: Array, tol: float = DEFAULT_TOL["float64"]) -> Array | None:
    """R with R'R = scatter, or None if the columns are so nearly dependent that it misses `tol`."""
    backend = backend_of(scatter)
    xp = backend.xp
    lengths = xp.sqrt(xp.linalg.diagonal(scatter))
    scale = backend.reciprocal(lengths)
    correlations = scatter * scale * scale[:, None]
    correlations += backend.eye(lengths.shape[0]) * backend.cast(lengths == 0)
    lower = backend.cholesky(correlations)
    if lower is None:
        return None
    with np.errstate(all="ignore"):
        growth = float(xp.sum(backend.triangular_inverse(lower) ** 2))
    return lower.T * lengths if growth < min(_MOST_GROWTH, tol / EPS["float64"]) else None


def axes_of_factor(problem: Problem, factor: Factor, passes: int) -> Axes:
    backend, root = problem.backend, factor.root
    xp = backend.xp
    height, width = root.shape
    with np.errstate(all="ignore"):
        moments = ColumnMoments(factor.mean, backend.column_norms(root) ** 2)
    check_magnitudes(problem.rows, moments.mean, moments.squares)
    rank = min(problem.rank(moments), height)
    if isinstance(problem.wanted, int) and 4 * problem.wanted < width <= height:
        # A few main axes cost much less than a singular value decomposition.
        level, verdict = try_scatter(problem, backend.scatter(root), moments, rank, "float64")
        if verdict == "resolved":
            return problem.select(level.values, level.vectors, moments, passes, factor)
        scores = backend.matmul(root, level.vectors)
        level = replace(level, vectors=scores * backend.reciprocal(backend.column_norms(scores)))
    else:
        left, singular, right = backend.lapack("svd", root, full_matrices=False)
        noise = ARITHMETIC_SHARE * float(singular[0]) ** 2
        values = xp.where(singular**2 > noise, singular**2, 0.0)
        # The singular values are off by sqrt(noise) at most.
        level = Level(values, left, noise / problem.tol).within_rank(rank)
        if not is_graded(moments) or judge(problem, level, moments, rank, "float64") == "resolved":
            return problem.select(level.values, right.T, moments, passes, factor)
        del right
    centred = CentredRows(Rows(root), backend.zeros(width), "float64")
    operator = DeflatedScatter.of(problem.job.quiet(), centred, by_rows=True)
    axes = by_levels.solve(problem, operator, moments, level, by_levels.by_gram_matrix, 0, factor)
    return replace(axes, passes=passes)
