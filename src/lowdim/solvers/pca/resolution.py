"""Eigenpairs of a scatter matrix, and whether its rounding has spared the wanted ones."""

from typing import Literal

from lowdim.backends import Array, Backend, Precision
from lowdim.backends.precision import EPS
from lowdim.solvers.davidson import narrow_width
from lowdim.solvers.moments import ColumnMoments
from lowdim.solvers.narrow import NarrowLanczos
from lowdim.solvers.operators import Congruence
from lowdim.solvers.pca.problem import Problem


def try_scatter(
    problem: Problem, matrix: Array, moments: ColumnMoments, rank: int, dtype: Precision
) -> tuple[Array, Array, Literal["resolved", "needs float64", "needs a root"]]:
    """For a matrix of at most that rank, whose products were taken in `dtype`."""
    backend, wanted, size = problem.backend, problem.wanted, matrix.shape[0]
    xp, diagonal = backend.xp, backend.xp.linalg.diagonal(matrix)
    count = min(max(wanted, 1), size) if isinstance(wanted, int) else None
    values, vectors = _eigenpairs(problem, matrix, count)
    values = xp.where(backend.indices(slice(0, values.shape[0])) < rank, values, 0.0)
    needed = min(rank, size if wanted == "mle" else problem.count(values, moments))
    if needed < 1:
        return values, vectors, "resolved"
    # Entry (i, j) is off by about eps sqrt(S_ii S_jj), with a random sign.
    unit = backend.peak(diagonal) or 1.0
    rounding = 2 * unit * float(xp.linalg.vector_norm(diagonal / unit))
    floor = EPS[dtype] * rounding + 16 * EPS["float64"] * float(values[0])
    smallest, total = float(values[needed - 1]), float(xp.sum(diagonal))
    # The variance that is left over counts too: it is the noise level of the likelihood.
    remainder = total - float(xp.sum(values[:needed])) if needed < rank else total
    if problem.tol * smallest >= floor and remainder >= 1e3 * floor:
        return values, vectors, "resolved"
    is_in_reach = dtype == "float32" and min(smallest, remainder) > floor / 100
    return values, vectors, "needs float64" if is_in_reach else "needs a root"


def is_worth_iterating(size: int, count: int) -> bool:
    return size >= 500 + 12 * count


def _eigenpairs(problem: Problem, matrix: Array, count: int | None) -> tuple[Array, Array]:
    backend, size = problem.backend, matrix.shape[0]
    if count and is_worth_iterating(size, count) and not backend.is_asynchronous:
        operator = Congruence(backend, backend.cast(matrix), None, EPS["float64"], 0.0)
        lanczos = NarrowLanczos(operator, count, problem.tol / 4, narrow_width(4 * count), size)
        if found := lanczos.solve(problem.rng, size // 10):
            return found.values, found.vectors
    return backend.eigh(matrix, count)


def eigenpairs_of_root(backend: Backend, root: Array) -> tuple[Array, Array]:
    """Of root' root, which is never formed."""
    _, singular, directions = backend.lapack("svd", root, full_matrices=False)
    return singular**2, directions.T
