"""A few axes of a sparse or a large square table, from products with it alone."""

from dataclasses import replace

from lowdim.solvers.centred_rows import CentredRows, ScatterOperator
from lowdim.solvers.davidson import BlockShape, davidson, narrow_width
from lowdim.solvers.operators import Operator
from lowdim.solvers.pca import by_levels
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.deflation import DeflatedScatter
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import Level, judge
from lowdim.solvers.spectrum import Spectrum

# The axes to begin with, where a share of the variance is wanted.
_FIRST_COUNT = 16


def solve(problem: Problem) -> Axes:
    rows, backend, wanted = problem.rows, problem.backend, problem.wanted
    count = max(wanted, 1) if isinstance(wanted, int) else _FIRST_COUNT
    problem.with_room_for(count)
    _plan(problem, count)  # refuses before the first pass
    moments = problem.column_moments()
    total, passes = moments.total, 1
    by_rows, size = problem.is_by_rows, problem.side
    rank = problem.rank(moments)
    dtype = "float64" if rows.stays_sparse else problem.safe_dtype(moments)
    while True:
        shape, rest = _plan(problem, count)
        centred = CentredRows(rows, moments.mean.value, dtype, problem.weights)
        found = _iterate(problem, ScatterOperator(rest.job, centred, by_rows, total), count, shape)
        passes += found.passes
        values = backend.xp.where(found.values > found.zero_level, found.values, 0.0)
        level = Level(values, found.vectors, found.floor).within_rank(rank)
        has_more = found.rank == count < size
        if isinstance(wanted, float) and has_more and backend.xp.sum(values) <= wanted * total:
            count = min(2 * count, size)
            continue
        is_resolved = judge(problem, level, moments, rank, dtype) == "resolved"
        if is_resolved or dtype == "float64":
            break
        dtype = "float64"
    found.warn_unless_met(problem.tol)
    if not is_resolved:
        operator = DeflatedScatter.of(problem.with_room_for(count).job, centred, by_rows)
        return by_levels.solve(problem, operator, moments, level, _next_level, passes)
    if by_rows:
        return problem.from_row_side(centred, level.values, level.vectors, moments, passes)
    return problem.select(level.values, level.vectors, moments, passes)


def _plan(problem: Problem, count: int) -> tuple[BlockShape, Problem]:
    """The solver's blocks, and the problem with the memory that they leave."""
    size = problem.side
    step = problem.backend.vector_step("float64")
    shape = BlockShape.choose(size, count, step, False, problem.job.budget / 2)
    needed = shape.memory(size) + 8 * problem.rows.width * (6 * shape.width + 12)
    return shape, problem.reserve(needed, f"PCA with {count:,} components")


def _iterate(problem: Problem, operator: Operator, count: int, shape: BlockShape) -> Spectrum:
    rows = problem.rows
    narrow = 0 if rows.is_spread else narrow_width(count) if rows.stays_sparse else 16
    return davidson(operator, count, problem.tol, shape, problem.rng, narrow=narrow)


def _next_level(problem: Problem, operator: DeflatedScatter, count: int | None) -> Level:
    locked = operator.axes.shape[1]
    count = count or min(max(_FIRST_COUNT, locked), operator.size - locked)
    problem = problem.reserve(8 * problem.rows.width * locked, f"PCA with {locked:,} components")
    shape, rest = _plan(problem, count)
    found = _iterate(problem, replace(operator, job=rest.job), count, shape)
    found.warn_unless_met(problem.tol)
    return Level(found.values, found.vectors, found.floor, found.passes)
