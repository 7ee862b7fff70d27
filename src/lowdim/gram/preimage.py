"""From scores back to rows, by kernel ridge regression of the centred rows on the scores."""

from dataclasses import dataclass

import numpy as np

from lowdim.backends import Array
from lowdim.blocks.job import Job, spans
from lowdim.blocks.rows import Rows
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.kernels import KernelChoice
from lowdim.gram.nystrom import affordable_landmarks, nystrom_sketch, sketch_memory
from lowdim.gram.products import TiledOperator
from lowdim.gram.tiled_route import KernelProjector
from lowdim.gram.tiling import task_memory
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.moments import column_moments
from lowdim.solvers.pca.model import LinearInverse
from lowdim.solvers.ridge import solve_dense, solve_iteratively
from lowdim.solvers.spectrum import DENSE_MARGIN, dense_memory

COLUMNS_AT_ONCE = 64


def dense_system_memory(rows: Rows) -> int:
    """For the kernel matrix, and all columns of the rows at once."""
    return dense_memory(rows.count) + 24 * rows.count * rows.width


def least_memory(rows: Rows, is_dense: bool) -> int:
    """Apart from the tiles. `is_dense` if the system cannot be solved by iteration."""
    vectors = 8 * rows.count * 12 * min(rows.width, COLUMNS_AT_ONCE)
    return vectors + (dense_system_memory(rows) if is_dense else 0)


@dataclass(frozen=True)
class Preimage:
    job: Job
    choice: KernelChoice
    alpha: float
    tol: float
    rng: np.random.Generator

    def fit(
        self, rows: Rows, scores: Rows, centred: bool
    ) -> tuple[KernelProjector | LinearInverse, Array]:
        """The map, and its coefficients for each training row."""
        job, backend, size = self.job, self.job.backend, rows.count
        kernel = self.choice.fit(job, scores, centred=False)[0].widened()
        matrix = KernelMatrix.of(job, kernel, scores)
        mean = column_moments(job.quiet(), rows).mean.value
        if self.choice.kernel == "linear" and not centred:
            mean = mean * 0
        targets = CentredRows(rows, mean, "float64")
        width = min(rows.width, COLUMNS_AT_ONCE)
        vectors = least_memory(rows, is_dense=False)
        # With the smallest tiles, so that a refusal names a size that is enough.
        tiles = 0 if self.choice.kernel == "linear" else task_memory(backend, matrix, width)
        job.reserve(vectors + tiles, "The inverse transform")
        job = job.reserve(vectors, "The inverse transform")
        if self.choice.kernel == "linear":
            # The scores are orthogonal projections, whose exact inverse needs no ridge.
            columns = scores.block(slice(0, size), "float64")
            columns = columns * backend.reciprocal(backend.column_norms(columns) ** 2)
            # Through the kernel of the scores, the large components would swamp the small ones.
            axes = targets.transposed_times(job, columns)
            return LinearInverse(axes, mean), backend.matmul(columns, axes.T)
        if self._prefers_dense(job, matrix, rows):
            needed = dense_system_memory(rows)
            job = job.reserve(needed, "The inverse transform", "use a positive alpha and kernel")
            operator = TiledOperator(job, matrix, 0)
            coefficients = solve_dense(operator, self.alpha, targets.block(slice(0, size)))
        else:
            coefficients = backend.empty((size, rows.width))
            self._iterate(job, matrix, targets, coefficients)
        return KernelProjector(kernel, coefficients, -mean), coefficients

    def _prefers_dense(self, job: Job, matrix: KernelMatrix, rows: Rows) -> bool:
        if not (matrix.kernel.definite and self.alpha > 0):
            return True
        fits = DENSE_MARGIN * dense_system_memory(rows) <= job.budget
        return fits and rows.count < 15 * (matrix.cost + 4 * rows.width)

    def _iterate(self, job: Job, matrix: KernelMatrix, targets: CentredRows, out: Array) -> None:
        size, width = out.shape
        operator = TiledOperator(job, matrix, min(width, COLUMNS_AT_ONCE))
        job = operator.tiling.job
        landmarks = affordable_landmarks(
            matrix, size**2 * (matrix.cost + 4 * width), job.budget / 2, 16
        )
        job = job.reserve(sketch_memory(matrix, landmarks), "The sketch")
        operator.store(0.9 * job.spare)
        sketch = nystrom_sketch(job, matrix, landmarks, False, self.rng)
        for columns in spans(width, COLUMNS_AT_ONCE):
            block = targets.block(slice(0, size), columns)
            out[:, columns] = solve_iteratively(operator, self.alpha, block, self.tol, sketch)
