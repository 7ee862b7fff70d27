"""Block Lanczos with blocks far narrower than the number of pairs, for operators that are cheap.

It takes more passes, but several times fewer vectors. A block of b random vectors sees at most b
copies of an eigenvalue, and the guard notices when there are more.
"""

import math

import numpy as np

from lowdim.backends import CPU
from lowdim.solvers.guarding import Guards
from lowdim.solvers.operators import Operator, rounding_floor
from lowdim.solvers.ritz import RitzPairs
from lowdim.solvers.spectrum import Spectrum, allowed_residuals
from lowdim.solvers.subspace import Subspace


class NarrowLanczos:
    def __init__(self, operator: Operator, count: int, tol: float, width: int, room: int) -> None:
        self.space = Subspace(operator, min(room, 2 * count + 10 * width + 16))
        self._count, self._tol, self._width, self._lowest = count, tol, width, 0.0
        #: How many guards it has started.
        self.attempts = 0

    def solve(self, rng: np.random.Generator, max_passes: int) -> Spectrum | None:
        """None if the pairs do not meet `tol`, or some may be missing."""
        if self._count + 4 * self._width > self.space.capacity or not self._grow(rng, max_passes):
            return None
        pairs = RitzPairs(self.space, self._count, self._count, self._tol, self._lowest, 1)
        if pairs.unmet:
            return None
        guards = Guards(self.space, rng)
        is_leading = guards.confirm(pairs, self._width, self.space.passes + max_passes)
        self.attempts = guards.attempts
        return pairs.spectrum(self.space.passes, is_leading) if is_leading else None

    def _grow(self, rng: np.random.Generator, max_passes: int) -> bool:
        space, backend, count, width = self.space, self.space.backend, self._count, self._width
        space.extend(backend.asarray(rng.standard_normal((space.operator.size, width))))
        steps, earlier = (2 * count + 12) // width, (0, 0.0)
        while space.passes < max_passes:
            for _ in range(min(steps, (space.capacity - space.size) // width)):
                if space.continue_krylov() < width:
                    return False
            values, coordinates = space.ritz_pairs()
            self._lowest = min(self._lowest, float(values[-1]))
            unit = CPU.peak(values) or 1.0
            # All residuals lie in the span of the remainder.
            remainder, newest = space.remainder()
            remainder = remainder / unit
            gram = backend.to_host(backend.inner(remainder, remainder))
            weights = coordinates[newest, :count]
            squares = np.sum(weights * (gram @ weights), axis=0)
            floor = rounding_floor(space.operator, unit)
            allowed = allowed_residuals(CPU, values[:count], self._tol / 1.2, floor) / unit
            excess = np.sqrt(abs(squares)) * CPU.reciprocal(allowed)
            if (digits := math.log(CPU.peak(excess) or 1.0)) <= 0:
                return True
            steps = max(2, space.passes // 3)
            if earlier[1] > digits:  # a check costs several passes, so it comes when the end is due
                due = digits * (space.passes - earlier[0]) / (earlier[1] - digits)
                steps = max(1, min(steps, int(0.7 * due)))
            earlier = space.passes, digits
            if space.size + width > space.capacity:
                space.shrink(coordinates[:, : count + (space.capacity - count) // 3])
                if space.extend(remainder) < width:
                    return False
        return False
