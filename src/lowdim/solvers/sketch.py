"""A low-rank stand-in for an operator, which starts and preconditions the iterative solvers."""

from dataclasses import dataclass

from lowdim.backends import Array, Backend
from lowdim.backends.precision import EPS

# Eigenvalues of the sketch are trusted only to within this share of the shift.
_LEAST_GAP = 0.003


@dataclass(frozen=True)
class Sketch:
    """U diag(values) U', where U = factor @ rotation is orthonormal and is never formed."""

    backend: Backend
    factor: Array
    rotation: Array
    values: Array

    @classmethod
    def from_factor(cls, backend: Backend, factor: Array, weights: Array) -> "Sketch | None":
        """Of factor @ diag(weights) @ factor.T, or None if the factor's entries overflow."""
        xp = backend.xp
        gram = backend.cast(backend.inner(factor, factor))
        scale = backend.reciprocal(xp.sqrt(xp.linalg.diagonal(gram)))
        # The ridge lets Cholesky through dependent columns, and damps what rounding made of them.
        ridge = 16 * EPS[backend.precision_of(factor)] * gram.shape[0] ** 0.5
        gram, identity = gram * scale * scale[:, None], backend.eye(gram.shape[0])
        while (root := backend.cholesky(gram + ridge * identity)) is None:
            if ridge > 1:
                return None
            ridge *= 30
        lower = root * backend.reciprocal(scale)[:, None]
        values, vectors = backend.eigh((lower.T * weights) @ lower)
        return cls(backend, factor, xp.linalg.solve(root.T, vectors) * scale[:, None], values)

    def coordinates(self, vectors: Array) -> Array:
        """U' vectors."""
        narrow = self.backend.cast(vectors, self.backend.precision_of(self.factor))
        return self.rotation.T @ self.backend.cast(self.backend.inner(self.factor, narrow))

    def combine(self, coordinates: Array) -> Array:
        """U coordinates."""
        backend = self.backend
        narrow = backend.cast(self.rotation @ coordinates, backend.precision_of(self.factor))
        return backend.cast(backend.matmul(self.factor, narrow))

    def vectors(self, which: Array) -> Array:
        """The eigenvectors where the mask `which` is true."""
        return self.combine(self.backend.keep_columns(self.backend.eye(which.shape[0]), which))

    def multiply(self, vectors: Array, unit: float) -> Array:
        """sketch @ vectors / unit."""
        return self.combine(self.coordinates(vectors) * (self.values / unit)[:, None])

    def precondition(self, vectors: Array, shifts: Array) -> Array:
        """|I - sketch / shift|^-1 on each column, with its own shift."""
        lengths = self.backend.column_norms(vectors)
        gaps = self.backend.at_least(abs(1 - self.values[:, None] / shifts[None, :]), _LEAST_GAP)
        coordinates = self.coordinates(vectors * self.backend.reciprocal(lengths))
        return vectors + self.combine(coordinates * (1 / gaps - 1)) * lengths
