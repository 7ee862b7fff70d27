"""Non-uniform Fourier sums on a GPU: a window spreads points over a fine grid, and FFTs undo it.

The window is the exponential of a semicircle (Barnett, Magland and af Klinteberg, 2019).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from lowdim.backends import nufft
from lowdim.backends.cuda.checked import CheckedKernels, blocks_for
from lowdim.backends.cuda.variants import WIDEST_WINDOW, WINDOW_POINTS, Variant
from lowdim.backends.portable import Evaluator
from lowdim.backends.precision import Array

_SPREAD = Variant("spread", "float64")
_INTERPOLATE = Variant("interpolate", "float64")
# The integers in which the windows add up resolve no less.
_LEAST_ERROR = 1e-12
# Fine grid points for each mode. At this ratio, a grid point more in the window gives a digit.
_FINER = 2
_DECAY_PER_GRID_POINT = 2.3
# Threads for each point, one for each of its series, at most.
_SERIES_THREADS = 16


@dataclass(frozen=True)
class _Window:
    #: In grid points.
    width: int

    @classmethod
    def of(cls, error: float) -> "_Window":
        digits = math.ceil(-math.log10(min(error, 1e-3)))
        return cls(min(digits + 2, WIDEST_WINDOW))

    @property
    def decay(self) -> float:
        return _DECAY_PER_GRID_POINT * self.width

    def fine_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(nufft.fast_length(_FINER * max(size, self.width)) for size in shape)

    def spectrum(self, count: int, fine: int) -> Array:
        """The factors by which it multiplies the first modes of a grid, by Gauss's quadrature."""
        nodes, weights = np.polynomial.legendre.leggauss(4 * self.width)
        values = weights * np.exp(self.decay * (np.sqrt(1 - nodes**2) - 1)) * self.width / 2
        phases = np.arange(count) * (math.pi * self.width / fine)
        return sum(value * np.cos(phases * node) for node, value in zip(nodes, values, strict=True))


class FourierKernels(CheckedKernels):
    def has_fourier_sums(self, error: float) -> bool:
        return error >= _LEAST_ERROR and self.works(_SPREAD) and self.works(_INTERPOLATE)

    def _deconvolve(self, values: Array, shape: tuple[int, ...], window: _Window) -> Array:
        """From a fine grid to a coarse one or back: the shared modes, without the window's mark."""
        xp = self.xp
        for size in shape:  # each axis goes from the first place to the last
            values = xp.moveaxis(values, 0, -1)
            coarse, fine = sorted((size, values.shape[-1]))
            count = (coarse + 1) // 2
            factors = self.upload(1 / window.spectrum(count, fine))
            values = xp.fft.irfft(xp.fft.rfft(values)[..., :count] * factors, n=size)
        return values

    def density(self, angles: Array, shape: tuple[int, ...], error: float) -> Array:
        window = _Window.of(error)
        fine = window.fine_shape(shape)
        count = angles.shape[1]
        unit = 2.0 ** (62 - count.bit_length())
        grid = self.xp.zeros((1, 1, *fine)[-3:], dtype=self.xp.int64, device=self.device)
        blocks = (blocks_for(count, WINDOW_POINTS),)
        threads = window.width, WINDOW_POINTS
        self.launch(_SPREAD, blocks, threads, angles, grid, window.width, window.decay, unit)
        return self._deconvolve(self.cast(self.xp.reshape(grid, fine)), shape, window) / unit

    def evaluator_bytes(self, count: int, shape: tuple[int, ...]) -> int:
        return 16 * count * math.prod(_Window(WIDEST_WINDOW).fine_shape(shape))

    def evaluator(self, series: Array, error: float) -> Evaluator:
        window = _Window.of(error)
        shape = series.shape[1:]
        fine = window.fine_shape(shape)
        grids = self.empty((*fine, 2 * len(series)))
        # Each transform back divides by the size of its grid.
        scale = math.prod(fine) / math.prod(shape)
        for number, modes in enumerate(series):
            values = nufft.on_grid(modes) * scale
            for half, part in enumerate((values.real, values.imag)):
                grids[..., 2 * number + half] = self._deconvolve(self.upload(part), fine, window)
        return partial(self._interpolate, grids, window)

    def _interpolate(
        self, grids: Array, window: _Window, angles: Array
    ) -> Iterator[tuple[slice, Array]]:
        xp = self.xp
        count = angles.shape[1]
        cells = self.zeros(count)
        for axis, size in enumerate(grids.shape[:-1]):
            cells = cells * size + xp.floor(angles[axis, :] * (size / (2 * math.pi)))
        order = xp.argsort(cells)
        out = self.empty((count, grids.shape[-1]))
        grids = xp.reshape(grids, (1, 1, *grids.shape)[-4:])
        blocks = (blocks_for(count, WINDOW_POINTS),)
        threads = min(grids.shape[-1], _SERIES_THREADS), WINDOW_POINTS
        arguments = angles, order, grids, out, window.width, window.decay
        self.launch(_INTERPOLATE, blocks, threads, *arguments)
        yield slice(0, count), out
