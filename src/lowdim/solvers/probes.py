"""Random vectors that look for eigenvalues which the sketch has missed.

A solver started from a sketch can converge without ever seeing, say, a small far cluster. Such an
eigenvector is one of the sketch's error E, so the probes run a power iteration on E outside the
basis, and each step joins the basis. With every step divided by the last wanted eigenvalue, a
probe's share of a missed eigenvector, at first a standard normal number, cannot shrink. Once all
probes have died away, nothing was missed.
"""

import numpy as np

from lowdim.backends import Array
from lowdim.solvers.sketch import Sketch
from lowdim.solvers.subspace import Subspace

PROBE_COUNT = 4
# Four normal numbers are all this small once in 400,000 draws.
_DEAD = 0.05
# Next to eigenvalues at the rounding floor, rounding alone keeps the probes alive.
_MOST_STEPS = 12


class Probes:
    def __init__(self, space: Subspace, sketch: Sketch, rng: np.random.Generator) -> None:
        self._space, self._sketch, self._rng = space, sketch, rng
        self._drawn = 0
        self._draw()

    def _draw(self) -> None:
        shape = (self._space.operator.size, PROBE_COUNT)
        #: The next pass must carry these. None when the probes have died away.
        self.vectors: Array | None = self._space.backend.asarray(self._rng.standard_normal(shape))
        self._drawn += PROBE_COUNT
        self._steps = 0

    def advance(self, last_value: float) -> None:
        """One step. The basis spans the probes by now, so it costs no pass."""
        if self.vectors is None:
            return
        space, backend = self._space, self._space.backend
        coordinates = backend.inner(space.basis, self.vectors)
        images = backend.matmul(space.images, coordinates) / last_value
        self.vectors = space.outside(images - self._sketch.multiply(self.vectors, last_value))
        self._steps += 1
        size = float(backend.xp.max(backend.column_norms(self.vectors)))
        if self._steps == _MOST_STEPS or (self._steps > 1 and size < _DEAD):
            self.vectors = None
        elif size > 1e6:
            self.vectors = self.vectors * (1e6 / size)

    def redraw_if_saturated(self, values: Array, vectors: Array) -> None:
        """Probes find only as many copies of a repeated eigenvalue as there are probes."""
        xp = self._space.backend.xp
        sketched = self._sketch.values @ self._sketch.coordinates(vectors) ** 2
        discovered = int(xp.count_nonzero(sketched < values / 2))
        if self._drawn <= discovered and self._drawn < values.shape[0]:
            self._draw()
