"""A low-rank stand-in for an operator, which starts and preconditions the iterative solvers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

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
    #: On the host, largest first.
    values: np.ndarray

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
        rotation = xp.linalg.solve(root.T, vectors) * scale[:, None]
        return cls(backend, factor, rotation, backend.to_host(values))

    def vectors(self, which: np.ndarray) -> Array:
        """The eigenvectors with those numbers."""
        backend = self.backend
        return self._expand(backend.xp.take(self.rotation, backend.upload(which), axis=1))

    def precondition(self, vectors: Array, shifts: np.ndarray) -> Array:
        """|I - sketch / shift|^-1 on each column, with its own shift.

        The columns' lengths must be well within the range of float32.
        """
        gaps = np.maximum(abs(1 - self.values[:, None] / shifts), _LEAST_GAP)
        return self._amplify(self.backend.upload(1 / gaps - 1), vectors)

    def root_preconditioner(self, shift: float) -> Callable[[Array], Array]:
        """The product with |I - sketch / shift|^-1/2."""
        return self._inverse_root(np.maximum(abs(1 - self.values / shift), _LEAST_GAP))

    def negative_root_preconditioner(self, shift: float) -> Callable[[Array], Array] | None:
        """The same for the eigenvalues below -shift alone, or None if there are none."""
        is_negative = self.values < -shift
        if not is_negative.any():
            return None
        return self._inverse_root(np.where(is_negative, 1 - self.values / shift, 1.0))

    def _inverse_root(self, gaps: np.ndarray) -> Callable[[Array], Array]:
        return partial(self._amplify, self.backend.upload(gaps[:, None] ** -0.5 - 1))

    def _amplify(self, gains: Array, vectors: Array) -> Array:
        """vectors + U (gains * U' vectors)."""
        backend = self.backend
        rounded = backend.cast(vectors, backend.precision_of(self.factor))
        coordinates = self.rotation.T @ backend.cast(backend.inner(self.factor, rounded))
        return vectors + self._expand(self.rotation @ (coordinates * gains))

    def _expand(self, weights: Array) -> Array:
        """factor @ weights, in float64."""
        backend = self.backend
        rounded = backend.cast(weights, backend.precision_of(self.factor))
        return backend.cast(backend.matmul(self.factor, rounded))
