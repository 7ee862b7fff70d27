"""The linear and cosine kernels, and Euclidean distances: PCA, with no n x n matrix."""

from dataclasses import dataclass, replace
from functools import partial

from lowdim.backends import Array, Precision
from lowdim.backends.precision import EPS, wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import UnitRows
from lowdim.gram.embedding import Embedding
from lowdim.gram.request import Request
from lowdim.gram.scoring import batches, scored
from lowdim.solvers import pca
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.moments import Sum
from lowdim.solvers.spectrum import Spectrum
from lowdim.solvers.subspace import straightening


@dataclass(frozen=True)
class LinearProjector:
    mean: Array
    directions: Array
    unit_rows: bool
    #: The least precision to work in. The training rows' scores take float64.
    dtype: Precision

    def centred(self, job: Job, rows: Rows) -> CentredRows:
        view = UnitRows.of(job, rows) if self.unit_rows else rows
        dtype = wide_enough(view.dtype, rows.backend.peak(self.mean))
        return CentredRows(view, self.mean, dtype if self.dtype == "float32" else "float64")

    def project(self, job: Job, rows: Rows, training: Rows | None = None) -> Array:
        return self.centred(job, rows).times(job, self.directions, rows.dtype)

    def leading(self, count: int) -> "LinearProjector":
        return replace(self, directions=self.directions[:, :count])

    def signed(self, flips: Array) -> "LinearProjector":
        return replace(self, directions=self.directions * flips)


def _inner_products(job: Job, rows: Rows, projector: LinearProjector) -> Sum:
    """Of the scores, in float64."""
    backend, width = job.backend, projector.directions.shape[1]
    job, found = batches(job, rows, width)
    total = backend.zeros((width, width))
    for span in found:
        scores = projector.centred(job, rows.part(span)).times(job, projector.directions)
        total += backend.inner(scores, scores)
    return Sum(total)


def _squared_lengths(projector: LinearProjector, job: Job, rows: Rows, _: Array) -> Array:
    scores = projector.centred(job, rows).times(job, projector.directions)
    return job.backend.column_norms(scores) ** 2


def hides_a_column(request: Request, spectrum: Spectrum, unit_rows: bool) -> bool:
    """Whether the rounding of the kernel matrix reaches both a wanted pair and a whole column."""
    backend, values = spectrum.backend, spectrum.values
    least = spectrum.floor / request.tol
    if values.shape[0] >= min(request.wanted, request.rows.width) and values[-1] >= least:
        return False
    squares = _problem(request, unit_rows).column_moments().squares
    return bool(backend.xp.any((squares > 0) & (squares < least)))


def _problem(request: Request, unit_rows: bool) -> pca.Problem:
    job, rows = request.job, request.rows
    view = rows.viewed(job, UnitRows.of) if unit_rows else rows
    wanted = min(request.wanted, rows.width)
    # The scores' residuals are those of the axes, magnified by the spread of the singular values.
    return pca.Problem(job, view, wanted, request.tol / 8, request.rng, center=request.center)


def embed_linearly(request: Request, unit_rows: bool) -> Embedding:
    job, rows = request.job, request.rows
    backend, xp = job.backend, job.backend.xp
    wanted = min(request.wanted, rows.width)
    scoring = job.reserve(48 * rows.width * wanted, f"Embedding {rows.width:,} features")
    problem = _problem(request, unit_rows)
    axes = pca.solve(problem)

    # Directions whose scores are the unit eigenvectors v.
    roots, unit = xp.sqrt(axes.values), backend.peak(axes.values) or 1.0
    vectors = LinearProjector(
        axes.mean.value, axes.directions * backend.reciprocal(roots), unit_rows, "float64"
    )
    gram = rows.reduce(scoring, _inner_products, vectors).total
    directions = vectors.directions @ straightening(backend, gram)
    # With C the centred rows and v = C d, the residual is C (C'C d - l d).
    centred = CentredRows(problem.rows, axes.mean.value, "float64")
    images = centred.scatter_times(scoring, directions)
    errors = replace(vectors, directions=images / unit - directions * (axes.values / unit))

    floor = (EPS[rows.dtype] / 2 + 32 * EPS["float64"]) * backend.peak(axes.values)
    spectrum = Spectrum(axes.values, None, 0 * roots, floor, 0.0, axes.passes + 3, zero_level=0.0)
    kept = spectrum.rank if request.count is None else request.count
    projector = replace(vectors, directions=backend.resize_columns(directions * roots, kept))
    embedding = Embedding(spectrum.leading(kept), axes.total, "pca", projector)
    embedding, squares = scored(
        replace(request, job=scoring), embedding, partial(_squared_lengths, errors)
    )
    spectrum = replace(spectrum, residuals=xp.sqrt(squares) * unit).leading(kept)
    # Where a score is a small difference of large columns, measuring it rounds that much more.
    cancellation = backend.peak(axes.moments.squares @ directions**2) ** 0.5
    measurable = floor + 32 * EPS["float64"] * cancellation * unit
    replace(spectrum, floor=measurable).warn_unless_met(request.tol)
    assert isinstance(embedding.projector, LinearProjector)
    return replace(
        embedding, spectrum=spectrum, projector=replace(embedding.projector, dtype="float32")
    )
