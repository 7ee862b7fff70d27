"""Coordinates in which the landmarks' own kernel matrix W is the identity, but for signs.

Applied to the columns' scatter matrix, they magnify its rounding by 1 / (an eigenvalue of W). A
ridge keeps the false components that this makes under a tenth of the last wanted one. Where that
ridge would show in the result, the columns go into these coordinates before they are summed.
"""

from dataclasses import dataclass

from lowdim.backends import Array
from lowdim.gram.request import Request
from lowdim.solvers.leading import leading_spectrum
from lowdim.solvers.operators import Congruence, center_columns


@dataclass(frozen=True)
class Whitening:
    #: Z, with Z' W Z = diag(signs).
    basis: Array
    signs: Array
    applies_first: bool

    @classmethod
    def of(cls, request: Request, core: Array) -> "Whitening":
        backend, kernel, size = request.job.backend, request.kernel, core.shape[0]
        xp, count, peak = backend.xp, min(request.wanted, size), backend.peak(core) or 1.0
        if request.center:
            core = center_columns(backend, center_columns(backend, core).T)
        core = core / peak
        if kernel.definite:
            operator = Congruence(backend, core, None, kernel.eps, 1.0)
            values = leading_spectrum(request.job, operator, count, 0.1, request.rng, 4).values
        else:
            values, vectors = backend.eigh(core)
        last = max(float(values[count - 1]), 0.0)
        growth = 40 * float(xp.sum(core * core)) / size**0.5
        rounding, noise = kernel.eps * growth, kernel.eps * size**0.5
        # Fewer landmarks than were asked for leave no error that could hide the ridge's.
        allowed = request.tol * (10 if size == request.landmarks else 0.1)
        applies_first = not (kernel.definite and rounding < allowed * last**2)

        if kernel.definite:
            ridge = noise if applies_first else max(noise, rounding / last)
            core += request.center / size  # gives the constant vector an eigenvalue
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
        basis = center_columns(backend, basis) if request.center else basis
        return cls(basis / peak**0.5, signs, applies_first)
