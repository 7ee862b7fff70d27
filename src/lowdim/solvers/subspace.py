"""An orthonormal basis that grows by blocks, with the operator's image of it."""

from lowdim.backends import Array, Backend
from lowdim.solvers.operators import Operator


class Subspace:
    def __init__(self, operator: Operator, capacity: int) -> None:
        self.operator = operator
        self.backend = backend = operator.backend
        self.size = 0
        self.passes = 0
        self._basis = backend.empty((operator.size, capacity))
        self._images = backend.empty((operator.size, capacity))
        self._projected = backend.empty((capacity, capacity))

    @property
    def basis(self) -> Array:
        return self._basis[:, : self.size]

    @property
    def images(self) -> Array:
        return self._images[:, : self.size]

    def ritz_pairs(self) -> tuple[Array, Array]:
        """Eigenvalues of the projected operator, largest first, and their coordinates."""
        return self.backend.eigh(self._projected[: self.size, : self.size])

    def outside(self, vectors: Array) -> Array:
        """The part of `vectors` that the basis does not span."""
        if not self.size:
            return vectors
        return vectors - self.backend.matmul(self.basis, self.backend.inner(self.basis, vectors))

    def extend(self, directions: Array) -> int:
        """Add what is new in `directions`, at the cost of one pass. Returns how much that was."""
        backend = self.backend
        block = directions * backend.reciprocal(backend.column_norms(directions))
        # The first round finds the new directions; the second removes the rounding it amplified.
        for least in (1e-14, 0.1):
            block = orthonormalise(backend, self.outside(block), least)
            if not block.shape[1]:
                return 0
        images = self.operator.multiply(block)
        self.passes += 1
        new = slice(self.size, self.size + block.shape[1])
        self._basis[:, new], self._images[:, new] = block, images
        self.size = new.stop
        coupling = backend.inner(self.basis, images)
        self._projected[: self.size, new] = coupling
        self._projected[new, : self.size] = coupling.T
        self._projected[new, new] = (coupling[new, :] + coupling[new, :].T) / 2
        return block.shape[1]

    def shrink(self, coordinates: Array) -> None:
        """Keep only the span of these orthonormal combinations of the basis."""
        kept = coordinates.shape[1]
        self._basis[:, :kept] = self.backend.matmul(self.basis, coordinates)
        self._images[:, :kept] = self.backend.matmul(self.images, coordinates)
        self.size = kept
        projected = self.backend.inner(self.basis, self.images)
        self._projected[:kept, :kept] = (projected + projected.T) / 2


def straightening(backend: Backend, block: Array) -> Array:
    """T such that block @ T is orthonormal, each column corrected by those before it only.

    For columns that are nearly orthogonal already, whatever their lengths. Zero columns stay zero.
    """
    xp, gram = backend.xp, backend.inner(block, block)
    scale = backend.reciprocal(xp.sqrt(xp.linalg.diagonal(gram)))
    gram = gram * scale * scale[:, None] + backend.eye(gram.shape[0]) * backend.cast(scale == 0)
    return backend.lapack("inv", xp.linalg.cholesky(gram)).T * scale[:, None]


def orthonormalise(backend: Backend, block: Array, least: float) -> Array:
    """Orthonormal columns for the directions of `block` whose squared length exceeds `least`."""
    squares, directions = backend.eigh(backend.inner(block, block))
    keep = squares > least
    scale = backend.xp.sqrt(backend.reciprocal(squares))
    return backend.matmul(block, backend.keep_columns(directions * scale, keep))
