"""Eigenpairs of a scatter matrix, and whether its rounding has spared the wanted ones."""

from dataclasses import dataclass, replace
from typing import Literal

from lowdim.backends import Array, Precision, backend_of
from lowdim.backends.precision import EPS
from lowdim.solvers.davidson import narrow_width
from lowdim.solvers.moments import ColumnMoments
from lowdim.solvers.narrow import NarrowLanczos
from lowdim.solvers.operators import Congruence
from lowdim.solvers.pca.axes import MOST_ROUNDING, input_rounding, rounding_gain
from lowdim.solvers.pca.problem import Problem

type Verdict = Literal["resolved", "needs float64", "needs a root"]

# Columns are of one scale if their variances are within this factor.
_ONE_SCALE = 1e4
# The variance that is left over in float32 columns of one scale is worth no second pass while it
# has this accuracy.
_REMAINDER_TOL = 1e-3


@dataclass(frozen=True)
class Level:
    """The leading eigenpairs from one solve, largest first."""

    values: Array
    vectors: Array
    #: Rounding may have moved a value by more than `tol` if it is below floor / tol.
    floor: float
    #: Over the rows, where the caller has not counted them.
    passes: int = 0

    def within_rank(self, rank: int) -> "Level":
        backend = backend_of(self.values)
        position = backend.indices(slice(0, self.values.shape[0]))
        return replace(self, values=backend.xp.where(position < rank, self.values, 0.0))


def is_graded(moments: ColumnMoments) -> bool:
    """Whether some columns are so large that their rounding may hide others."""
    backend = backend_of(moments.squares)
    is_small = moments.squares < backend.peak(moments.squares) / _ONE_SCALE
    return bool(backend.xp.any(is_small & (moments.squares > 0)))


def judge(
    problem: Problem, level: Level, moments: ColumnMoments, rank: int, dtype: Precision
) -> Verdict:
    """Of a scatter matrix of at most that rank, whose products were taken in `dtype`."""
    xp = problem.backend.xp
    values = level.values
    needed = problem.needed(values, moments, rank)
    if needed < 1:
        return "resolved"
    smallest = float(values[needed - 1])
    # The variance that is left over counts too: it is the noise level of the likelihood.
    remainder = total = moments.total
    if needed < rank:
        if values.shape[0] >= rank:
            remainder = float(xp.sum(values[needed:]))
        else:
            remainder -= float(xp.sum(values[:needed]))
    if smallest < MOST_ROUNDING * total and _may_be_rounding(problem, smallest, moments):
        return "needs a root"
    if problem.tol * min(smallest, remainder) >= level.floor:
        return "resolved"
    is_nearly = problem.tol * smallest >= level.floor and _REMAINDER_TOL * remainder >= level.floor
    if is_nearly and dtype == "float32" and not is_graded(moments):
        return "resolved"
    is_in_reach = dtype == "float32" and min(smallest, remainder) > level.floor / 100
    return "needs float64" if is_in_reach else "needs a root"


def _may_be_rounding(problem: Problem, value: float, moments: ColumnMoments) -> bool:
    """Whether the input's rounding may have made that eigenvalue, ahead of a small column's."""
    most = problem.backend.peak(input_rounding(moments, problem.rows.dtype))
    return value <= rounding_gain(moments) * most and is_graded(moments)


def try_scatter(
    problem: Problem, matrix: Array, moments: ColumnMoments, rank: int, dtype: Precision
) -> tuple[Level, Verdict]:
    """For a matrix of at most that rank, whose products were taken in `dtype`."""
    count = max(problem.wanted, 1) if isinstance(problem.wanted, int) else None
    level = level_of_matrix(problem, matrix, count, dtype).within_rank(rank)
    return level, judge(problem, level, moments, rank, dtype)


def is_worth_iterating(size: int, count: int) -> bool:
    return size >= 500 + 12 * count


def level_of_matrix(problem: Problem, matrix: Array, count: int | None, dtype: Precision) -> Level:
    """Of a scatter matrix whose products were taken in `dtype`. None asks for all pairs."""
    backend = problem.backend
    values, vectors = _eigenpairs(problem, matrix, count and min(count, matrix.shape[0]))
    # Entry (i, j) is off by about eps sqrt(S_ii S_jj), with a random sign.
    diagonal = backend.xp.linalg.diagonal(matrix)
    unit = backend.peak(diagonal) or 1.0
    rounding = 2 * unit * float(backend.xp.linalg.vector_norm(diagonal / unit))
    return Level(values, vectors, EPS[dtype] * rounding + 16 * EPS["float64"] * float(values[0]))


def _eigenpairs(problem: Problem, matrix: Array, count: int | None) -> tuple[Array, Array]:
    backend, size = problem.backend, matrix.shape[0]
    if count and is_worth_iterating(size, count) and not backend.is_asynchronous:
        operator = Congruence(backend, backend.cast(matrix), None, EPS["float64"], 0.0)
        lanczos = NarrowLanczos(operator, count, problem.tol / 4, narrow_width(4 * count), size)
        if found := lanczos.solve(problem.rng, size // 10):
            return found.values, found.vectors
    return backend.eigh(matrix, count)
