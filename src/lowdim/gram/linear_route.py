"""The centred linear and cosine kernels, and Euclidean distances: PCA, with no n x n matrix."""

from dataclasses import dataclass, replace

import numpy as np

from lowdim.backends import Array
from lowdim.backends.precision import EPS, wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import UnitRows
from lowdim.gram.embedding import Embedding
from lowdim.solvers import pca
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.spectrum import Spectrum, signs
from lowdim.solvers.subspace import straightening


@dataclass(frozen=True)
class LinearProjector:
    mean: Array
    directions: Array
    unit_rows: bool

    def project(self, job: Job, rows: Rows, training: Rows) -> Array:
        view = UnitRows.of(job, rows) if self.unit_rows else rows
        dtype = wide_enough(view.dtype, rows.backend.peak(self.mean))
        return CentredRows(view, self.mean, dtype).times(job, self.directions, rows.dtype)

    def leading(self, count: int) -> "LinearProjector":
        return replace(self, directions=self.directions[:, :count])


def embed_linearly(
    job: Job, rows: Rows, count: int | None, tol: float, rng: np.random.Generator, unit_rows: bool
) -> Embedding:
    backend, xp = job.backend, job.backend.xp
    view = UnitRows.of(job, rows) if unit_rows else rows
    wanted = min(count or rows.count, rows.count, rows.width)
    remedy = "use PCA, which keeps nothing for each row"
    scoring = job.reserve(
        32 * (rows.count + rows.width) * wanted, f"Embedding {rows.count:,} rows", remedy
    )
    # The scores' residuals are those of the axes, magnified by the spread of the singular values.
    axes = pca.solve(pca.Problem(job, view, wanted, tol / 8, rng))

    centred = CentredRows(view, axes.mean.value, "float64")
    directions = axes.directions * backend.reciprocal(xp.sqrt(axes.values))
    vectors = centred.times(scoring, directions)
    correction = straightening(backend, vectors)
    vectors = backend.matmul(vectors, correction)
    flips = signs(vectors, tol, rows)
    vectors *= flips

    unit = backend.peak(axes.values) or 1.0
    errors = centred.times(scoring, centred.transposed_times(scoring, vectors) / unit)
    errors -= vectors * (axes.values / unit)
    residuals = backend.column_norms(errors) * unit
    floor = (EPS[rows.dtype] / 2 + 32 * EPS["float64"]) * backend.peak(axes.values)
    spectrum = Spectrum(
        axes.values, vectors, residuals, floor, 0.0, axes.passes + 3, zero_level=0.0
    )
    spectrum.warn_unless_met(tol)
    directions = (directions @ correction) * (flips * xp.sqrt(axes.values))
    kept = spectrum.rank if count is None else count
    projector = LinearProjector(
        axes.mean.value, backend.resize_columns(directions, kept), unit_rows
    )
    return Embedding(spectrum.leading(kept), axes.total, "pca", projector)
