"""PCA from the scatter matrix of the table's shorter side.

A scatter matrix squares the condition number. So the smallest wanted eigenvalue is checked against
the matrix's rounding, and the route climbs to float64, then to a second pass in the rotated basis.
"""

from collections.abc import Callable
from dataclasses import replace

from lowdim.backends import Array, Precision
from lowdim.solvers.centred_rows import CentredRows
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
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.by_factor import axes_of_factor
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import eigenpairs_of_root, try_scatter

# Below this many multiply-adds, float32 saves nothing worth having.
_SMALL_WORK = 3e7
# Long blocks make merging cheap, but Ctrl-C has to wait for one.
_BLOCK_WORK = 3e10


def memory(side: int) -> int:
    """Bytes at the peak, which is the singular value decomposition after a second pass."""
    return 12 * 8 * side**2


def solve(problem: Problem) -> Axes:
    rows = problem.rows
    short, long = sorted((rows.count, rows.width))
    if rows.count < rows.width and isinstance(problem.wanted, int):
        problem.with_room_for(problem.wanted)
    problem.reserve(memory(short), f"PCA through a {short:,} x {short:,} matrix")
    # The blocks are gone by the time of that peak, so they may use half of it.
    problem = problem.reserve(memory(short) / 2, "PCA")
    length = min(max(2048, 4 * short), max(256, int(_BLOCK_WORK / short**2)))
    blocks = problem.job.blocks(long, 12 * short, at_least=length)
    dtype = rows.dtype if long * short**2 > _SMALL_WORK else "float64"
    return (_tall if rows.count >= rows.width else _wide)(problem, blocks, dtype)


def _tall(problem: Problem, blocks: list[slice], dtype: Precision, passes: int = 1) -> Axes:
    rows, backend = problem.rows, problem.backend

    def of_block(span: slice) -> Scatter:
        weights = None if problem.weights is None else problem.weights[span]
        return Scatter.of(rows.block(span), weights, dtype)

    scatter = summarise(problem.job, "scatter", of_block, blocks, 32 * rows.width**2)
    mean, matrix = scatter.mean, scatter.matrix()
    del scatter
    moments = ColumnMoments(mean, backend.xp.linalg.diagonal(matrix))
    if not backend.all_finite(moments.squares):
        rows.refuse_non_finite()
    if dtype == "float32" and problem.safe_dtype(moments) == "float64":
        return _tall(problem, blocks, "float64", passes + 1)
    check_magnitudes(rows, mean, moments.squares)
    varying = int(backend.xp.count_nonzero(moments.squares))
    values, directions, verdict = try_scatter(problem, matrix, moments, varying, dtype)
    if verdict == "resolved":
        return problem.select(values, directions, moments, passes, Scatter(mean, Sum(matrix)))
    del directions
    if verdict == "needs float64":
        return _tall(problem, blocks, "float64", passes + 1)
    centred = CentredRows(rows, mean.value, "float64", problem.weights)
    root = _rotated_root(problem, matrix, centred.block, blocks)
    return axes_of_factor(problem, Factor(mean, root), passes + 1)


def _wide(problem: Problem, blocks: list[slice], dtype: Precision) -> Axes:
    rows, weights = problem.rows, problem.weights
    moments = column_moments(problem.job, rows, weights)
    dtype = dtype if problem.safe_dtype(moments) == "float32" else "float64"
    centred, passes = CentredRows(rows, moments.mean.value, dtype, weights), 1
    counted = rows.count if weights is None else int(problem.backend.xp.count_nonzero(weights))

    def transposed(columns: slice) -> Array:
        return centred.block(slice(0, rows.count), columns).T

    verdict = "needs float64"
    while verdict == "needs float64":
        matrix, passes = _summed_scatter(problem, transposed, blocks), passes + 1
        values, vectors, verdict = try_scatter(problem, matrix, moments, counted - 1, centred.dtype)
        if verdict != "resolved":
            centred = replace(centred, dtype="float64")
    if verdict == "needs a root":
        root, passes = _rotated_root(problem, matrix, transposed, blocks), passes + 1
        values, vectors = eigenpairs_of_root(problem.backend, root)
    return problem.from_row_side(centred, values, vectors, moments, passes)


def _summed_scatter(
    problem: Problem, block: Callable[[slice], Array], blocks: list[slice]
) -> Array:
    def of_block(span: slice) -> Sum:
        return Sum(problem.backend.scatter(block(span)))

    side = min(problem.rows.count, problem.rows.width)
    return problem.backend.cast(
        summarise(problem.job, "scatter", of_block, blocks, 32 * side**2).total
    )


def _rotated_root(
    problem: Problem, matrix: Array, block: Callable[[slice], Array], blocks: list[slice]
) -> Array:
    """In the basis of its rough eigenvectors, each direction is summed on its own scale."""
    backend = problem.backend
    _, basis = backend.eigh(matrix)
    rotated = _summed_scatter(problem, lambda span: backend.matmul(block(span), basis), blocks)
    return backend.matmul(root_of(rotated), basis.T)
