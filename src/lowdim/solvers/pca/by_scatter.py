"""PCA from the scatter matrix of the table's shorter side.

A scatter matrix squares the condition number. So the smallest wanted eigenvalue is checked against
the matrix's rounding, and the route climbs to float64, then to a second pass in the rotated basis.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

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
    column_moments,
    root_of,
    scatter_blocks,
    scatter_of,
    summarise,
)
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.by_factor import axes_of_factor
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import eigenpairs_of_root, try_scatter


def memory(side: int) -> int:
    """Bytes at the peak, which is the singular value decomposition after a second pass."""
    return 12 * 8 * side**2


def solve(problem: Problem) -> Axes:
    rows, side = problem.rows, problem.side
    if problem.is_by_rows and isinstance(problem.wanted, int):
        problem.with_room_for(problem.wanted)
    problem.reserve(memory(side), f"PCA through a {side:,} x {side:,} matrix")
    # The blocks are gone by the time of that peak, so they may use half of it.
    problem = problem.reserve(memory(side) / 2, "PCA")
    # float32 resolves the last axes only of a spectrum that is all but flat.
    wants_last = problem.wanted == "mle" or (
        isinstance(problem.wanted, int) and problem.wanted > max(0.9 * side, 16)
    )
    is_small = rows.count * rows.width * side <= SMALL_WORK
    dtype = "float64" if is_small or wants_last else rows.dtype
    return (_wide if problem.is_by_rows else _tall)(problem, dtype)


def _tall(problem: Problem, dtype: Precision, passes: int = 1) -> Axes:
    job, rows, backend = problem.job, problem.rows, problem.backend
    scatter = scatter_of(job, rows, problem.weights, dtype)
    mean, matrix = scatter.mean, scatter.matrix()
    del scatter
    moments = ColumnMoments(mean, backend.xp.linalg.diagonal(matrix))
    if not backend.all_finite(moments.squares):
        rows.refuse_non_finite()
    if dtype == "float32" and problem.safe_dtype(moments) == "float64":
        return _tall(problem, "float64", passes + 1)
    check_magnitudes(rows, mean, moments.squares)
    varying = min(int(backend.xp.count_nonzero(moments.squares)), rows.count - 1)
    values, directions, verdict = try_scatter(problem, matrix, moments, varying, dtype)
    if verdict == "resolved":
        return problem.select(values, directions, moments, passes, Scatter(mean, Sum(matrix)))
    del directions
    if verdict == "needs float64":
        return _tall(problem, "float64", passes + 1)

    def rotated(basis: Array) -> Sum:
        size = 16 * rows.width**2
        return rows.reduce(job, _rotated_scatter, problem.weights, mean.value, basis, size=size)

    root = _rotated_root(problem, matrix, rotated)
    return axes_of_factor(problem, Factor(mean, root), passes + 1)


def _rotated_scatter(job: Job, rows: Rows, weights: Array | None, mean: Array, basis: Array) -> Sum:
    centred = CentredRows(rows, mean, "float64", weights)
    return _summed_scatter(job, centred.block, (rows.count, rows.width), basis)


def _wide(problem: Problem, dtype: Precision) -> Axes:
    rows, weights = problem.rows, problem.weights
    moments = column_moments(problem.job, rows, weights)
    dtype = dtype if problem.safe_dtype(moments) == "float32" else "float64"
    centred, passes = CentredRows(rows, moments.mean.value, dtype, weights), 1
    counted = rows.count if weights is None else int(problem.backend.xp.count_nonzero(weights))

    def transposed(columns: slice) -> Array:
        return centred.block(slice(0, rows.count), columns).T

    summed = partial(_summed_scatter, problem.job, transposed, (rows.width, rows.count))
    verdict = "needs float64"
    while verdict == "needs float64":
        matrix, passes = problem.backend.cast(summed().total), passes + 1
        values, vectors, verdict = try_scatter(problem, matrix, moments, counted - 1, centred.dtype)
        if verdict != "resolved":
            centred = replace(centred, dtype="float64")
    if verdict == "needs a root":
        root, passes = _rotated_root(problem, matrix, summed), passes + 1
        values, vectors = eigenpairs_of_root(problem.backend, root)
    return problem.from_row_side(centred, values, vectors, moments, passes)


def _summed_scatter(
    job: Job, block: Callable[[slice], Array], shape: tuple[int, int], basis: Array | None = None
) -> Sum:
    """Of a table of that shape, or of its product with `basis`."""
    backend = job.backend

    def of_block(span: slice) -> Sum:
        rows = block(span)
        return Sum(backend.scatter(rows if basis is None else backend.matmul(rows, basis)))

    return summarise(job, "scatter", of_block, scatter_blocks(job, *shape), 32 * shape[1] ** 2)


def _rotated_root(problem: Problem, matrix: Array, rotated: Callable[[Array], Sum]) -> Array:
    """In the basis of its rough eigenvectors, each direction is summed on its own scale."""
    backend = problem.backend
    _, basis = backend.eigh(matrix)
    return backend.matmul(root_of(backend.cast(rotated(basis).total)), basis.T)
