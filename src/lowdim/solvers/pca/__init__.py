"""Principal axes of a table, by the cheapest route that resolves every wanted axis."""

from lowdim.solvers.pca import by_operator, by_scatter
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.by_factor import extend
from lowdim.solvers.pca.problem import Problem, are_many_axes
from lowdim.solvers.pca.resolution import is_worth_iterating

__all__ = ["Axes", "Problem", "extend", "solve"]

_TYPICAL_PASSES = 25


def solve(problem: Problem) -> Axes:
    if _prefers_operator(problem):
        return by_operator.solve(problem)
    return by_scatter.solve(problem)


def _prefers_operator(problem: Problem) -> bool:
    """Compares rough counts of floating-point operations."""
    rows, wanted = problem.rows, problem.wanted
    short, long = problem.side, rows.count + rows.width - problem.side
    count = wanted if isinstance(wanted, int) else short // 8
    if wanted == "mle" or are_many_axes(count, short):
        return False
    if 1.2 * by_scatter.memory(short) > problem.job.budget:
        return True
    width, entries = count + 8, rows.count * rows.entries_per_row
    product = entries * (50 * width if rows.stays_sparse else 4 * max(width, 32))
    iteration = product + 150 * short * width**2 + 8 * (5 * width) ** 3
    solving = 2000 + 60 * count if is_worth_iterating(short, count) else 6 * short
    return _TYPICAL_PASSES * iteration < (long + solving) * short**2
