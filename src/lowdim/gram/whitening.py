"""Coordinates in which the landmarks' own kernel matrix W is the identity, but for signs.

Applied to the columns' scatter matrix, they magnify its rounding by 1 / (an eigenvalue of W). A
ridge keeps the false components that this makes under a tenth of the last wanted one. Where that
ridge would show in the result, the columns go into these coordinates before they are summed.
The landmarks only predict that rounding, so `landmark_rounding` judges it again after the pass.
"""

from dataclasses import dataclass

import numpy as np

from lowdim.backends import Array, Backend, backend_of
from lowdim.gram.landmarks import outlier_scales
from lowdim.gram.request import Request
from lowdim.solvers.leading import leading_spectrum
from lowdim.solvers.operators import Congruence

#: The norm of a scatter's rounding, in eps * trace / sqrt(order), with a margin.
SCATTER_ROUNDING = 4
# Of the last wanted eigenvalue: what the ridge aims to leave of false ones.
_FALSE_AIMED = 0.1


@dataclass(frozen=True)
class Whitening:
    #: The `basis` for columns that are centred already. Triangular, for a definite kernel.
    uncentred: Array
    signs: Array
    #: Each landmark's share in their mean. Outliers have next to none.
    weights: Array
    #: The kernel between that mean and each landmark, if the mean is the origin.
    origin: Array | None
    applies_first: bool
    #: What was added to the diagonal of W.
    ridge: float

    def basis(self) -> Array:
        """Z, with Z' W Z = diag(signs)."""
        if self.origin is None:
            return self.uncentred
        sums = backend_of(self.uncentred).column_sums(self.uncentred)
        return self.uncentred - self.weights[:, None] * sums

    @classmethod
    def of(cls, request: Request, core: Array, *, always_first: bool = False) -> "Whitening":
        """From W, which is `core`."""
        backend, kernel, size = request.job.backend, request.kernel, core.shape[0]
        xp, count = backend.xp, min(request.wanted, size)
        shrink, has_outliers = _shrinking(backend, core)
        peak = backend.peak(core * shrink * shrink[:, None]) or 1.0
        weights = shrink**2 / xp.sum(shrink**2)
        origin = weights @ core if request.center else None
        if origin is not None:
            core = core - origin
            core -= (core @ weights)[:, None]
        core = core * (shrink / peak)
        core *= shrink[:, None]
        if kernel.definite:
            operator = Congruence(backend, core, None, kernel.eps, 1.0)
            values = leading_spectrum(request.job, operator, count, 0.1, request.rng, 4).values
        else:
            values, vectors = backend.eigh(core)
        last = max(float(values[count - 1]), 0.0)
        growth = SCATTER_ROUNDING / _FALSE_AIMED * float(xp.sum(core * core)) / size**0.5
        rounding, noise = kernel.eps * growth, kernel.eps * size**0.5
        ridge_shows = rounding >= allowed_error(request, size) * last**2
        applies_first = always_first or has_outliers or ridge_shows or not kernel.definite
        ridge = 0.0

        if kernel.definite:
            ridge = noise if applies_first else max(noise, rounding / last)
            if request.center:  # gives an eigenvalue to the vector that centring has left none
                core += xp.sqrt(weights) * xp.sqrt(weights)[:, None]
            while (root := backend.cholesky(core + ridge * backend.eye(size))) is None:
                ridge *= 4
            basis, signs = backend.triangular_inverse(root).T, backend.zeros(size) + 1
        else:
            # Eigenvalues of both signs can cancel in W, so the smaller half is unstable.
            is_large = abs(values) >= xp.sort(abs(values))[size // 2]
            is_wanted = (backend.indices(slice(0, size)) < count) & (values > 0)
            keep = (is_large | is_wanted) & (abs(values) > 16 * noise)
            values, vectors = (backend.keep_columns(part, keep) for part in (values, vectors))
            basis, signs = vectors / xp.sqrt(abs(values)), xp.sign(values)
            if not values.shape[0]:
                basis, signs = backend.zeros((size, 1)), backend.zeros(1)
        basis = basis * (shrink[:, None] / peak**0.5)
        return cls(basis, signs, weights, origin, applies_first, ridge * peak)


def allowed_error(request: Request, size: int) -> float:
    """The relative error that rounding or a ridge may add to a fit with `size` landmarks."""
    # Fewer landmarks than were asked for leave no error that could hide it.
    return request.tol * (10 if size == request.landmarks else 0.1)


def _shrinking(backend: Backend, core: Array) -> tuple[Array, bool]:
    """A factor for each landmark that brings outliers down to size, and whether there are any."""
    xp = backend.xp
    own = backend.to_host(xp.linalg.diagonal(core))
    # A diagonal of zeros and their rounding says nothing about the usual size.
    others = abs(backend.to_host(core[int(abs(own).argmin()), :]))
    scales = outlier_scales(own, float(np.quantile(others, 0.5, method="lower")))
    return backend.asarray(1 / scales), bool((scales > 1).any())
