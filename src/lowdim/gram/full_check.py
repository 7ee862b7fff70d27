"""Residuals of a landmark fit from the whole matrix, where a pass over it costs little."""

from dataclasses import replace

from lowdim.backends import Array, move
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.gram.embedding import Embedding
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.products import TiledOperator
from lowdim.gram.request import Request
from lowdim.gram.scoring import scored
from lowdim.gram.spot_check import with_residuals
from lowdim.solvers.geodesics.paths import GeodesicRows
from lowdim.solvers.operators import center_columns

# In floating-point operations: about a twentieth of a second on one core.
_QUICK_WORK = 2e9


def can_check_all(request: Request) -> bool:
    """Whether the matrix is small, or is the user's.

    That has been read in full already, and may have a stray entry that no landmark could see.
    """
    rows, kernel = request.rows, request.kernel
    if rows.is_spread or isinstance(rows, GeodesicRows):
        return False
    if kernel.is_given:
        return True
    each = KernelMatrix(kernel, rows, rows).cost + 4 * request.wanted
    has_room = full_check_memory(rows, request.wanted) < request.job.budget / 2
    return has_room and each * rows.count**2 / 2 < _QUICK_WORK


def full_check_memory(rows: Rows, count: int) -> int:
    """Bytes for the scores, the vectors and their images, some of them padded."""
    return 8 * rows.count * (6 * count + 16)


def fully_checked(request: Request, embedding: Embedding) -> Embedding:
    """`scored`, with the true residuals."""
    rows, backend, values = request.rows, request.job.backend, embedding.spectrum.values
    count = values.shape[0]
    job = request.job.reserve(
        full_check_memory(rows, count), "Checking the scores", "lower n_components"
    )
    embedding, _ = scored(replace(request, job=job, with_scores=True), embedding, _nothing)
    if not count:
        return embedding
    vectors = backend.cast(move(embedding.row_scores, backend))
    vectors = vectors * backend.reciprocal(backend.xp.sqrt(values))
    matrix = KernelMatrix.of(job, request.kernel.widened(), rows)
    operator = TiledOperator(job.quiet(), matrix, count)
    if request.center:
        images = center_columns(backend, operator.multiply(center_columns(backend, vectors)))
    else:
        images = operator.multiply(vectors)
    if not request.with_scores:
        embedding = replace(embedding, row_scores=None)
    return with_residuals(embedding, backend.column_norms(images - vectors * values))


def _nothing(job: Job, rows: Rows, scores: Array) -> Array:
    return job.backend.zeros(1)
