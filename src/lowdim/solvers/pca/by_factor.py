"""PCA from a QR factor, which takes further batches without losing small directions."""

import numpy as np

from lowdim.blocks.watch import watching
from lowdim.solvers.moments import (
    ColumnMoments,
    Factor,
    Scatter,
    check_magnitudes,
    root_of,
    summarise,
)
from lowdim.solvers.pca.axes import Axes
from lowdim.solvers.pca.problem import Problem
from lowdim.solvers.pca.resolution import eigenpairs_of_root, try_scatter


def extend(problem: Problem, earlier: Scatter | Factor | None) -> Axes:
    """The axes of the rows that `earlier` sums up and of the problem's own, together."""
    rows, width = problem.rows, problem.rows.width
    held = width if isinstance(earlier, Scatter) else earlier.root.shape[0] if earlier else 0
    height = min(width, held + rows.count + 1)
    purpose = f"partial_fit, which keeps a {height:,} x {width:,} factor,"
    job = problem.job.reserve(96 * height * width, purpose, "pass all rows to fit, as a memory map")

    def of_block(span: slice) -> Factor:
        factor, is_finite = Factor.of(rows, span, problem.weights)
        require(is_finite, span)
        return factor

    blocks = job.blocks(rows.count, 32 * width, 8 * width)
    with watching(job.backend, rows.refuse_overflow) as require:
        factor = summarise(job, "factoring", of_block, blocks)
    if isinstance(earlier, Scatter):
        earlier = Factor(earlier.mean, root_of(earlier.matrix()))
    return axes_of_factor(problem, earlier.merge(factor) if earlier else factor, passes=1)


def axes_of_factor(problem: Problem, factor: Factor, passes: int) -> Axes:
    backend, (height, width) = problem.backend, factor.root.shape
    with np.errstate(all="ignore"):
        moments = ColumnMoments(factor.mean, backend.column_norms(factor.root) ** 2)
    check_magnitudes(problem.rows, moments.mean, moments.squares)
    if isinstance(problem.wanted, int) and 4 * problem.wanted < width <= height:
        # A few main axes cost much less than a singular value decomposition.
        matrix = backend.scatter(factor.root)
        values, directions, verdict = try_scatter(problem, matrix, moments, width, "float64")
        if verdict == "resolved":
            return problem.select(values, directions, moments, passes, factor)
    return problem.select(*eigenpairs_of_root(backend, factor.root), moments, passes, factor)
