"""Budgets that are enough for the routes, going by the shape of the rows and the kind of kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowdim.backends.precision import ITEMSIZE
from lowdim.blocks.refusals import beside_elastic, beside_optional
from lowdim.blocks.rows import Rows
from lowdim.gram.full_check import full_check_memory
from lowdim.gram.given import GivenKernel
from lowdim.gram.kernel import Kernel, KernelMatrix
from lowdim.gram.kernels import InnerKernel
from lowdim.gram.landmark_features import FIGURES
from lowdim.gram.landmark_memory import LandmarkMemory
from lowdim.gram.landmark_route import checked_rows
from lowdim.gram.metrics import EUCLIDEAN, MAHALANOBIS, MINKOWSKI, STANDARDISED, metric_memory
from lowdim.gram.pool import lottery_for
from lowdim.gram.preimage import COLUMNS_AT_ONCE, dense_system_memory, least_memory
from lowdim.gram.request import Request
from lowdim.gram.tiling import task_memory
from lowdim.solvers.davidson import BlockShape
from lowdim.solvers.pca.memory import enough_to_solve
from lowdim.solvers.spectrum import DENSE_MARGIN, dense_memory

# For each component, in the shortest blocks of scores.
_SCORE_BYTES = 256
# Of the budget: the most that a dense solution may take where there is a choice.
_DENSE_SHARE = 1 / DENSE_MARGIN


def stand_in(is_given: bool, sparse: bool) -> Kernel:
    """A kernel that takes as much memory as any of its kind, and needs no pass to be settled."""
    if is_given:
        return GivenKernel(dtype="float64", stored_as="float64", distances=False)
    return InnerKernel(dtype="float64", sparse=sparse)


def enough_to_embed(request: Request, linear: bool) -> float:
    """For `embed`. The Fourier route goes by the values, and names its own size at the start."""
    if request.method == "fourier":
        return 0
    if linear and request.center and request.method == "auto":
        return _by_pca(request)
    if request.landmarks and request.landmarks < request.rows.count:
        return _by_landmarks(request)
    return max(_by_tiles(request), _by_pca(request) if linear else 0)


def enough_for_metric(
    request: Request, metric: str | Callable[..., float], options: dict[str, Any] | None
) -> float:
    """For `fit_metric`, and then `embed_mapped` or `embed`."""
    name = str(metric).lower()
    needed = enough_to_embed(request, linear=name in EUCLIDEAN and not options)
    parameters = metric_memory(request.rows, metric) + request.rows.pass_bytes
    if name in (*MINKOWSKI, *STANDARDISED, *MAHALANOBIS) or (name in EUCLIDEAN and options):
        return max(needed, parameters + _by_pca(request))
    return max(needed, parameters)


def enough_to_invert(request: Request, is_dense: bool) -> float:
    """For `Preimage.fit`. `is_dense` if its system cannot be solved by iteration."""
    rows, job = request.rows, request.job
    width = min(rows.width, COLUMNS_AT_ONCE)
    # The kernel is between scores, which are dense and have an entry for each component.
    scores = Rows(np.empty((0, request.wanted)))
    matrix = KernelMatrix(stand_in(False, False), scores, scores)
    tiles = task_memory(job.backend, matrix, width) + max(rows.pass_bytes, scores.pass_bytes)
    if is_dense:
        return least_memory(rows, True) + tiles
    return least_memory(rows, False) + beside_optional(
        tiles, dense_system_memory(rows), _DENSE_SHARE
    )


def _by_pca(request: Request) -> float:
    rows = request.rows
    count = min(request.wanted, rows.width)
    # Batches of scores take up to a quarter of what the axes leave.
    scoring = 48 * rows.width * count + 2 * rows.pass_bytes
    return max(enough_to_solve(request.job, rows, count), scoring)


def _by_landmarks(request: Request) -> float:
    assert request.landmarks
    rows = request.rows
    checked = checked_rows(request)
    memory = LandmarkMemory.of(request, checked)
    if rows.is_spread:  # the workers' samples hold copies of the rows
        return memory.total + lottery_for(request, checked, FIGURES).memory(rows) + rows.pass_bytes
    check = full_check_memory(rows, min(request.wanted, request.landmarks))
    if request.kernel.is_given:
        return memory.total + check + rows.pass_bytes
    return memory.held + beside_optional(memory.least_working + rows.pass_bytes, check, 1 / 2)


def _by_tiles(request: Request) -> float:
    rows, backend, count = request.rows, request.job.backend, request.wanted
    size, matrix = rows.count, KernelMatrix(request.kernel, rows, rows)
    gathered = rows.nbytes if rows.is_spread else 0
    passes = rows.pass_bytes + _SCORE_BYTES * count
    beside_dense = task_memory(backend, matrix, 0) + passes
    if 3 * count > size:
        return gathered + dense_memory(size) + beside_dense

    step = backend.vector_step(rows.dtype)
    width = BlockShape.choose(size, count, step, True, 0).width
    tiles: float = task_memory(backend, matrix, width) + passes
    if request.method == "stored" and not request.kernel.is_given:
        # Tiles on the diagonal and at the edge are stored whole; their size goes by the budget.
        edge = min(backend.tile_edge, size)
        triangle = ITEMSIZE["float64"] * (size + edge) * (size + 2 * edge) / 2
        largest = backend.thread_count() * task_memory(backend, matrix, width, edge)
        tiles = beside_elastic(triangle + 16 * size * matrix.entries_per_row, tiles, largest, 1 / 3)
    iterating = BlockShape.enough(size, count, step, True, tiles)
    return gathered + max(
        iterating, beside_optional(beside_dense, dense_memory(size), _DENSE_SHARE)
    )
