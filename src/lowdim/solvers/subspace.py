"""An orthonormal basis that grows by blocks, with the operator's image of it."""

from lowdim.backends import Array, Backend
from lowdim.solvers.operators import Operator


class Subspace:
    def __init__(self, operator: Operator, capacity: int) -> None:
        self.operator = operator
        self.backend = backend = operator.backend
        self.size, self.capacity = 0, capacity
        self.passes = 0
        self._newest = slice(0, 0)
        self._basis = backend.empty((operator.size, capacity))
        self._images = backend.empty((operator.size, capacity))
        self._projected = backend.empty((capacity, capacity))

    @property
    def basis(self) -> Array:
        return self._basis[:, : self.size]

    @property
    def images(self) -> Array:
        return self._images[:, : self.size]

    def has_room(self, count: int) -> bool:
        """A basis that may fill the whole space needs no restart: it runs out of directions."""
        return self.size + count <= self.capacity or self.capacity == self.operator.size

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
        scale = self.backend.reciprocal(self.backend.column_norms(directions))
        return self._append(self.outside(directions * scale))

    def remainder(self) -> tuple[Array, slice]:
        """What the basis misses of the newest images, and their place in it."""
        coordinates = self._projected[: self.size, self._newest]
        missed = self._images[:, self._newest] - self.backend.matmul(self.basis, coordinates)
        return missed, self._newest

    def continue_krylov(self) -> int:
        """`extend` by the newest images, whose coordinates in the basis are known already."""
        unit = self.backend.peak(self._projected[: self.size, self._newest]) or 1.0
        return self._append(self.remainder()[0] / unit)

    def _append(self, remainder: Array) -> int:
        """Of vectors no longer than about 1, the basis has been taken out once."""
        backend = self.backend
        block, least = orthonormalise(backend, remainder, 1e-14)
        block = self.outside(block)  # removes the rounding that normalising has magnified
        if least < 1e-3:
            block, _ = orthonormalise(backend, block, 0.1)
        if not block.shape[1]:
            return 0
        images = self.operator.multiply(block)
        self.passes += 1
        self._newest = new = slice(self.size, self.size + block.shape[1])
        self._basis[:, new], self._images[:, new] = block, images
        self.size = new.stop
        coupling = backend.inner(self.basis, images)
        self._projected[: self.size, new] = coupling
        self._projected[new, : self.size] = coupling.T
        return block.shape[1]

    def shrink(self, coordinates: Array) -> None:
        """Keep only the span of these orthonormal combinations of the basis."""
        kept = coordinates.shape[1]
        self._basis[:, :kept] = self.backend.matmul(self.basis, coordinates)
        self._images[:, :kept] = self.backend.matmul(self.images, coordinates)
        self.size = kept
        projected = self.backend.inner(self.basis, self.images)
        self._projected[:kept, :kept] = (projected + projected.T) / 2


def straightening(backend: Backend, gram: Array) -> Array:
    """Given B'B: T such that B T is orthonormal, each column corrected by those before it only.

    For columns that are nearly orthogonal already, whatever their lengths. Zero columns stay zero.
    """
    xp = backend.xp
    scale = backend.reciprocal(xp.sqrt(xp.linalg.diagonal(gram)))
    gram = gram * scale * scale[:, None] + backend.eye(gram.shape[0]) * backend.cast(scale == 0)
    return backend.lapack("inv", xp.linalg.cholesky(gram)).T * scale[:, None]


def orthonormalise(backend: Backend, block: Array, cutoff: float) -> tuple[Array, float]:
    """Orthonormal columns for the directions of `block` whose squared length exceeds `cutoff`.

    Also the least squared length: the result is orthonormal to eps over that.
    """
    if not block.shape[1]:
        return block, 0.0
    squares, directions = backend.eigh(backend.inner(block, block))
    least = float(squares[-1])
    if least <= cutoff:
        keep = squares > cutoff
        squares, directions = (backend.keep_columns(part, keep) for part in (squares, directions))
    return backend.matmul(block, directions / backend.xp.sqrt(squares)), least
