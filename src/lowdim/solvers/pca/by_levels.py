"""PCA of rows whose variances span more digits than one eigenproblem resolves.

An eigensolver's error is eps times the largest eigenvalue. So each level locks the axes that are
well above that, and the next one solves for the rows with those axes projected out. A step of the
power method makes an axis's small entries exact too, which the projection depends on.
"""

from collections.abc import Callable
from dataclasses import replace

from lowdim.backends import Array, backend_of
from lowdim.backends.precision import EPS
from lowdim.solvers.moments import ColumnMoments, Factor
from lowdim.solvers.pca.axes import (
    ARITHMETIC_SHARE,
    Axes,
    drop_rounding,
    input_rounding,
    rounding_gain,
)
from lowdim.solvers.pca.deflation import DeflatedScatter
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import Level, level_of_matrix
from lowdim.solvers.subspace import straightening

#: The leading eigenpairs of an operator: that many, or with None, as many as suits the solver.
type LevelSolver = Callable[[Problem, DeflatedScatter, int | None], Level]

# Of a level's top: what is locked even if `tol` is below the reach of float64.
_LEAST_DEPTH = 1e-2
# Random vectors that measure the rounding of the next level's products.
_PROBES = 4
# A column lies within the axes if no more of its unit vector's square is outside them. That share
# is a difference from 1, so below this it is rounding, of either sign.
_SPANNED = 64 * EPS["float64"]


def by_gram_matrix(problem: Problem, operator: DeflatedScatter, count: int | None) -> Level:
    level = level_of_matrix(problem, operator.dense(), count, "float64")
    return replace(level, passes=2)


def solve(
    problem: Problem,
    operator: DeflatedScatter,
    moments: ColumnMoments,
    level: Level,
    solver: LevelSolver,
    passes: int,
    summary: Factor | None = None,
) -> Axes:
    """`level` holds float64 eigenpairs of `operator`, which has no axes taken out yet."""
    xp = problem.backend.xp
    rank = min(problem.rank(moments), operator.size)
    values = problem.backend.zeros(0)
    of_input = rounding = input_rounding(moments, problem.rows.dtype)
    while True:
        count = min(_lockable(problem, level, rounding * operator.live), rank - values.shape[0])
        estimates = xp.concat([values, level.values[:count]])
        operator = _lock(operator, level.vectors[:, :count], level.values[:count])
        values, leftovers = operator.split(moments.squares, estimates)
        rounding = _rounding_left(operator.axes, of_input)
        operator = _retire_columns(operator, moments, rounding, leftovers)
        leftovers = leftovers * operator.live
        remainder = float(xp.sum(leftovers)) if values.shape[0] < rank else 0.0
        passes += level.passes + 2
        real = drop_rounding(values, operator.axes, moments, problem.rows.dtype)
        missing = _missing(problem, real, moments.total)
        if missing == 0 or not remainder or not count:
            return problem.select(values, operator.axes, moments, passes, summary, remainder)
        operator = _with_hidden_norm(problem, operator, moments, leftovers)
        level = solver(problem, operator, missing and min(missing, rank - values.shape[0]))


def _lockable(problem: Problem, level: Level, rounding: Array) -> int:
    """The count of pairs that are resolved, and that the columns' `rounding` cannot have made."""
    least = max(level.floor / problem.tol, problem.backend.peak(rounding))
    least = min(least, _LEAST_DEPTH * float(level.values[0]))
    return int(problem.backend.xp.count_nonzero(level.values > max(least, 0.0)))


def _missing(problem: Problem, values: Array, total: float) -> int | None:
    """How many more axes are wanted, or None if that is not known yet."""
    xp = problem.backend.xp
    if isinstance(problem.wanted, int):
        return max(problem.wanted - int(xp.count_nonzero(values)), 0)
    if isinstance(problem.wanted, float) and xp.sum(values) > problem.wanted * total:
        return 0
    return None


def _lock(operator: DeflatedScatter, vectors: Array, values: Array) -> DeflatedScatter:
    """The operator with the axes of these eigenpairs taken out too."""
    backend = operator.backend
    lengths = backend.xp.sqrt(values) if operator.by_rows else values
    axes = operator.lift(operator.to_features(vectors / lengths))
    for _ in range(2):  # the second time for the small entries
        axes = backend.matmul(axes, straightening(backend, backend.inner(axes, axes)))
    return replace(operator, axes=backend.xp.concat([operator.axes, axes], axis=1))


def _rounding_left(axes: Array, rounding: Array) -> Array:
    """What the columns' `rounding` R puts into each one's leftover: the diagonal of P R P."""
    backend = backend_of(axes)
    xp = backend.xp
    of_scores = backend.inner(axes, axes * rounding[:, None])
    through_scores = xp.sum(backend.matmul(axes, of_scores) * axes, axis=1)
    inside = xp.sum(axes**2, axis=1)
    # The terms cancel for a column within the axes, so their own error counts too.
    return xp.abs(rounding * (1 - 2 * inside) + through_scores) + _SPANNED * rounding


def _retire_columns(
    operator: DeflatedScatter, moments: ColumnMoments, rounding: Array, leftovers: Array
) -> DeflatedScatter:
    """Leaves out the columns of which only rounding is left, if it would disturb the next axes.

    `rounding` is the input's, as it shows in the leftovers. A leftover below it may yet be exact,
    as a copied column's is. Without that, the next axes would lean towards the null ones.
    """
    backend, squares = operator.backend, moments.squares
    xp = backend.xp
    shares = operator.axes**2
    outside = 1 - xp.sum(shares, axis=1)
    # A column's leftover has its own rounding, and that of the scores it is rid of.
    of_arithmetic = ARITHMETIC_SHARE * (squares + shares @ (squares @ shares))
    # The mean is rounded to float64, whatever the input's precision.
    of_arithmetic += _rounding_left(operator.axes, input_rounding(moments, "float64"))
    is_left = (operator.live > 0) & (outside > _SPANNED) & (leftovers > of_arithmetic)
    is_real = is_left & (leftovers > of_arithmetic + rounding)
    # A leftover L gives an axis of value l a squared entry of up to L / l, and so a rounding of
    # R L / l. That must stay below l, down to the least value that the next level has to lock.
    least = _LEAST_DEPTH * backend.peak(leftovers * backend.cast(is_real))
    is_harmless = xp.sqrt(rounding_gain(moments) * rounding) * xp.sqrt(xp.abs(leftovers)) < least
    return replace(operator, live=backend.cast(is_real | (is_left & is_harmless)))


def _with_hidden_norm(
    problem: Problem, operator: DeflatedScatter, moments: ColumnMoments, leftovers: Array
) -> DeflatedScatter:
    """Products round as the whole columns do, of which they leave only the leftovers."""
    backend = problem.backend
    noise = backend.asarray(problem.rng.standard_normal((leftovers.shape[0], _PROBES)))
    squares = moments.squares + moments.mean.weight * operator.centred.implicit_mean**2
    before = float(backend.xp.mean(squares @ operator.lift(noise) ** 2)) ** 0.5
    return replace(operator, hidden_norm=before * backend.peak(leftovers) ** 0.5)
