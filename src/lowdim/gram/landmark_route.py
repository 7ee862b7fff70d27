"""The Nystrom approximation C W^-1 C', from the moments of the columns C at a few landmarks.

For distances it is landmark MDS, with as many of the landmarks' axes as are stable.
"""

from dataclasses import dataclass, replace

from lowdim.backends import Array, Backend
from lowdim.blocks.job import Job, length
from lowdim.blocks.mapping import fill_rows
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors
from lowdim.gram.embedding import Embedding
from lowdim.gram.landmarks import choose_landmarks, diagonal
from lowdim.gram.request import Request
from lowdim.gram.spot_check import checked_embedding
from lowdim.gram.whitening import Whitening
from lowdim.solvers.leading import leading_spectrum
from lowdim.solvers.moments import BLOCK_WORK, Scatter, Sum, root_of, summarise
from lowdim.solvers.operators import Congruence
from lowdim.solvers.spectrum import Spectrum, dense_spectrum


@dataclass(frozen=True)
class LandmarkProjector:
    """scores = (kernel(new rows, landmarks) - means) @ coefficients."""

    anchors: Anchors
    means: Array
    coefficients: Array
    #: Off for the training rows, which have been checked.
    checks_rows: bool = False

    def project(self, job: Job, rows: Rows, training: Rows | None = None) -> Array:
        backend, width = job.backend, self.coefficients.shape[1]
        if self.checks_rows:
            self.anchors.kernel.check_new(job, rows)
        columns = self.anchors.columns(job, rows, rows.dtype)
        coefficients = backend.copy(backend.cast(self.coefficients, columns.matrix.kernel.dtype))

        def fill(span: slice, out: Array) -> Array:
            return backend.shifted_product(columns.block(span), self.means, coefficients, out)

        return fill_rows(
            job, rows, fill, width, rows.dtype, row_bytes=columns.row_bytes, threads=columns.threads
        )

    def leading(self, count: int) -> "LandmarkProjector":
        return replace(self, coefficients=self.coefficients[:, :count])

    def signed(self, flips: Array) -> "LandmarkProjector":
        return replace(self, coefficients=self.coefficients * flips)


@dataclass(frozen=True)
class LandmarkMoments:
    scatter: Scatter
    #: Of the diagonal entries and, if the scatter is not their own, of the columns.
    sums: Sum

    def merge(self, other: "LandmarkMoments") -> "LandmarkMoments":
        return LandmarkMoments(self.scatter.merge(other.scatter), self.sums.merge(other.sums))


def landmark_moments(
    job: Job, rows: Rows, anchors: Anchors, basis: Array | None
) -> LandmarkMoments:
    """Of the columns, or of their product with `basis`."""
    columns, size, backend = anchors.columns(job, rows), anchors.count, job.backend

    def of_block(span: slice) -> LandmarkMoments:
        block, sums = (
            columns.block(span),
            backend.xp.sum(diagonal(columns.matrix, span), keepdims=True),
        )
        if basis is not None:
            block = backend.cast(block)
            block, sums = block @ basis, backend.xp.concat([sums, backend.column_sums(block)])
        return LandmarkMoments(Scatter.of(block, None, backend.precision_of(block)), Sum(sums))

    each = 16.0 * size**2
    longest = min(8 * size, int(BLOCK_WORK / (size * (size + columns.matrix.cost))))
    blocks = job.reserve(each, f"A fit with {size:,} landmarks").blocks(
        rows.count, columns.row_bytes, at_least=longest
    )
    each += columns.row_bytes * length(blocks[0])
    return summarise(job, "landmark moments", of_block, blocks, each, columns.threads)


def embed_by_landmarks(request: Request, checked: int = 0) -> Embedding:
    """The residuals come from about `checked` exact rows. Each costs as much as a landmark."""
    assert request.landmarks
    checked = checked or min(max(request.landmarks // 2, 48), 100)
    backend, xp, size = request.job.backend, request.job.backend.xp, request.rows.count
    job = request.job.reserve(
        48 * request.landmarks**2,
        f"A fit with {request.landmarks:,} landmarks",
        "lower n_landmarks",
    )
    anchors, core = choose_landmarks(replace(request, job=job))
    whitening = Whitening.of(replace(request, job=job), core)
    basis, signature = whitening.basis, whitening.signs
    first = basis if whitening.applies_first else None
    moments = request.rows.reduce(job, landmark_moments, anchors, first, size=16 * anchors.count**2)
    centre, scatter, sums = moments.scatter.mean.value, moments.scatter.matrix(), moments.sums.total
    trace, means = float(sums[0]), centre if first is None else sums[1:] / size
    del moments
    if not backend.all_finite(scatter):
        anchors.columns(job, request.rows).matrix.refuse_undefined()
    norm = size * float(xp.linalg.vector_norm(means)) / anchors.count**0.5
    if request.center:
        # Squared distances in feature space from the landmarks' mean, less that of the rows' mean.
        own_means = xp.mean(core, axis=0)
        gap = (means - own_means) @ basis
        trace += size * float(
            xp.mean(own_means) - 2 * xp.mean(means) - xp.sum(gap * gap * signature)
        )
    else:
        scatter, means = scatter + size * centre[:, None] * centre, 0 * means

    count = min(request.wanted, basis.shape[1])
    operator = Congruence(
        backend, scatter, basis if first is None else None, request.kernel.eps, norm
    )
    if request.kernel.definite:
        spectrum = leading_spectrum(job, operator, count, request.tol, request.rng, 4)
        spectrum.warn_unless_met(request.tol)
    else:
        spectrum = _indefinite_pairs(backend, operator, signature, count)
    spectrum = spectrum.positive_part()
    kept = spectrum.rank if request.count is None else request.count
    projector = LandmarkProjector(
        anchors, means, backend.resize_columns(basis @ spectrum.vectors, kept)
    )
    spectrum = replace(spectrum, vectors=None, passes=2).leading(kept)
    embedding = Embedding(spectrum, trace, "landmarks", projector)
    embedding = checked_embedding(replace(request, job=job), embedding, checked)
    assert isinstance(embedding.projector, LandmarkProjector)
    return replace(embedding, projector=replace(embedding.projector, checks_rows=True))


def _indefinite_pairs(
    backend: Backend, operator: Congruence, signature: Array, count: int
) -> Spectrum:
    """With features F = Q R, the matrix F J F' has the eigenvalues of R J R'.

    The vectors that it returns turn the features into scores.
    """
    root = root_of(operator.dense())
    signed = backend.eye(operator.size) * signature
    small = Congruence(backend, signed, root.T, operator.eps, operator.hidden_norm)
    spectrum = dense_spectrum(small, min(count, operator.size), False)
    scale = backend.xp.sqrt(backend.reciprocal(spectrum.values))
    return replace(spectrum, vectors=signature[:, None] * (root.T @ spectrum.vectors) * scale)
