"""Block Lanczos with blocks far narrower than the number of pairs, for operators that are cheap.

It takes more passes, but several times fewer vectors. A block of b random vectors sees at most b
copies of an eigenvalue, so the result counts only if none comes b times.
"""

import math

import numpy as np

from lowdim.solvers.operators import Operator, rounding_floor
from lowdim.solvers.ritz import RitzPairs
from lowdim.solvers.spectrum import Spectrum, allowed_residuals
from lowdim.solvers.subspace import Subspace


class NarrowLanczos:
    def __init__(self, operator: Operator, count: int, tol: float, width: int, room: int) -> None:
        self.space = Subspace(operator, min(room, 2 * count + 10 * width + 16))
        self._count, self._tol, self._width, self._lowest = count, tol, width, 0.0

    def solve(self, rng: np.random.Generator, max_passes: int) -> Spectrum | None:
        """None if the pairs do not meet `tol`, or some may be missing."""
        if self._count + 4 * self._width > self.space.capacity or not self._grow(rng, max_passes):
            return None
        pairs = RitzPairs(self.space, self._count, self._count, self._tol, self._lowest, 1)
        return None if pairs.unmet or self._may_hide_copies(pairs.spectrum) else pairs.spectrum

    def _grow(self, rng: np.random.Generator, max_passes: int) -> bool:
        space, backend, count, width = self.space, self.space.backend, self._count, self._width
        space.extend(backend.asarray(rng.standard_normal((space.operator.size, width))))
        steps, earlier = (2 * count + 12) // width, (0, 0.0)
        while space.passes < max_passes:
            for _ in range(min(steps, (space.capacity - space.size) // width)):
                if space.continue_krylov() < width:
                    return False
            (values, coordinates), (remainder, newest) = space.ritz_pairs(), space.remainder()
            self._lowest, unit = min(self._lowest, float(values[-1])), backend.peak(values) or 1.0
            # All residuals lie in the span of the remainder.
            weights, remainder = coordinates[newest, :count], remainder / unit
            squares = backend.column_sums(weights * (backend.inner(remainder, remainder) @ weights))
            floor = rounding_floor(space.operator, unit)
            allowed = allowed_residuals(backend, values[:count], self._tol / 1.2, floor) / unit
            excess = backend.xp.sqrt(abs(squares)) * backend.reciprocal(allowed)
            if (digits := math.log(backend.peak(excess) or 1.0)) <= 0:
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

    def _may_hide_copies(self, found: Spectrum) -> bool:
        """Whether a block's worth of the values are so close that more may lie among them."""
        if self._count <= self._width:
            return False
        higher, lower = found.values[: 1 - self._width], found.values[self._width - 1 :]
        near = 100 * (self._tol * abs(lower) + found.floor)
        return bool(found.backend.xp.any(higher - lower <= near))
