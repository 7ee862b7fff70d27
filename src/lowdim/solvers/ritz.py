"""The best eigenpairs that a subspace holds, and how far they are from good enough."""

from lowdim.backends import Array
from lowdim.solvers.operators import rounding_floor, zero_level
from lowdim.solvers.spectrum import Spectrum, allowed_residuals
from lowdim.solvers.subspace import Subspace, orthonormalise


class RitzPairs:
    """The first `count` are wanted, and the residuals of the first `width` are measured."""

    def __init__(
        self, space: Subspace, count: int, width: int, tol: float, lowest: float, slack: float
    ) -> None:
        self._backend = backend = space.backend
        self._values, self._coordinates = space.ritz_pairs()
        xp, values = backend.xp, self._values[: min(width, space.size)]
        lowest = min(lowest, float(self._values[-1]))
        norm = max(float(values[0]), -lowest)
        floor, unit = slack * rounding_floor(space.operator, norm), norm or 1.0

        #: Coordinates in the basis of the measured pairs.
        self.watched = self._coordinates[:, : values.shape[0]]
        #: Their eigenvalues, kept positive.
        self.shifts = backend.at_least(values, floor or 1.0)
        vectors = backend.matmul(space.basis, self.watched)
        self._residuals = backend.matmul(space.images, self.watched / unit)
        self._residuals -= vectors * (values / unit)
        # Exact residuals are orthogonal to the basis. What is not, measures the products' rounding.
        noise = backend.inner(space.basis, self._residuals)
        self._residuals -= backend.matmul(space.basis, noise)
        # Rounding errors average out over the rows, unless a few of them carry the matrix.
        floor *= 1 + 4 * backend.peak(vectors[:, 0])
        floor = max(floor, 2 * unit * backend.peak(backend.column_norms(noise[:, :count])))
        lengths = backend.column_norms(self._residuals) * unit
        excess = lengths * backend.reciprocal(allowed_residuals(backend, values, tol, floor))
        self._is_open = excess > 1
        #: How many wanted pairs are not good enough, and by what factor the worst one misses.
        self.unmet = int(xp.count_nonzero(self._is_open[:count]))
        self.shortfall = float(xp.max(excess[:count]))
        self.spectrum = Spectrum(
            values[:count],
            vectors[:, :count],
            lengths[:count],
            floor,
            lowest,
            space.passes,
            zero_level(space.operator, norm, floor),
        )

    def first_open(self, count: int) -> Array:
        """A mask of the first `count` measured pairs that are not good enough."""
        backend = self._backend
        return self._is_open & (backend.xp.cumulative_sum(backend.cast(self._is_open)) <= count)

    def directions(self, mask: Array) -> Array:
        """The residuals of some measured pairs."""
        return self._backend.keep_columns(self._residuals, mask)

    def worth_keeping(self, room: int, previous: Array | None = None) -> Array:
        """Coordinates for a restart: the leading pairs, and the large negative ones.

        Also the step from the `previous` pairs to these, which keeps the iteration's momentum.
        """
        backend, values, count = self._backend, self._values, self.spectrum.values.shape[0]
        xp, size = backend.xp, values.shape[0]
        room -= 0 if previous is None else previous.shape[1]
        position = backend.indices(slice(0, size))
        negative = (values < -xp.abs(values[count - 1])) & (position >= size - (room - count) // 2)
        keep = negative | (position < room - int(xp.count_nonzero(negative)))
        kept, dropped = (backend.keep_columns(self._coordinates, mask) for mask in (keep, ~keep))
        if previous is None:
            return kept
        step = dropped[: previous.shape[0], :].T @ previous
        step = step * backend.reciprocal(backend.column_norms(step))
        for cutoff in (1e-10, 0.1):
            step, _ = orthonormalise(backend, step, cutoff)
        return xp.concat([kept, dropped @ step], axis=1)
