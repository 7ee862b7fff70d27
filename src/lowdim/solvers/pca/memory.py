"""A budget that is enough for PCA of any table of a shape, whichever route it takes."""

from lowdim.blocks.job import Job
from lowdim.blocks.refusals import beside_optional
from lowdim.blocks.rows import Rows
from lowdim.solvers.davidson import BlockShape
from lowdim.solvers.pca import by_scatter
from lowdim.solvers.pca.by_factor import factor_memory
from lowdim.solvers.pca.component_count import Wanted
from lowdim.solvers.pca.problem import are_many_axes, axes_memory


def enough_to_solve(job: Job, rows: Rows, wanted: Wanted) -> float:
    """A share of the variance may take every axis."""
    side = rows.width if rows.is_spread else min(rows.count, rows.width)
    count = max(wanted, 1) if isinstance(wanted, int) else side
    matrix = by_scatter.memory(side)
    by_matrix = max(matrix, matrix / 2 + axes_memory(rows, count) + rows.pass_bytes)
    if wanted == "mle" or (isinstance(wanted, int) and are_many_axes(count, side)):
        return by_matrix

    step = job.backend.vector_step("float64")
    width = BlockShape.choose(side, count, step, False, 0).width
    # A block's products, and the axes that earlier levels have locked.
    products = 8 * rows.width * (6 * width + 12 + count) + rows.pass_bytes
    by_products = BlockShape.enough(side, count, step, False, products)
    if not isinstance(wanted, int):
        return max(by_matrix, by_products)
    # With room for the matrix, its route may be taken, and it sets half of that room aside.
    return beside_optional(by_products, matrix / 2, 1 / 2)


def enough_to_extend(rows: Rows, earlier_rows: int, wanted: Wanted) -> float:
    """For a batch of `partial_fit`. Each batch adds a row to the factor, for its mean."""
    height = min(rows.width, 2 * earlier_rows + rows.count + 1)
    count = wanted if isinstance(wanted, int) else height
    return max(factor_memory(height, rows.width), axes_memory(rows, count)) + rows.pass_bytes
