"""A kernel matrix that is written once: products give its means, and centring joins the formula."""

from lowdim.backends import Array
from lowdim.blocks.job import Job
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.products import cross_product
from lowdim.gram.strips import Strip
from lowdim.gram.tiling import Tiling


def _row_means(job: Job, matrix: KernelMatrix) -> Array:
    """Entries that are not finite are refused."""
    ones = job.backend.zeros((matrix.shape[1], 1), matrix.kernel.dtype) + 1
    return cross_product(job, matrix, ones, "float64")[:, 0] / matrix.shape[1]


def assemble_fused(job: Job, matrix: KernelMatrix, center: bool) -> Array:
    backend, distance = job.backend, matrix.kernel.distance
    row_terms, column_terms = (backend.zeros(size) for size in matrix.shape)
    if center:
        row_means = column_means = _row_means(job, matrix)
        if matrix.rows is not matrix.columns:
            own = KernelMatrix(matrix.kernel, matrix.columns, matrix.columns)
            column_means = _row_means(job, own)
        half = backend.xp.mean(column_means) / 2
        row_terms, column_terms = row_means - half, column_means - half
    elif not (distance and distance.gamma):  # only a decay is sure to be finite
        _row_means(job, matrix)
    tiling = Tiling(job, matrix, triangle=False, fused=True)
    result = backend.empty(matrix.shape, matrix.kernel.dtype)

    def work(strip: Strip) -> None:
        down = tiling.row_spans[strip.row]
        for across, left, right, formula in tiling.sides(strip):
            terms = row_terms[down], column_terms[across]
            backend.centred_distance_tile(left, right, formula, *terms, result[down, across])

    tiling.map("writing", work)
    return result
