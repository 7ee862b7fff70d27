"""Symmetric operators: all that the solvers know of a matrix."""

from dataclasses import dataclass
from typing import Protocol

from lowdim.backends import Array, Backend
from lowdim.backends.precision import EPS


class Operator(Protocol):
    """A symmetric matrix. Vectors go in and come out as float64 columns."""

    @property
    def backend(self) -> Backend: ...

    @property
    def size(self) -> int: ...

    @property
    def eps(self) -> float:
        """Rounding error of a product, relative to the matrix's norm."""

    @property
    def hidden_norm(self) -> float:
        """Norm of a part that products compute and then cancel, and whose rounding remains."""

    def multiply(self, vectors: Array) -> Array: ...

    def dense(self) -> Array:
        """A new float64 array."""


class TracedOperator(Operator, Protocol):
    @property
    def trace(self) -> float:
        """Known after the first product."""


def rounding_floor(operator: Operator, norm: float) -> float:
    """The residual that rounding alone leaves. The float64 part is the eigensolver's own.

    Against dense float64, float32 products were off by 0.05 to 0.25 eps times the norm.
    """
    return (operator.eps / 2 + 16 * EPS["float64"]) * max(norm, operator.hidden_norm)


def zero_level(operator: Operator, norm: float, floor: float) -> float:
    """Eigenvalues up to this size cannot be told from zero. `floor` is the one a solver found."""
    estimate = (4 * operator.eps + 32 * EPS["float64"]) * max(norm, operator.hidden_norm)
    return max(estimate, 2 * floor)


class Centred:
    """P A P, with P = I - 11'/n. The row means of A come with the first product."""

    def __init__(self, inner: TracedOperator) -> None:
        self.inner = inner
        self.backend, self.size, self.eps = inner.backend, inner.size, inner.eps
        self.means: Array | None = None
        self.hidden_norm = 0.0
        self.trace = 0.0

    def multiply(self, vectors: Array) -> Array:
        xp = self.backend.xp
        vectors = center_columns(self.backend, vectors)
        if self.means is not None:
            return center_columns(self.backend, self.inner.multiply(vectors))
        # A power of two, which rounding leaves exact, and small, so that sums cannot overflow.
        weight = 2.0 ** -self.size.bit_length()
        constant = self.backend.zeros((self.size, 1)) + weight
        images = self.inner.multiply(xp.concat([constant, vectors], axis=1))
        self._record(images[:, 0] / (weight * self.size))
        return center_columns(self.backend, images[:, 1:])

    def dense(self) -> Array:
        xp, matrix = self.backend.xp, self.inner.dense()
        means = xp.mean(matrix, axis=1)
        self._record(means)
        self.backend.center_tile(matrix, means - xp.mean(means), means, matrix)
        return matrix

    def _record(self, means: Array) -> None:
        xp, unit = self.backend.xp, self.backend.peak(means) or 1.0
        self.means = means
        self.hidden_norm = unit * float(xp.linalg.vector_norm(means / unit)) * self.size**0.5
        self.trace = self.inner.trace - float(xp.sum(means))


@dataclass(frozen=True)
class Congruence:
    """B' M B, of two small matrices; or with no B, M."""

    backend: Backend
    middle: Array
    basis: Array | None
    eps: float
    hidden_norm: float

    @property
    def size(self) -> int:
        return (self.middle if self.basis is None else self.basis).shape[1]

    def multiply(self, vectors: Array) -> Array:
        matmul = self.backend.matmul
        if self.basis is None:
            return matmul(self.middle, vectors)
        return self.backend.inner(self.basis, matmul(self.middle, matmul(self.basis, vectors)))

    def dense(self) -> Array:
        if self.basis is None:
            return self.backend.copy(self.middle)
        return self.backend.inner(self.basis, self.backend.matmul(self.middle, self.basis))


def center_columns(backend: Backend, vectors: Array) -> Array:
    return vectors - backend.column_sums(vectors) / vectors.shape[0]


def dense_by_products(operator: Operator) -> Array:
    """`Operator.dense` for an operator that has no faster way."""
    backend, size = operator.backend, operator.size
    matrix = backend.empty((size, size))
    for start in range(0, size, 64):
        span = slice(start, min(start + 64, size))
        units = backend.indices(slice(0, size))[:, None] == backend.indices(span)[None, :]
        matrix[:, span] = operator.multiply(backend.cast(units))
    return matrix
