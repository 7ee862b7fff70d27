"""PCA from the scatter matrix of the table's shorter side.

A scatter matrix squares the condition number. So the smallest wanted eigenvalue is checked against
the matrix's rounding, and the route climbs to float64, then to a root of the matrix or to levels.
"""

from dataclasses import replace

from lowdim.backends import Array, Precision
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.moments import (
    SMALL_WORK,
    ColumnMoments,
    Factor,
    Scatter,
    Sum,
    check_magnitudes,
    root_of,
)
from lowdim.solvers.pca import by_levels
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.by_factor import axes_of_factor, cholesky_root
from lowdim.solvers.pca.deflation import DeflatedScatter, summed_scatter
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import try_scatter


def memory(side: int) -> int:
    """Bytes at the peak, which is the singular value decomposition after a second pass."""
    return 12 * 8 * side**2


def solve(problem: Problem) -> Axes:
    rows, side = problem.rows, problem.side
    problem.reserve(memory(side), f"PCA through a {side:,} x {side:,} matrix")
    # The blocks are gone by the time of that peak, so they may use half of it.
    problem = problem.reserve(memory(side) / 2, "PCA")
    if problem.is_by_rows and isinstance(problem.wanted, int):
        problem.with_room_for(problem.wanted)
    # float32 resolves the last axes only of a spectrum that is all but flat.
    wants_last = problem.wanted == "mle" or (
        isinstance(problem.wanted, int) and problem.wanted > max(0.9 * side, 16)
    )
    is_small = rows.count * rows.width * side <= SMALL_WORK
    dtype = "float64" if is_small or wants_last else rows.dtype
    return (_wide if problem.is_by_rows else _tall)(problem, dtype)


def _tall(problem: Problem, dtype: Precision, passes: int = 1) -> Axes:
    rows, backend = problem.rows, problem.backend
    scatter = problem.scatter(dtype)
    mean, matrix = scatter.mean, scatter.matrix()
    del scatter
    moments = ColumnMoments(mean, backend.xp.linalg.diagonal(matrix))
    if not backend.all_finite(moments.squares):
        rows.refuse_non_finite()
    if dtype == "float32" and problem.safe_dtype(moments) == "float64":
        return _tall(problem, "float64", passes + 1)
    check_magnitudes(rows, mean, moments.squares)
    level, verdict = try_scatter(problem, matrix, moments, problem.rank(moments), dtype)
    if verdict == "resolved":
        summary = Scatter(mean, Sum(matrix))
        return problem.select(level.values, level.vectors, moments, passes, summary)
    del level
    if verdict == "needs float64":
        return _tall(problem, "float64", passes + 1)
    root = cholesky_root(matrix, problem.tol)
    if root is None:
        root = _rotated_root(problem, matrix, mean.value)
        passes += 1
    elif dtype == "float32":  # the same in float64 costs a third of a rotated pass
        del matrix, root
        return _tall(problem, "float64", passes + 1)
    del matrix
    return axes_of_factor(problem, Factor(mean, root), passes)


def _rotated_root(problem: Problem, matrix: Array, mean: Array) -> Array:
    """A second pass, along the rough axes of the correlations, sums each on its own scale."""
    backend, rows = problem.backend, problem.rows
    lengths = backend.xp.sqrt(backend.xp.linalg.diagonal(matrix))
    scale = backend.reciprocal(lengths)
    _, axes = backend.eigh(matrix * scale * scale[:, None])
    parts = (problem.weights, mean, axes * scale[:, None])
    rotated = rows.reduce(problem.job, _rotated_scatter, *parts, size=16 * rows.width**2).total
    del parts
    return backend.matmul(root_of(backend.cast(rotated)), axes.T * lengths)


def _rotated_scatter(job: Job, rows: Rows, weights: Array | None, mean: Array, basis: Array) -> Sum:
    centred = CentredRows(rows, mean, "float64", weights)

    def rotated(span: slice) -> Array:
        return job.backend.matmul(centred.block(span), basis)

    return summed_scatter(job, rotated, (rows.count, rows.width))


def _wide(problem: Problem, dtype: Precision) -> Axes:
    rows, weights = problem.rows, problem.weights
    moments = problem.column_moments()
    dtype = dtype if problem.safe_dtype(moments) == "float32" else "float64"
    centred, passes = CentredRows(rows, moments.mean.value, dtype, weights), 1
    rank = problem.rank(moments)

    def transposed(columns: slice) -> Array:
        return centred.block(slice(0, rows.count), columns).T

    while True:
        matrix = summed_scatter(problem.job, transposed, (rows.width, rows.count)).total
        passes += 1
        matrix = problem.backend.cast(matrix)
        level, verdict = try_scatter(problem, matrix, moments, rank, centred.dtype)
        del matrix
        if verdict == "resolved":
            return problem.from_row_side(centred, level.values, level.vectors, moments, passes)
        if centred.dtype == "float64":
            break
        centred = replace(centred, dtype="float64")
    job = problem.with_room_for(problem.needed(level.values, moments, rank)).job
    operator = DeflatedScatter.of(job, centred, by_rows=True)
    return by_levels.solve(problem, operator, moments, level, by_levels.by_gram_matrix, passes)
