"""The Nystrom approximation C W^-1 C', from the moments of the columns C at a few landmarks.

For distances it is landmark MDS, with as many of the landmarks' axes as are stable.
"""

from dataclasses import dataclass, replace

from lowdim.backends import Array, Backend
from lowdim.blocks.job import Job
from lowdim.blocks.mapping import fill_rows
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors
from lowdim.gram.embedding import Embedding
from lowdim.gram.full_check import can_check_all, full_check_memory, fully_checked
from lowdim.gram.landmark_features import FIGURES, Features
from lowdim.gram.landmark_memory import LandmarkMemory
from lowdim.gram.landmark_moments import LandmarkPass, landmark_moments
from lowdim.gram.landmarks import choose_landmarks
from lowdim.gram.lottery import Sample
from lowdim.gram.pool import Pool, lottery_for
from lowdim.gram.request import Request
from lowdim.gram.spot_check import checked_embedding
from lowdim.gram.whitening import Whitening
from lowdim.solvers.leading import leading_spectrum
from lowdim.solvers.moments import root_of
from lowdim.solvers.operators import Congruence
from lowdim.solvers.spectrum import Spectrum, dense_spectrum

# Rows whose residuals are measured. Under a narrow kernel, each component's are in its own place.
_LEAST_CHECKED = 100
_CHECKED_PER_COMPONENT = 12
# At most, so that the check does not outweigh the fit.
_CHECKED_PER_LANDMARK = 4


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
        held = self.anchors.prepared_bytes + 8 * self.anchors.count * (width + 8)
        job = job.reserve(held, f"Placing rows among {self.anchors.count:,} landmarks")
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


def checked_rows(request: Request, least: int = _LEAST_CHECKED) -> int:
    """How many exact rows the residuals come from. Each costs as much as a landmark, or less."""
    assert request.landmarks
    most = _CHECKED_PER_LANDMARK * request.landmarks
    return max(least, min(_CHECKED_PER_COMPONENT * request.wanted, most))


def embed_by_landmarks(request: Request, checked: int = 0) -> Embedding:
    """The residuals come from about `checked` exact rows, or from all where that is cheap."""
    assert request.landmarks
    checked = checked or checked_rows(request)
    memory = LandmarkMemory.of(request, checked)
    purpose = f"A fit with {request.landmarks:,} landmarks"
    needed = memory.total
    if request.kernel.is_given and can_check_all(request):  # which no sample may replace
        needed += full_check_memory(request.rows, min(request.wanted, request.landmarks))
    request.job.reserve(needed, purpose, "lower n_landmarks")
    job = request.job.reserve(memory.held, purpose)
    request = replace(request, job=job)
    embedding, sample = _approximate(request, checked)
    if can_check_all(request):
        embedding = fully_checked(request, embedding)
    else:
        pool = Pool.by_defects(request, embedding.projector, sample)
        embedding = checked_embedding(request, embedding, checked, pool=pool)
    assert isinstance(embedding.projector, LandmarkProjector)
    return replace(embedding, projector=replace(embedding.projector, checks_rows=True))


def _approximate(request: Request, checked: int) -> tuple[Embedding, Sample]:
    """The embedding before its signs and residuals, and a sample of the rows to check it on."""
    job, size = request.job, request.rows.count
    backend, xp = job.backend, job.backend.xp
    anchors, core = choose_landmarks(request)
    whitening = Whitening.of(request, core)
    basis, signature = whitening.basis, whitening.signs
    own_means = xp.mean(core, axis=0)
    del core
    origin = own_means if request.center else None
    features = Features.of(whitening, origin, is_definite=request.kernel.definite)
    lottery = lottery_for(request, checked, FIGURES)
    moments = request.rows.reduce(
        job,
        landmark_moments,
        LandmarkPass(anchors, features, whitening.applies_first, lottery),
        size=16 * anchors.count**2,
    )
    centre, scatter, sums = moments.scatter.mean.value, moments.scatter.matrix(), moments.sums.total
    trace, means = float(sums[0]), sums[1:] / size if whitening.applies_first else centre
    sample = moments.sample
    del moments, features
    if not backend.all_finite(scatter):
        anchors.columns(job, request.rows).matrix.refuse_undefined()
    norm = size * float(xp.linalg.vector_norm(means)) / anchors.count**0.5
    if request.center:
        # Squared distances in feature space from the landmarks' mean, less that of the rows' mean.
        gap = (means - own_means) @ basis
        trace += size * float(
            xp.mean(own_means) - 2 * xp.mean(means) - xp.sum(gap * gap * signature)
        )
    else:
        scatter, means = scatter + size * centre[:, None] * centre, 0 * means

    count = min(request.wanted, basis.shape[1])
    operator = Congruence(
        backend, scatter, None if whitening.applies_first else basis, request.kernel.eps, norm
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
    return Embedding(spectrum, trace, "landmarks", projector), sample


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
