"""Real features, whose products add up to the kernel, and their values on a grid."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from lowdim.backends import CPU, Array, Backend, move
from lowdim.blocks.job import spans
from lowdim.gram.fourier.box import Axis, Box

#: Up to this grid size, a matrix product is faster than an FFT.
LARGEST_TABLE = 500


@dataclass(frozen=True)
class AxisFeatures:
    """Cosines, then sines, of the lowest modes; or the combinations that the rows can see."""

    backend: Backend
    grid: int
    #: Of the cosines, for a long axis.
    amplitudes: Array
    #: On the host: each feature's largest square among the rows, over the largest of all.
    strengths: Array
    #: Features by grid points, for a short axis.
    table: Array | None = None

    @classmethod
    def of(cls, backend: Backend, box: Box, axis: Axis, grid: int) -> "AxisFeatures":
        modes = np.arange(box.top_mode(axis, box.error) + 1)
        squares = box.spectrum(axis, modes)
        amplitudes = np.sqrt(np.where(modes, 2, 1) * squares)
        if grid > LARGEST_TABLE:
            strengths = np.r_[squares, squares[1:]] / squares[0]
            return cls(backend, grid, move(amplitudes, backend), strengths)

        def waves(angles: Array) -> Array:
            phases = np.outer(angles, modes)
            return np.hstack([np.cos(phases) * amplitudes, (np.sin(phases) * amplitudes)[:, 1:]])

        # The rows fill only a part of the period, where many combinations all but vanish.
        filled = 2 * math.pi - 2 * box.reach * axis.step
        seen = waves(filled * (1 - np.cos(np.linspace(0, math.pi, 3 * len(modes)))) / 2)
        combinations = CPU.lapack("svd", seen, full_matrices=False)[2]
        strengths = ((seen @ combinations.T) ** 2).max(axis=0)
        table = combinations @ waves(np.arange(grid) * (2 * math.pi / grid)).T
        return cls(backend, grid, None, strengths / strengths.max(), move(table, backend))

    def strongest(self, cutoff: float) -> "AxisFeatures":
        keep = np.flatnonzero(self.strengths >= cutoff)
        kept = replace(self, strengths=self.strengths[keep])
        if self.table is None:
            return replace(kept, amplitudes=self.amplitudes[: len(keep) // 2 + 1])
        return replace(kept, table=self.backend.take_rows(self.table, move(keep, self.backend)))

    def synthesise(self, coefficients: Array) -> Array:
        """Along the last axis: the grid values of combinations of the features."""
        if self.table is not None:
            return coefficients @ self.table
        xp, count = self.backend.xp, self.amplitudes.shape[0]
        modes = xp.astype(coefficients[:, :count], xp.complex128)
        modes[:, 1:] = (modes[:, 1:] - 1j * xp.astype(coefficients[:, count:], xp.complex128)) / 2
        return xp.fft.irfft(modes * self.amplitudes, n=self.grid, norm="forward")

    def analyse(self, values: Array) -> Array:
        """The transpose of `synthesise`, with the features along the first axis."""
        if self.table is not None:
            return self.table @ values.T
        xp = self.backend.xp
        sums = xp.fft.rfft(values)[:, : self.amplitudes.shape[0]] * self.amplitudes
        return xp.concat([xp.real(sums), -xp.imag(sums)[:, 1:]], axis=1).T


class Features:
    """The products of one feature from each axis, but for those weaker than `cutoff`."""

    def __init__(self, axes: list[AxisFeatures], cutoff: float) -> None:
        self._all, self._cutoff = axes, cutoff
        self._strong = [axis.strongest(cutoff) for axis in axes]
        self._backend = backend = axes[0].backend
        keep = self._kept_among(self._strong)
        self.count = int(keep.sum())
        self._kept, self._places = move(np.flatnonzero(keep), backend), self._places_of(keep)

    def _kept_among(self, axes: list[AxisFeatures]) -> Array:
        return (
            reduce(np.multiply.outer, [axis.strengths for axis in axes]) >= self._cutoff
        ).ravel()

    def _places_of(self, keep: Array) -> Array:
        return move(np.where(keep, np.cumsum(keep) - 1, self.count), self._backend)

    def _spread(self, vector: Array, places: Array) -> Array:
        xp = self._backend.xp
        return xp.take(xp.concat([vector, self._backend.zeros(1)]), places)

    def _synthesise(self, axes: list[AxisFeatures], values: Array) -> Array:
        for axis in axes:  # each goes from the first place to the last
            values = axis.synthesise(self._backend.xp.reshape(values, (len(axis.strengths), -1)).T)
        return values

    def _analyse(self, axes: list[AxisFeatures], values: Array) -> Array:
        xp = self._backend.xp
        for axis in reversed(axes):
            values = axis.analyse(xp.reshape(values, (-1, axis.grid)))
        return xp.reshape(values, (-1,))

    def weigh(self, vector: Array, offset: Array, density: Array) -> Array:
        """analyse((synthesise(vector) - offset) * density), in slabs that stay in the cache."""
        backend, (*others, last) = self._backend, self._strong
        xp, amounts = backend.xp, self._synthesise(others, self._spread(vector, self._places))
        amounts = xp.reshape(amounts, (len(last.strengths), -1))
        density, sums = xp.reshape(density, (-1, last.grid)), xp.empty_like(amounts)
        for slab in spans(density.shape[0], backend.block_bytes // (128 * last.grid)):
            values = last.synthesise(amounts[:, slab].T)
            values -= offset
            values *= density[slab, :]
            sums[:, slab] = last.analyse(values)
        return xp.take(self._analyse(others, sums), self._kept)

    def synthesise(self, vector: Array) -> Array:
        """The grid values of a combination of the features, with the last axis as columns."""
        return self._synthesise(self._strong, self._spread(vector, self._places))

    def analyse(self, values: Array) -> Array:
        """The transpose of `synthesise`."""
        return self._backend.xp.take(self._analyse(self._strong, values), self._kept)

    @cached_property
    def _places_among_all(self) -> Array:
        return self._places_of(self._kept_among(self._all))

    def completed(self, vector: Array, values: Array) -> Array:
        """`synthesise`, with the weak features too, in the amounts that `values` hold of them.

        They matter outside the rows' box. The strong ones would lose digits that way.
        """
        places, amounts = self._places_among_all, self._analyse(self._all, values)
        amounts = self._backend.xp.where(places < self.count, self._spread(vector, places), amounts)
        return self._synthesise(self._all, amounts)
