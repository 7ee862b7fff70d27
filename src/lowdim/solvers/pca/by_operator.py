"""A few axes of a sparse or a large square table, from products with it alone."""

from lowdim.solvers.centred_rows import CentredRows, ScatterOperator
from lowdim.solvers.davidson import BlockShape, davidson, narrow_width
from lowdim.solvers.moments import column_moments
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.problem import Problem


def solve(problem: Problem) -> Axes:
    rows, backend, wanted = problem.rows, problem.backend, problem.wanted
    count = max(wanted, 1) if isinstance(wanted, int) else 16
    problem.with_room_for(count)
    moments = column_moments(problem.job, rows, problem.weights)
    total, passes = moments.total, 1
    by_rows, size = problem.is_by_rows, problem.side
    dtype = "float64" if rows.stays_sparse else problem.safe_dtype(moments)
    while True:
        step = backend.vector_step("float64")
        shape = BlockShape.choose(size, count, step, False, problem.job.budget / 2)
        needed = shape.memory(size) + 8 * rows.width * (6 * shape.width + 12)
        job = problem.reserve(needed, f"PCA with {count:,} components").job
        centred = CentredRows(rows, moments.mean.value, dtype, problem.weights)
        operator = ScatterOperator(job, centred, by_rows, total)
        narrow = 0 if rows.is_spread else narrow_width(count) if rows.stays_sparse else 16
        found = davidson(operator, count, problem.tol, shape, problem.rng, narrow=narrow)
        passes += found.passes
        values = backend.xp.where(found.values > found.zero_level, found.values, 0.0)
        has_more = found.rank == count < size
        if isinstance(wanted, float) and has_more and backend.xp.sum(values) <= wanted * total:
            count = min(2 * count, size)
        elif dtype == "float32" and problem.tol * float(values[-1]) < found.floor:
            dtype = "float64"
        else:
            break
    found.warn_unless_met(problem.tol)
    if by_rows:
        return problem.from_row_side(centred, values, found.vectors, moments, passes)
    return problem.select(values, found.vectors, moments, passes)
