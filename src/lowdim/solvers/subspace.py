"""An orthonormal basis that grows by blocks, with the operator's image of it."""

import numpy as np

from lowdim.backends import CPU, Array, Backend
from lowdim.solvers import small
from lowdim.solvers.guard import Guard
from lowdim.solvers.operators import Operator

# Squared lengths, of vectors that were about 1 long. Below the first, a direction is rounding.
_NEGLIGIBLE = 1e-14
# Normalising a direction below this one loses so much orthogonality that it must be repeated.
_SHORT = 1e-3
# A unit vector that has lost more than this to the basis was rounding after all.
_SURVIVING = 0.1


class Subspace:
    """The basis and its images are on the operator's device, and coordinates are on the host."""

    def __init__(self, operator: Operator, capacity: int) -> None:
        self.operator = operator
        self.backend = backend = operator.backend
        self.size = 0
        self.capacity = capacity
        self.passes = 0
        #: While it runs, its directions ride along in every pass.
        self.guard: Guard | None = None
        self._newest = slice(0, 0)
        self._basis = backend.empty((operator.size, capacity))
        self._images = backend.empty((operator.size, capacity))
        self._projected = np.empty((capacity, capacity))

    @property
    def basis(self) -> Array:
        return self._basis[:, : self.size]

    @property
    def images(self) -> Array:
        return self._images[:, : self.size]

    def has_room(self, count: int) -> bool:
        """A basis that may fill the whole space needs no restart: it runs out of directions."""
        return self.size + count <= self.capacity or self.capacity == self.operator.size

    def ritz_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues of the projected operator, largest first, and their coordinates."""
        return small.eigh(self.backend, self._projected[: self.size, : self.size])

    def _outside(self, vectors: Array) -> Array:
        """The part of `vectors` that the basis does not span."""
        if not self.size:
            return vectors
        basis = self.basis
        return vectors - self.backend.matmul(basis, self.backend.inner(basis, vectors))

    def extend(self, directions: Array) -> int:
        """Add what is new in `directions`, at the cost of one pass. Returns how much that was."""
        backend = self.backend
        if not directions.shape[1]:
            return 0
        remainder = self._outside(directions)
        gram, lengths = small.fetch(
            backend, backend.inner(remainder, remainder), backend.column_norms(directions)
        )
        scale = CPU.reciprocal(lengths)[:, None]
        weights, least = small.orthonormaliser(backend, gram * scale * scale.T, _NEGLIGIBLE)
        return self._append(remainder, weights * scale, least)

    def remainder(self) -> tuple[Array, slice]:
        """What the basis misses of the newest images, and their place in it."""
        coordinates = self._projected[: self.size, self._newest]
        missed = self._images[:, self._newest] - small.combine(
            self.backend, self.basis, coordinates
        )
        return missed, self._newest

    def continue_krylov(self) -> int:
        """`extend` by the newest images, whose coordinates in the basis are known already."""
        unit = CPU.peak(self._projected[: self.size, self._newest]) or 1.0
        remainder = self.remainder()[0] / unit
        return self._append(remainder, *self._orthonormaliser(remainder, _NEGLIGIBLE))

    def _orthonormaliser(self, block: Array, cutoff: float) -> tuple[np.ndarray, float]:
        gram = self.backend.to_host(self.backend.inner(block, block))
        return small.orthonormaliser(self.backend, gram, cutoff)

    def _append(self, remainder: Array, weights: np.ndarray, least: float) -> int:
        """Add remainder @ weights, from which the basis has been taken out once."""
        backend = self.backend
        if not weights.shape[1]:
            return 0
        # The second time removes the rounding that normalising has magnified.
        block = self._outside(small.combine(backend, remainder, weights))
        if least < _SHORT:
            weights, _ = self._orthonormaliser(block, _SURVIVING)
            if not weights.shape[1]:
                return 0
            block = small.combine(backend, block, weights)
        images = self._multiply(block)
        self._newest = new = slice(self.size, self.size + block.shape[1])
        self._basis[:, new] = block
        self._images[:, new] = images
        self.size = new.stop
        coupling = backend.to_host(backend.inner(self.basis, images))
        self._projected[: self.size, new] = coupling
        self._projected[new, : self.size] = coupling.T
        return block.shape[1]

    def _multiply(self, block: Array) -> Array:
        self.passes += 1
        if self.guard is None or self.guard.directions is None:
            return self.operator.multiply(block)
        both = self.backend.xp.concat([block, self.guard.directions], axis=1)
        images = self.operator.multiply(both)
        self.guard.step(images[:, block.shape[1] :])
        return images[:, : block.shape[1]]

    def shrink(self, coordinates: np.ndarray) -> None:
        """Keep only the span of these orthonormal combinations of the basis."""
        if self.guard and self.guard.is_running:
            self.guard = None  # its claim refers to the arrays that are overwritten here
        backend, kept = self.backend, coordinates.shape[1]
        weights = backend.upload(coordinates)
        self._basis[:, :kept] = backend.matmul(self.basis, weights)
        self._images[:, :kept] = backend.matmul(self.images, weights)
        self.size = kept
        projected = backend.to_host(backend.inner(self.basis, self.images))
        self._projected[:kept, :kept] = (projected + projected.T) / 2


def straightening(backend: Backend, gram: Array) -> Array:
    """Given B'B: T such that B T is orthonormal, each column corrected by those before it only.

    For columns that are nearly orthogonal already, whatever their lengths. Zero columns stay zero.
    """
    xp = backend.xp
    scale = backend.reciprocal(xp.sqrt(xp.linalg.diagonal(gram)))
    gram = gram * scale * scale[:, None] + backend.eye(gram.shape[0]) * backend.cast(scale == 0)
    return backend.lapack("inv", xp.linalg.cholesky(gram)).T * scale[:, None]
