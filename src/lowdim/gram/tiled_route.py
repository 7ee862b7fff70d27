"""Eigenpairs of a kernel matrix that is made tile by tile, and stored as far as that pays."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lowdim.backends import Array
from lowdim.blocks.job import Job
from lowdim.blocks.placement import spread
from lowdim.blocks.rows import Rows
from lowdim.gram import costs
from lowdim.gram.bands import SpreadOperator
from lowdim.gram.embedding import Embedding
from lowdim.gram.kernel import Kernel, KernelMatrix
from lowdim.gram.nystrom import affordable_landmarks, nystrom_sketch, sketch_memory
from lowdim.gram.products import TiledOperator, cross_product
from lowdim.gram.request import Request
from lowdim.gram.tiling import task_memory
from lowdim.solvers.davidson import MOST_PASSES, BlockShape, davidson, narrow_width
from lowdim.solvers.operators import Centred, center_columns
from lowdim.solvers.signs import signs
from lowdim.solvers.spectrum import DENSE_MARGIN, Spectrum, dense_memory, dense_spectrum

if TYPE_CHECKING:
    from lowdim.blocks.cluster.crew import Crew


@dataclass(frozen=True)
class KernelProjector:
    """scores = kernel(new rows, training rows) @ coefficients - offset."""

    kernel: Kernel
    coefficients: Array
    offset: Array

    def project(self, job: Job, rows: Rows, training: Rows | None) -> Array:
        self.kernel.check_new(job, rows)
        matrix = KernelMatrix.of(
            job, self.kernel.widened(rows.dtype), rows, training or replace(rows)
        )
        return cross_product(job, matrix, self.coefficients, rows.dtype, self.offset)

    def leading(self, count: int) -> "KernelProjector":
        return replace(self, coefficients=self.coefficients[:, :count], offset=self.offset[:count])

    def signed(self, flips: Array) -> "KernelProjector":
        return replace(self, coefficients=self.coefficients * flips, offset=self.offset * flips)


@dataclass(frozen=True)
class _Solution:
    spectrum: Spectrum
    operator: TiledOperator | Centred
    kernel: Kernel
    method: str


def embed_by_tiles(request: Request) -> Embedding:
    """Every tile needs two sets of rows, so those of a Dask array come to each worker, and here."""
    job, rows, crew = request.job, request.rows, None
    if rows.is_spread:
        size = rows.count * rows.width * rows.data.itemsize
        job = job.reserve(size, "An exact fit, which gathers the rows,", "set n_landmarks")
        crew = spread(rows).crew()
        rows = (crew or rows).gathered()
    return _TiledRoute(**vars(replace(request, job=job, rows=rows)), crew=crew).embed()


@dataclass(frozen=True)
class _TiledRoute(Request):
    crew: "Crew | None" = None

    def embed(self) -> Embedding:
        solution = self._solve()
        backend, operator = self.job.backend, solution.operator
        solution.spectrum.warn_unless_met(self.tol)
        spectrum = solution.spectrum.positive_part()
        spectrum = spectrum.leading(spectrum.rank if self.count is None else self.count)
        flips = signs(
            self.job, spectrum.vectors, self.tol, None if self.kernel.is_given else self.rows
        )
        spectrum = replace(spectrum, vectors=spectrum.vectors * flips)
        coefficients = spectrum.vectors * backend.reciprocal(backend.xp.sqrt(spectrum.values))
        offset = backend.zeros(coefficients.shape[1])
        if isinstance(operator, Centred):
            coefficients = center_columns(backend, coefficients)
            offset = operator.means @ coefficients
        projector = KernelProjector(solution.kernel, coefficients, offset)
        return Embedding(spectrum, operator.trace, solution.method, projector)

    def _solve(self) -> _Solution:
        size, count = self.rows.count, self.count
        # A user's own matrix is not to be copied, unless it is tiny or that cannot be helped.
        may_hold = (
            self.method != "streamed" and DENSE_MARGIN * dense_memory(size) <= self.job.budget
        )
        if count is None or 3 * count > size:
            return self._dense()
        dense_size = self.job.backend.dense_size
        crowded = not self.kernel.is_given and size < 8 * count + dense_size
        if may_hold and (size <= dense_size or crowded):
            return self._dense()
        # Where iterating would cost more than the dense solution, as in a tight cluster, take that.
        passes = min(MOST_PASSES, 40 + 2 * size // (count + 8)) if may_hold else MOST_PASSES
        solution = self._iterate(count, passes)
        if not may_hold or solution.spectrum.meets(self.tol):
            return solution
        del solution
        return self._dense()

    def _wrap(self, tiled: TiledOperator) -> TiledOperator | Centred:
        return Centred(tiled) if self.center else tiled

    def _dense(self) -> _Solution:
        size, kernel = self.rows.count, self.kernel.widened()
        wanted = "all" if self.count is None else f"{self.count:,}"
        job = self.job.reserve(
            dense_memory(size),
            f"Finding {wanted} components of {size:,} rows",
            "lower n_components",
        )
        operator = self._wrap(TiledOperator(job, KernelMatrix.of(job, kernel, self.rows), 0))
        method = "streamed" if self.method == "streamed" else "stored"
        spectrum = dense_spectrum(operator, self.count, kernel.definite)
        return _Solution(spectrum, operator, kernel, method)

    def _iterate(self, count: int, max_passes: int) -> _Solution:
        job, size = self.job, self.rows.count
        matrix = KernelMatrix.of(job, self.kernel, self.rows)
        step = job.backend.vector_step(self.kernel.dtype)
        shape = BlockShape.choose(size, count, step, True, job.budget / 3)
        is_cheap, sketch_room = self._has_cheap_passes(count), job.spare / 2
        if is_cheap or not self._landmarks(matrix, shape, sketch_room):
            shape, sketch_room = BlockShape.choose(size, count, step, False, job.budget / 2), 0

        # The budget goes to the solver, the tiles in the making, the sketch, and last the store.
        purpose = f"Finding {count:,} components of {size:,} rows"
        least = shape.memory(size) + task_memory(job.backend, matrix, shape.width)
        job.reserve(least, purpose, "lower n_components")
        is_forced = self.method == "stored" and not self.kernel.is_given
        job = job.reserve(shape.memory(size), purpose)
        tiled = (
            SpreadOperator(job, matrix, shape.width, self.crew)
            if self.crew
            else TiledOperator(job, matrix, shape.width, tiles=is_forced)
        )
        job = tiled.tiling.job
        rest = job.reserve(is_forced * tiled.triangle_bytes, "method='stored'", "use method='auto'")
        landmarks = self._landmarks(matrix, shape, min(sketch_room, rest.budget))
        job = job.reserve(sketch_memory(matrix, landmarks), "The sketch")
        stored = self._bytes_to_store(job, tiled)
        tiled.store(stored)

        operator = self._wrap(tiled)
        narrow = narrow_width(count, step) if is_cheap else 0
        sketch = nystrom_sketch(job, matrix, landmarks, self.center, self.rng)
        spectrum = davidson(operator, count, self.tol, shape, self.rng, sketch, max_passes, narrow)
        is_stored = stored >= tiled.triangle_bytes or self.method == "stored"
        return _Solution(spectrum, operator, self.kernel, "stored" if is_stored else "streamed")

    def _has_cheap_passes(self, count: int) -> bool:
        """Whether many narrow passes over a matrix in memory beat a sketch and a few wide ones."""
        size, is_given = self.rows.count, self.kernel.is_given
        if self.crew or self.job.backend.is_asynchronous:
            return False
        if is_given:
            return size < costs.SKETCH_SIZE + 100 * count
        fits = self.method != "streamed" and 8 * size**2 < self.job.spare
        return fits and size < costs.SKETCH_SIZE + 400 * count

    def _landmarks(self, matrix: KernelMatrix, shape: BlockShape, memory: float) -> int:
        """A sketch may cost a share of one pass, and needs several landmarks for each component."""
        if self.rows.count < costs.SKETCH_SIZE:
            return 0
        share = min(1.0, (math.log10(self.tol) / 10) ** 2)  # more digits mean more passes to save
        work = share * self.rows.count**2 / 2 * (min(matrix.cost, 200) + 4 * shape.width)
        if self.crew:  # the sketch is made here alone
            work *= min(1.0, 4 * self.job.backend.thread_count() / self.crew.slots)
        return affordable_landmarks(matrix, work, memory, least=max(64, 3 * shape.width))

    def _bytes_to_store(self, job: Job, tiled: TiledOperator) -> float:
        if self.kernel.is_given or self.method == "streamed" or tiled.tiling.fused or self.crew:
            return 0
        if self.method == "stored":
            return tiled.triangle_bytes
        if not costs.is_worth_storing(tiled.matrix, tiled.triangle_bytes):
            return 0
        room = 0.9 * job.spare
        return room if room > tiled.triangle_bytes / 20 else 0
