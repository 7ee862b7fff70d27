"""Products with a kernel matrix whose triangle is cut into one band of rows for each worker."""

import math
from typing import Any

from lowdim.backends import Array
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.gram.kernel import Kernel, KernelMatrix
from lowdim.gram.products import TiledOperator, cross_product
from lowdim.solvers.moments import Sum


def band(size: int, share: tuple[float, float]) -> slice:
    """The rows that hold that share, from 0 to 1, of the upper triangle's entries."""
    return slice(*(round(size * (1 - math.sqrt(1 - end))) for end in share))


def band_product(
    job: Job, rows: Rows, share: tuple[float, float], kernel: Kernel, vectors: Array
) -> Sum:
    """What a band and its mirror image add to the product. One more row holds their trace."""
    size, width = vectors.shape
    job = job.reserve(48 * size * width, f"A product with {width} vectors", "lower n_components")
    total, own = job.backend.zeros((size + 1, width)), band(size, share)
    if not (height := own.stop - own.start):
        return Sum(total)
    onwards, below = slice(own.start, size), slice(own.stop, size)
    matrix = KernelMatrix.of(job, kernel, rows.part(onwards))
    if not matrix.fused_edge(job.backend):
        operator = TiledOperator(job, matrix, width, band=height)
        total[onwards, :] = operator.multiply(vectors[onwards, :])
        total[size, 0] = operator.trace
        return Sum(total)
    for down, across in ((own, onwards), (below, own)):
        if down.stop > down.start:
            matrix = KernelMatrix.of(job, kernel, rows.part(down), rows.part(across))
            total[down, :] = cross_product(job, matrix, vectors[across, :], "float64")
    total[size, 0] = height * (kernel.at_zero or 0.0)
    return Sum(total)


class SpreadOperator(TiledOperator):
    def __init__(self, job: Job, matrix: KernelMatrix, width: int, crew: Any) -> None:
        super().__init__(job, matrix, width)
        self._crew = crew

    def _add_pass(self, padded: Array, total: Array) -> None:
        found = self._crew.reduce(band_product, self.matrix.kernel, padded).total
        total += found[:-1, :]
        self.trace = float(found[-1, 0])
