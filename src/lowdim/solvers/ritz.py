"""The best eigenpairs that a subspace holds, and how far they are from good enough."""

import numpy as np

from lowdim.backends import CPU, Array
from lowdim.solvers import small
from lowdim.solvers.guard import Claim, OtherPairs
from lowdim.solvers.operators import rounding_floor, zero_level
from lowdim.solvers.spectrum import Spectrum, allowed_residuals
from lowdim.solvers.subspace import Subspace

# An early claim lies this many allowed residuals below the last wanted value, so that converged
# pairs are clearly above it.
_EARLY_MARGIN = 10


class RitzPairs:
    """The first `count` are wanted, and the residuals of the first `width` are measured."""

    def __init__(
        self, space: Subspace, count: int, width: int, tol: float, lowest: float, slack: float
    ) -> None:
        self._backend = backend = space.backend
        self._space = space
        self._count = count = min(count, space.size)
        self._tol = tol
        self._values, self._coordinates = space.ritz_pairs()
        values = self._values[:width]
        #: The most negative Ritz value so far, or zero.
        self.lowest = min(lowest, float(self._values[-1]))
        norm = max(float(values[0]), -self.lowest)
        unit = norm or 1.0
        floor = slack * rounding_floor(space.operator, norm)

        #: Coordinates in the basis of the measured pairs.
        self.watched = self._coordinates[:, : len(values)]
        #: Their eigenvalues, kept positive.
        self.shifts = np.maximum(values, floor or 1.0)
        self._vectors = small.combine(backend, space.basis, self.watched)
        self._residuals = small.combine(backend, space.images, self.watched / unit)
        self._residuals -= self._vectors * backend.upload(values / unit)
        # Exact residuals are orthogonal to the basis. What is not, measures the products' rounding.
        noise = backend.inner(space.basis, self._residuals)
        self._residuals -= backend.matmul(space.basis, noise)
        noise, self._norms, peak = small.fetch(
            backend,
            noise,
            backend.column_norms(self._residuals),
            backend.xp.max(abs(self._vectors[:, 0])),
        )
        # Rounding errors average out over the rows, unless a few of them carry the matrix.
        floor *= 1 + 4 * float(peak)
        self._floor = max(floor, 2 * unit * CPU.peak(CPU.column_norms(noise[:, :count])))
        self._zero_level = zero_level(space.operator, norm, self._floor)
        self._lengths = self._norms * unit
        excess = self._lengths * CPU.reciprocal(allowed_residuals(CPU, values, tol, self._floor))
        self._is_open = excess > 1
        #: How many wanted pairs are not good enough, and by what factor the worst one misses.
        self.unmet = int(np.count_nonzero(self._is_open[:count]))
        self.shortfall = float(excess[:count].max())

    def spectrum(self, passes: int, is_leading: bool) -> Spectrum:
        """The wanted pairs, on the device."""
        backend, count = self._backend, self._count
        return Spectrum(
            backend.upload(self._values[:count]),
            self._vectors[:, :count],
            backend.upload(self._lengths[:count]),
            self._floor,
            self.lowest,
            passes,
            self._zero_level,
            is_leading,
        )

    def final_claim(self, *, deflated: bool = True) -> Claim:
        """That nothing orthogonal to the wanted pairs exceeds the last by more than `tol`.

        Or by more than the products' rounding, within which no test can tell two values apart.
        If `deflated`, the other Ritz pairs are eliminated from it, which mostly saves passes.
        """
        last = float(self._values[self._count - 1])
        margin = max(self._tol * last, 2 * self._floor)
        threshold = max(last + margin, self._zero_level)
        if deflated:
            return self._claim(threshold)
        return Claim(threshold, self._vectors[:, : self._count])

    def early_claim(self) -> Claim | None:
        """That only as many eigenvalues as are wanted reach a threshold below the last wanted pair.

        Ritz values only rise, so the wanted pairs will converge to those eigenvalues, and the claim
        can be tested meanwhile. None if the next pair is too near.
        """
        last = float(self._values[self._count - 1])
        threshold = last - _EARLY_MARGIN * (self._tol * abs(last) + self._floor)
        is_clear = threshold > self._zero_level and np.all(self._values[self._count :] < threshold)
        return self._claim(threshold) if is_clear else None

    def _claim(self, threshold: float) -> Claim:
        space, count = self._space, self._count
        others = OtherPairs(self._values[count:], self._coordinates[:, count:], space.images)
        return Claim(threshold, space.basis, others if len(others.values) else None)

    def first_open(self, count: int) -> np.ndarray:
        """The numbers of the first `count` measured pairs that are not good enough."""
        return np.flatnonzero(self._is_open)[: max(count, 0)]

    def directions(self, chosen: np.ndarray) -> Array:
        """The residuals of some open pairs, as unit vectors."""
        backend = self._backend
        residuals = backend.xp.take(self._residuals, backend.upload(chosen), axis=1)
        return residuals / backend.upload(self._norms[chosen])

    def worth_keeping(self, room: int, previous: np.ndarray | None = None) -> np.ndarray:
        """Coordinates for a restart: the leading pairs, and the large negative ones.

        Also the step from the `previous` pairs to these, which keeps the iteration's momentum.
        """
        values, count = self._values, self._count
        room -= 0 if previous is None else previous.shape[1]
        position = np.arange(len(values))
        is_last = position >= len(values) - (room - count) // 2
        negative = is_last & (values < -abs(values[count - 1]))
        keep = negative | (position < room - np.count_nonzero(negative))
        kept = self._coordinates[:, keep]
        if previous is None:
            return kept
        dropped = self._coordinates[:, ~keep]
        step = dropped[: len(previous)].T @ previous
        step = step * CPU.reciprocal(CPU.column_norms(step))
        for cutoff in (1e-10, 0.1):
            step = step @ small.orthonormaliser(self._backend, step.T @ step, cutoff)[0]
        return np.hstack([kept, dropped @ step])
