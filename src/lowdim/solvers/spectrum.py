"""Eigenpairs with their measured error, and the one place that decides rank and signs."""

import warnings
from dataclasses import dataclass, replace

from sklearn.exceptions import ConvergenceWarning

from lowdim.backends import Array, Backend, backend_of
from lowdim.blocks.rows import Rows
from lowdim.solvers.operators import Operator, rounding_floor, zero_level


@dataclass(frozen=True)
class Spectrum:
    """Eigenpairs in float64, largest first."""

    values: Array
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

    @property
    def backend(self) -> Backend:
        return backend_of(self.values)

    def meets(self, tol: float) -> bool:
        allowed = allowed_residuals(self.backend, self.values, tol, self.floor)
        return bool(self.backend.xp.all(self.residuals <= allowed))

    def warn_unless_met(self, tol: float) -> None:
        if not self.meets(tol):
            scale = self.backend.at_least(self.backend.xp.abs(self.values), self.zero_level)
            worst = self.backend.peak(
                (self.residuals + self.floor) * self.backend.reciprocal(scale)
            )
            warnings.warn(
                f"The eigensolver stopped after {self.passes} passes at a relative residual of "
                f"{worst:.1e}, short of tol={tol:g}. Ask for another number of components, "
                "or raise tol or memory_limit.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def positive_part(self) -> "Spectrum":
        """Zeros in place of every pair that is negative or cannot be told from zero."""
        keep = self.backend.cast(self.values > self.zero_level)
        return replace(
            self, values=self.backend.xp.abs(self.values) * keep, vectors=self.vectors * keep
        )

    def leading(self, count: int) -> "Spectrum":
        """Exactly `count` pairs: cut short, or filled up with zeros."""
        parts = (self.values, self.vectors, self.residuals)
        values, vectors, residuals = (self.backend.resize_columns(part, count) for part in parts)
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


def signs(vectors: Array, tol: float, rows: Rows | None = None) -> Array:
    """+1 or -1 for each column, which makes its entry of largest magnitude positive.

    Where a positive and a negative entry tie, the sum of cubes decides, then the entry whose row
    of `rows` comes first in sorted order, then the first. Only the last depends on row order.
    """
    backend = backend_of(vectors)
    xp, margin = backend.xp, min(100 * tol, 0.01)
    if 0 in vectors.shape:
        return backend.zeros(vectors.shape[1]) + 1
    highest, deepest = xp.max(vectors, axis=0), -xp.min(vectors, axis=0)
    result = 2 * backend.cast(highest >= deepest) - 1
    is_tied = xp.abs(highest - deepest) < margin * highest
    for column in map(int, backend.to_host(xp.nonzero(is_tied)[0])):
        result[column] = _break_tie(backend, vectors[:, column], margin, rows)
    return result


def _break_tie(backend: Backend, vector: Array, margin: float, rows: Rows | None) -> float:
    xp, cubes = backend.xp, vector**3
    decider = float(xp.sum(cubes))
    if abs(decider) <= margin * float(xp.sum(xp.abs(cubes))):
        tied = xp.nonzero(xp.abs(vector) >= (1 - 2 * margin) * backend.peak(vector))[0]
        first = tied[0] if rows is None else rows.first_in_order(tied)
        decider = float(vector[int(first)])
    return 1.0 if decider > 0 else -1.0
