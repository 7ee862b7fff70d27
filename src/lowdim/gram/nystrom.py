"""A Nystrom sketch of a kernel matrix, from its columns at a few landmark rows."""

import numpy as np

from lowdim.backends import Array, host
from lowdim.backends.precision import ITEMSIZE
from lowdim.blocks.job import Job, length, spans
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.tiling import EDGE_STEP
from lowdim.solvers.sketch import Sketch

_MOST_LANDMARKS = 1536
_CANDIDATES_PER_LANDMARK = 2
# Operations for each cubed landmark: the small problems are solved in float64 on one thread.
_SMALL_PROBLEM_COST = 60


def sketch_memory(matrix: KernelMatrix, landmarks: int) -> int:
    """Bytes for the factor, the small problems, and the candidates' rows."""
    factor = matrix.shape[0] * ITEMSIZE[matrix.kernel.dtype]
    return int(landmarks * (factor + 128 * landmarks + 64 * matrix.entries_per_row))


def affordable_landmarks(matrix: KernelMatrix, work: float, memory: float, least: int) -> int:
    """The most that cost no more than `work` operations and `memory` bytes; 0 if under `least`."""
    size = matrix.shape[0]
    for landmarks in range(min(_MOST_LANDMARKS, size // 4), least - 1, -16):
        cost = size * landmarks * (matrix.cost + 3 * landmarks) + _SMALL_PROBLEM_COST * landmarks**3
        if cost <= work and sketch_memory(matrix, landmarks) <= memory:
            return landmarks
    return 0


def nystrom_sketch(
    job: Job, matrix: KernelMatrix, landmarks: int, centred: bool, rng: np.random.Generator
) -> Sketch | None:
    """C W^-1 C', of the centred matrix if asked. None without landmarks that see variance."""
    if not landmarks:
        return None
    backend, kernel, size = job.backend, matrix.kernel, matrix.shape[0]
    xp = backend.xp
    draws = min(size, _CANDIDATES_PER_LANDMARK * landmarks) if kernel.definite else landmarks
    chosen = rng.choice(size, draws, replace=False)
    if kernel.definite:
        core, _ = _core(job, matrix, backend.asarray(chosen, "int64"), centred)
        chosen = chosen[host.cholesky_pivots(backend.to_host(core), landmarks)]
    index = backend.asarray(np.sort(chosen), "int64")
    core, peak = _core(job, matrix, index, centred)
    values, vectors = backend.eigh(backend.cast(core))
    magnitudes = xp.abs(values)
    keep = magnitudes > max(16 * kernel.eps * length(index) ** 0.5, 1e-11) * peak
    if not kernel.definite:
        # Eigenvalues of both signs can cancel in W; leaving out the smaller ones keeps it stable.
        keep &= magnitudes >= xp.sort(magnitudes)[length(index) // 2]
    values, vectors = (backend.keep_columns(part, keep) for part in (values, vectors))
    if not values.shape[0]:
        return None
    if centred:
        vectors = vectors - xp.mean(vectors, axis=0)

    weights = backend.cast(vectors / values, kernel.dtype)
    factor = backend.empty((size, values.shape[0]), kernel.dtype)
    right = kernel.prepare(matrix.columns, index)

    def fill(span: slice) -> None:
        out = backend.empty((length(span), length(index)), kernel.dtype)
        tile = kernel.tile(backend, kernel.prepare(matrix.rows, span), right, out)
        backend.inner_tile(tile, weights.T, factor[span, :])

    # A block's tiles fit into the room of the small problems, or into what is left of the budget.
    affordable = max(landmarks, job.budget // (64 * landmarks)) // backend.thread_count() + 1
    blocks = spans(size, min(backend.tile_edge, affordable), EDGE_STEP)
    job.map("sketch", fill, blocks, threads=None if kernel.threaded else 1)
    column_means = backend.column_sums(factor) / size
    if not backend.all_finite(column_means):
        matrix.refuse_undefined()
    if centred:
        factor -= column_means
    return Sketch.from_factor(backend, factor, values)


def _core(job: Job, matrix: KernelMatrix, index: Array, centred: bool) -> tuple[Array, float]:
    """The matrix among some rows, and its largest entry before centring."""
    backend, kernel = job.backend, matrix.kernel
    block = kernel.prepare(matrix.rows, index)
    core = backend.empty((length(index), length(index)), kernel.dtype)
    core[...] = kernel.tile(backend, block, block, core)
    peak = backend.peak(core)
    if not np.isfinite(peak):
        matrix.refuse_undefined()
    if centred:
        row_means = backend.tile_sums(core)[0] / length(index)
        terms = row_means - backend.xp.mean(row_means) / 2
        backend.center_tile(core, terms, terms, core)
    return core, peak
