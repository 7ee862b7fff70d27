"""Eigenpairs with their measured error, and the one place that decides their rank."""

from dataclasses import dataclass, replace

from sklearn.exceptions import ConvergenceWarning

from lowdim.backends import Array, Backend, backend_of
from lowdim.backends.caller import warn
from lowdim.solvers.operators import Operator, rounding_floor, zero_level

#: Where there is a choice, a dense solution needs this many times its memory, for the steps beside.
DENSE_MARGIN = 1.4


@dataclass(frozen=True)
class Spectrum:
    """Eigenpairs in float64, largest first."""

    values: Array
    #: None if they are not kept.
    vectors: Array
    #: |A v - l v| of each pair, as measured.
    residuals: Array
    #: The residual that rounding may hide from that measurement.
    floor: float
    #: The most negative eigenvalue seen, or zero. The true one is no higher.
    lowest: float
    passes: int
    #: Eigenvalues up to this size cannot be told from zero.
    zero_level: float
    #: Whether a guard or a dense solution has ruled out that a larger eigenvalue is missing.
    is_leading: bool = True

    @property
    def backend(self) -> Backend:
        return backend_of(self.values)

    def meets(self, tol: float) -> bool:
        return self.is_leading and self._has_converged(tol)

    def _has_converged(self, tol: float) -> bool:
        allowed = allowed_residuals(self.backend, self.values, tol, self.floor)
        return bool(self.backend.xp.all(self.residuals <= allowed))

    def warn_unless_met(self, tol: float) -> None:
        if self.meets(tol):
            return
        scale = self.backend.at_least(self.backend.xp.abs(self.values), self.zero_level)
        worst = self.backend.peak((self.residuals + self.floor) * self.backend.reciprocal(scale))
        shortfall = (
            "before it could rule out a larger eigenvalue than these"
            if self._has_converged(tol)
            else f"short of tol={tol:g}"
        )
        warn(
            f"The eigensolver stopped after {self.passes} passes at a relative residual of "
            f"{worst:.1e}, {shortfall}. Ask for another number of components, "
            "or raise tol or memory_limit.",
            ConvergenceWarning,
        )

    def positive_part(self) -> "Spectrum":
        """Zeros in place of every pair that is negative or cannot be told from zero."""
        keep = self.backend.cast(self.values > self.zero_level)
        values, vectors = abs(self.values) * keep, self.vectors * keep
        return replace(self, values=values, vectors=vectors)

    def leading(self, count: int) -> "Spectrum":
        """Exactly `count` pairs: cut short, or filled up with zeros."""
        parts = (self.values, self.vectors, self.residuals)
        values, vectors, residuals = (
            None if part is None else self.backend.resize_columns(part, count) for part in parts
        )
        return replace(self, values=values, vectors=vectors, residuals=residuals)

    @property
    def rank(self) -> int:
        return int(self.backend.xp.count_nonzero(self.values > self.zero_level))


def allowed_residuals(backend: Backend, values: Array, tol: float, floor: float) -> Array:
    """Within `tol` with the floor and the result's rounding counted in, or else at the floor."""
    return backend.at_least(0.95 * tol * backend.xp.abs(values) - floor, floor)


def dense_memory(size: int) -> int:
    """Bytes for a matrix, its eigenvectors, and LAPACK's copies and work space."""
    return 6 * 8 * size**2


def dense_spectrum(operator: Operator, count: int | None, definite: bool) -> Spectrum:
    backend, matrix = operator.backend, operator.dense()
    values, vectors = backend.eigh(matrix, count if definite else None)
    lowest, norm = min(0.0, float(values[-1])), backend.peak(values)
    values, vectors, unit = values[:count], backend.copy(vectors[:, :count]), norm or 1.0
    errors = backend.matmul(matrix, vectors)
    errors -= vectors * values
    errors /= unit
    residuals = backend.column_norms(errors) * unit
    # LAPACK is as exact as float64 allows, so whatever it leaves is the floor.
    floor = max(rounding_floor(operator, norm), backend.peak(residuals))
    return Spectrum(values, vectors, residuals, floor, lowest, 1, zero_level(operator, norm, floor))
