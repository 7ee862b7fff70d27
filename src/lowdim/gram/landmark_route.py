"""The Nystrom approximation C W^-1 C', from the moments of the columns C at a few landmarks.

For distances it is landmark MDS, with as many of the landmarks' axes as are stable.
"""

from dataclasses import dataclass, replace

from lowdim.backends import Array
from lowdim.blocks.job import Job
from lowdim.blocks.mapping import fill_rows
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors
from lowdim.gram.embedding import Embedding
from lowdim.gram.full_check import can_check_all, full_check_memory, fully_checked
from lowdim.gram.landmark_features import FIGURES, Features
from lowdim.gram.landmark_memory import LandmarkMemory
from lowdim.gram.landmark_moments import LandmarkPass, landmark_moments
from lowdim.gram.landmark_rounding import Rounding, has_outliers, outlier_residuals
from lowdim.gram.landmarks import choose_landmarks, core_of
from lowdim.gram.lottery import Sample
from lowdim.gram.pool import Pool, lottery_for
from lowdim.gram.request import Request
from lowdim.gram.spot_check import checked_embedding
from lowdim.gram.whitening import Whitening
from lowdim.solvers.leading import leading_spectrum
from lowdim.solvers.moments import Factor, Scatter, root_of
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
    anchors = choose_landmarks(request)
    if found := _solve(request, anchors, checked, careful=False):
        return found
    kernel = request.kernel.widened()
    anchors = replace(anchors, kernel=kernel)
    found = _solve(replace(request, kernel=kernel), anchors, checked, careful=True)
    assert found
    return found


def _solve(
    request: Request, anchors: Anchors, checked: int, *, careful: bool
) -> tuple[Embedding, Sample] | None:
    """`_approximate` in one pass. None if rounding has spoilt a pass that was not `careful`."""
    job, size, kernel = request.job, request.rows.count, request.kernel
    backend, xp = job.backend, job.backend.xp
    whitening = Whitening.of(request, core_of(request, anchors), always_first=careful)
    task = LandmarkPass(
        anchors,
        Features.of(whitening, is_definite=kernel.definite),
        whitening.applies_first,
        lottery_for(request, checked, FIGURES),
        factored=careful and not kernel.definite,
    )
    moments = request.rows.reduce(job, landmark_moments, task, size=16 * anchors.count**2)
    sums, sample = moments.sums.total, moments.sample
    means = sums[1:] / size if whitening.applies_first else moments.scatter.mean.value
    scatter, root = _scatter_and_root(request, moments.scatter)
    del moments, task
    if not backend.all_finite(scatter):
        anchors.columns(job, request.rows).matrix.refuse_undefined()

    basis = whitening.basis()
    count = min(request.wanted, basis.shape[1])
    norm = size * float(xp.linalg.vector_norm(means)) / anchors.count**0.5
    operator = Congruence(
        backend, scatter, None if whitening.applies_first else basis, kernel.eps, norm
    )
    if kernel.definite:
        solved = leading_spectrum(job, operator, count, request.tol, request.rng, 4)
    else:
        root = root_of(scatter) if root is None else root
        solved = _indefinite_pairs(operator, root, whitening.signs, count)
    spectrum = solved.positive_part()
    coefficients = basis @ spectrum.vectors
    rounding = Rounding(request, whitening, xp.linalg.diagonal(scatter), sample)
    if not careful and rounding.spoils(spectrum, coefficients):
        return None
    if kernel.definite:
        solved.warn_unless_met(request.tol)
    if has_outliers(sample):
        units = coefficients * backend.reciprocal(xp.sqrt(spectrum.values))
        likely = outlier_residuals(request, sample, anchors, units)
        spectrum = replace(spectrum, residuals=xp.maximum(spectrum.residuals, likely))

    trace = float(sums[0])
    if whitening.origin is None:
        means = 0 * means
    else:
        # Squared distances in feature space from the landmarks' mean, less that of the rows' mean.
        gap = (means - whitening.origin) @ basis
        shift = (whitening.origin - 2 * means) @ whitening.weights
        trace += size * float(shift - xp.sum(gap * gap * whitening.signs))
    kept = spectrum.rank if request.count is None else request.count
    projector = LandmarkProjector(anchors, means, backend.resize_columns(coefficients, kept))
    spectrum = replace(spectrum, vectors=None, passes=3 if careful else 2).leading(kept)
    return Embedding(spectrum, trace, "landmarks", projector), sample


def _scatter_and_root(request: Request, summary: Scatter | Factor) -> tuple[Array, Array | None]:
    """The scatter about the mean, or uncentred about zero; and its R, if the pass has kept that."""
    if isinstance(summary, Scatter):
        return (summary if request.center else summary.about_zero()).matrix(), None
    backend, root = request.job.backend, summary.root
    if not request.center:
        link = request.rows.count**0.5 * summary.mean.value
        root = backend.xp.concat([root, link[None, :]])
    root = backend.triangular_factor(root)
    return backend.scatter(root), root


def _indefinite_pairs(operator: Congruence, root: Array, signature: Array, count: int) -> Spectrum:
    """With features F = Q R, the matrix F J F' has the eigenvalues of R J R'.

    The vectors that it returns turn the features into scores.
    """
    backend = operator.backend
    signed = backend.eye(operator.size) * signature
    small = Congruence(backend, signed, root.T, operator.eps, operator.hidden_norm)
    spectrum = dense_spectrum(small, min(count, operator.size), False)
    scale = backend.xp.sqrt(backend.reciprocal(spectrum.values))
    return replace(spectrum, vectors=signature[:, None] * (root.T @ spectrum.vectors) * scale)
