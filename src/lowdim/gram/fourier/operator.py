"""The scatter matrix of the Fourier features. It shares the kernel matrix's eigenvalues."""

import math

from lowdim.backends import Array, move
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.gram.fourier.features import Features
from lowdim.solvers.operators import dense_by_products


class FourierOperator:
    """The box's features come first in a vector, then the strays', which no other row reaches.

    `stray_root` is features by strays, and its scatter is their kernel matrix.
    """

    eps = 4 * EPS["float64"]

    def __init__(
        self,
        job: Job,
        features: Features,
        density: Array,
        stray_root: Array,
        centred_on: int | None,
    ) -> None:
        self._job, self._features, self._root = job.quiet(), features, stray_root
        self.backend = backend = job.backend
        self._density, self._centred_on = move(density, backend), centred_on
        self.size = features.count + stray_root.shape[0]
        sums = backend.xp.concat(
            [features.analyse(self._density), backend.xp.sum(stray_root, axis=1)]
        )
        self._means = sums / centred_on if centred_on else 0 * sums
        self.hidden_norm = float(sums @ self._means)

    def _parts(self, vector: Array) -> tuple[Array, Array]:
        """The box's amounts of features, and the strays' scores before centring."""
        count = self._features.count
        strays = vector[count:] @ self._root if count < self.size else self.backend.zeros(0)
        return vector[:count], strays

    def multiply(self, vectors: Array) -> Array:
        xp = self.backend.xp
        images: list[Array] = []

        def image(column: int) -> Array:
            vector = self.backend.copy(vectors[:, column])
            (amounts, strays), offset = self._parts(vector), self._means @ vector
            in_box = self._features.weigh(amounts, offset, self._density)
            return xp.concat([in_box, self._root @ (strays - offset)])

        each = 32 * math.prod(self._density.shape)
        self._job.map("multiplying", image, range(vectors.shape[1]), images.append, bytes_each=each)
        return xp.stack(images, axis=1)

    def eigenfunction(self, value: float, vector: Array) -> tuple[Array, Array, float]:
        """An eigenpair's scores anywhere: grid values, weights of the strays, and an offset."""
        xp, (amounts, strays) = self.backend.xp, self._parts(vector)
        offset, shape = self._means @ vector, self._density.shape
        scores = xp.reshape(self._features.synthesise(amounts), shape) - offset
        on_grid = xp.reshape(
            self._features.completed(amounts, scores * self._density / value), shape
        )
        total = float(xp.sum(on_grid * self._density) + xp.sum(strays))
        return (
            on_grid,
            (strays - offset) / value,
            total / self._centred_on if self._centred_on else 0.0,
        )

    def dense(self) -> Array:
        return dense_by_products(self)
