"""A fitted set of principal axes at work: scores, reconstructions and likelihoods."""

import math
from dataclasses import dataclass

from lowdim.backends import Array, Backend, Precision, backend_of
from lowdim.backends.precision import DEFAULT_TOL, EPS, wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.mapping import fill_rows, map_rows
from lowdim.blocks.rows import Rows
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.pca.axes import without_axes


@dataclass(frozen=True)
class LinearInverse:
    """The map from scores back to rows: scores @ axes.T + mean."""

    axes: Array
    mean: Array

    def apply(self, job: Job, scores: Rows) -> Array:
        backend, dtype = job.backend, scores.dtype
        loadings = backend.copy(backend.cast(self.axes.T, dtype))
        zeros = 0 * self.mean
        terms = backend.xp.stack([zeros, zeros + 1, self.mean, zeros])

        def fill(span: slice, out: Array) -> Array:
            return backend.rescale(backend.matmul(scores.block(span), loadings), terms, False, out)

        return fill_rows(job, scores, fill, self.mean.shape[0], dtype)


@dataclass(frozen=True)
class LinearModel:
    """A Gaussian with `variances` along the `directions`, and `noise` across them. All float64."""

    mean: Array
    directions: Array
    variances: Array
    noise: float
    #: What the directions were rounded to.
    dtype: Precision

    @property
    def backend(self) -> Backend:
        return backend_of(self.mean)

    def _projection(self, whiten: bool) -> Array:
        """Null axes give zero scores, not rounding noise."""
        backend = self.backend
        if whiten:
            return self.directions * backend.reciprocal(backend.xp.sqrt(self.variances))
        return self.directions * backend.cast(self.variances > 0)

    def scores(self, job: Job, rows: Rows, whiten: bool) -> Array:
        dtype = wide_enough(rows.dtype, self.backend.peak(self.variances) ** 0.5)
        return CentredRows(rows, self.mean, dtype).times(job, self._projection(whiten), rows.dtype)

    def reconstruct(self, job: Job, scores: Rows, whiten: bool) -> Array:
        roots = self.backend.xp.sqrt(self.variances)
        axes = self.directions * roots if whiten else self.directions
        return LinearInverse(axes, self.mean).apply(job, scores)

    @property
    def _sweeps(self) -> int:
        """Projections until what they leave of the first axis is lost in the least variance."""
        backend = self.backend
        if not (largest := backend.peak(self.variances)):
            return 1
        least = self.noise or 1 / backend.peak(backend.reciprocal(self.variances))
        digits = math.log(least) - math.log(largest) + math.log(DEFAULT_TOL[self.dtype])
        return max(1, math.ceil(digits / (2 * math.log(4 * EPS[self.dtype]))))

    def _squared_distances(self, job: Job, rows: Rows, within: Array, across: float) -> Array:
        """sum(within * scores^2) + across * |row - its projection|^2, for each row."""
        backend, projection = self.backend, self._projection(whiten=False)
        centred = CentredRows(rows, self.mean, "float64")
        further_sweeps = self._sweeps - 1 if across else 0

        def compute(span: slice) -> Array:
            block = centred.block(span)
            scores = block @ projection
            total = (scores * scores) @ within
            if across:  # from the residual itself: a difference of squared lengths would cancel
                block -= scores @ projection.T
                for _ in range(further_sweeps):
                    block -= (block @ projection) @ projection.T
                total += across * backend.row_squares(block)
            return total[:, None]

        return map_rows(job, rows, compute, 1, "float64")[:, 0]

    def distance_within(self, job: Job, rows: Rows) -> Array:
        return self._squared_distances(job, rows, self.backend.reciprocal(self.variances), 0.0)

    def distance_from(self, job: Job, rows: Rows) -> Array:
        return self._squared_distances(job, rows, self.variances * 0, 1.0)

    @property
    def _modelled_variances(self) -> Array:
        return self.backend.at_least(self.variances, self.noise)

    @property
    def _is_singular(self) -> bool:
        rank = int(self.backend.xp.count_nonzero(self.variances))
        return self.noise == 0 and rank < self.mean.shape[0]

    def log_likelihood(self, job: Job, rows: Rows) -> Array:
        if self._is_singular:
            rows.refuse_non_finite()
            return self.backend.zeros(rows.count) - math.inf
        (width, count), variances = self.directions.shape, self._modelled_variances
        log_determinant = float(self.backend.xp.sum(self.backend.xp.log(variances)))
        log_determinant += (width - count) * math.log(self.noise or 1.0)
        distances = self._squared_distances(job, rows, 1 / variances, self._inverse_noise)
        return -0.5 * (distances + log_determinant + width * math.log(2 * math.pi))

    @property
    def _inverse_noise(self) -> float:
        return 1 / self.noise if self.noise else 0.0

    def covariance(self) -> Array:
        along = self.directions * (self._modelled_variances - self.noise)
        return along @ self.directions.T + self.noise * self.backend.eye(self.mean.shape[0])

    def precision(self) -> Array:
        if self._is_singular:
            raise ValueError(
                "The covariance is singular, as the components hold all the variance of data "
                "without full rank. Keep fewer components."
            )
        along = (self.directions / self._modelled_variances) @ self.directions.T
        if not self.noise:
            return along
        # The projection comes in twice, which squares its error in the large columns.
        across = without_axes(self.backend.eye(self.mean.shape[0]), self.directions, self._sweeps)
        across = without_axes(across.T, self.directions, self._sweeps)
        return along + (across + across.T) / (2 * self.noise)
