"""The directions that best separate the classes, and the classifier that they make."""

from dataclasses import dataclass, replace

from lowdim.backends import Array, Backend, backend_of
from lowdim.backends.precision import EPS, wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.mapping import fill_rows
from lowdim.blocks.rows import Rows
from lowdim.solvers.centred_rows import CentredRows
from lowdim.solvers.lda.within import Within
from lowdim.solvers.signs import signs

# In deviations within the classes.
_MILD_SEPARATION = 8
# Beyond it, the rounding of the means' squares passes 1e-10 in the logarithm of a probability.
_VAST_SEPARATION = 1e3
# Classes that differ by this much along a direction keep it, however far others are apart.
_REAL_SEPARATION = 1e-3
# Of a value that took a few operations to compute.
_ROUNDING = 4 * EPS["float64"]


@dataclass(frozen=True)
class Discriminants:
    """All in float64."""

    centre: Array
    #: Features by directions. Along each, the variance within the classes is 1.
    scalings: Array
    #: The variance between the classes along each.
    values: Array
    #: The classes' means along them, and the logarithms of their priors.
    means: Array
    log_priors: Array

    @property
    def coefficients(self) -> Array:
        """Features by classes, for rows less `centre`."""
        return self.scalings @ self.means.T

    @property
    def intercepts(self) -> Array:
        return self.log_priors - backend_of(self.means).row_squares(self.means) / 2

    def _centred(self, rows: Rows) -> CentredRows:
        return CentredRows(
            rows, self.centre, wide_enough(rows.dtype, rows.backend.peak(self.scalings))
        )

    def scores(self, job: Job, rows: Rows, count: int) -> Array:
        return self._centred(rows).times(job, self.scalings[:, :count], rows.dtype)

    def _against_nearest(self, scores: Array) -> Array:
        """Log likelihoods, up to a term for each row, about the class that is nearest to it."""
        backend = backend_of(scores)
        nearest = backend.take_rows(self.means, backend.nearest(scores, self.means)[0])
        values = (scores - nearest) @ self.means.T
        values -= backend.squared_distances(nearest, self.means) / 2
        return values

    def evidence(self, job: Job, rows: Rows, form: str) -> Array:
        """Each class's "decision" value, "log" probability or "probability"; or the "best"."""
        backend, xp, count = job.backend, job.backend.xp, self.means.shape[0]
        is_odds = form == "decision" and count == 2
        # With classes far apart, only a second step in float64 keeps the gaps among the near ones.
        is_direct = backend.peak(self.means) < _MILD_SEPARATION
        is_relative = form != "decision" and backend.peak(self.means) > _VAST_SEPARATION
        centred, quiet = self._centred(rows), job.quiet()
        vectors = self.coefficients if is_direct else self.scalings
        dtype = centred.dtype if is_direct else "float64"
        intercepts = backend.cast(self.log_priors if is_relative else self.intercepts, dtype)
        checked = backend.finiteness(self.centre)  # true: the product refuses bad rows itself

        def fill(span: slice, out: Array) -> Array:
            values = replace(centred, rows=rows.part(span)).times(quiet, vectors, dtype)
            if is_relative:
                values = self._against_nearest(values)
            elif not is_direct:
                values = values @ self.means.T
            if form == "best":
                values += intercepts
                out[:, 0] = backend.cast(xp.argmax(values, axis=1), "int32")
                return checked
            values = backend.transposed(values)  # sums over a few classes are slow along rows
            values += intercepts[:, None]
            if is_odds:
                values = values[1:, :] - values[:1, :]
            elif form != "decision":
                values -= xp.max(values, axis=0)
                shares = xp.exp(values)
                totals = xp.sum(shares, axis=0)
                values = shares / totals if form == "probability" else values - xp.log(totals)
            values = backend.narrow(values, rows.dtype)
            if form == "log":
                values = xp.where(values > -EPS[rows.dtype] / 2, 0.0, values)  # as 1 is rounded
            backend.mirror_tile(values, out)
            return checked

        width = 1 if form == "best" or is_odds else count
        result_dtype = "int32" if form == "best" else rows.dtype
        row_bytes = (56 if is_relative else 24) * count
        return fill_rows(job, rows, fill, width, result_dtype, row_bytes=row_bytes)


def find_discriminants(
    job: Job, within: Within, priors: Array, tol: float
) -> tuple[Discriminants, float]:
    """Also how much they would magnify an error in the correlations within the classes."""
    backend, xp, mean = job.backend, job.backend.xp, within.mean
    gaps = (mean.origin - mean.origin[0, :]) + mean.offset
    shift = priors @ gaps
    gaps = gaps - shift
    weighted = gaps * xp.sqrt(priors)[:, None]
    # A column that is constant within the classes, but for rounding, goes by its whole spread.
    variances, between = within.variances, backend.column_norms(weighted) ** 2
    rounding = (_ROUNDING * (mean.origin[0, :] + shift)) ** 2
    varies = variances > rounding + _ROUNDING**2 * between
    is_apart = between > rounding
    unit = xp.sqrt(
        backend.reciprocal(xp.where(varies, variances, between * backend.cast(is_apart)))
    )
    least = max(tol**2, 1e-15 * gaps.shape[1])
    has_ridge = within.ridge is not None and bool(xp.all(within.ridge > least * variances))
    unit = 1 / xp.sqrt(within.ridge) if has_ridge else unit
    weighted = weighted * unit

    whitening = _full_whitening(backend, within, unit, least) if bool(xp.all(varies)) else None
    is_regular = whitening is not None
    if whitening is None:
        scales = unit * backend.cast(varies | has_ridge)
        whitening, is_regular = _partial_whitening(
            backend, within, scales, weighted, least, has_ridge
        )

    count = min(gaps.shape[0] - 1, gaps.shape[1])
    scalings, separations = backend.zeros((gaps.shape[1], count)), backend.zeros(count)
    if whitening.shape[1]:
        _, roots, rotation = backend.lapack("svd", weighted @ whitening, full_matrices=False)
        keep = backend.cast((roots > 1e-11 * roots[0] + 1e-14) | (roots > _REAL_SEPARATION))
        scalings = backend.resize_columns(whitening @ rotation.T * keep, count)
        separations = backend.resize_columns(roots**2 * keep, count)
    growth = float(xp.linalg.vector_norm(whitening)) * backend.peak(backend.column_norms(scalings))
    scalings = scalings * unit[:, None]
    scalings *= signs(job, scalings, 1e-8)
    log_priors = xp.where(priors > 0, xp.log(xp.where(priors > 0, priors, 1.0)), -xp.inf)
    found = Discriminants(
        mean.origin[0, :] + shift, scalings, separations, gaps @ scalings, log_priors
    )
    return found, growth if is_regular and backend.peak(whitening) < 300 else float("inf")


def _full_whitening(backend: Backend, within: Within, unit: Array, least: float) -> Array | None:
    """The usual case, in which no direction's variance is near `least`."""
    if within.root is not None:
        return None
    root = backend.cholesky(within.matrix * unit * unit[:, None])
    if root is None:
        return None
    inverse = backend.triangular_inverse(root)
    return inverse.T if least * float(backend.xp.sum(backend.row_squares(inverse))) < 1 else None


def _partial_whitening(
    backend: Backend, within: Within, unit: Array, means: Array, least: float, has_ridge: bool
) -> tuple[Array, bool]:
    """Also whether only columns without any spread were singular.

    With a ridge, `unit` makes it the identity. Without, directions in which the classes differ
    but have no spread are taken to have the `least` that counts.
    """
    xp = backend.xp
    if within.root is None:
        values, vectors = backend.eigh(within.matrix * unit * unit[:, None])
    else:
        _, roots, rows = backend.lapack("svd", within.root * unit, full_matrices=False)
        values, vectors = roots**2, rows.T
    values, vectors = (backend.keep_columns(part, values > least) for part in (values, vectors))
    outside = means - (means @ vectors) @ vectors.T
    _, spreads, directions = backend.lapack("svd", outside, full_matrices=False)
    noise = 1e-13 * backend.peak(means) * means.shape[1] ** 0.5
    directions = backend.keep_columns(
        directions.T, spreads > max(noise, 0.0 if has_ridge else least**0.5)
    )
    parts = (
        vectors / xp.sqrt(values + int(has_ridge)),
        directions / (1.0 if has_ridge else least**0.5),
    )
    return xp.concat(parts, axis=1), values.shape[0] == int(xp.count_nonzero(unit))
