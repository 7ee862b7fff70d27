"""A small call of each CUDA kernel, to compare with its portable twin on the host."""

import math
from dataclasses import dataclass, field

import numpy as np

from lowdim.backends import nufft
from lowdim.backends.cpu.plain import NumpyBackend
from lowdim.backends.cuda.variants import Variant
from lowdim.backends.formulas import Distance
from lowdim.backends.portable import Backend
from lowdim.backends.precision import EPS, Array

# In units of the dtype's rounding.
_ALLOWED_ERROR = 32
# What the Fourier sums are asked for, and the grid on which they are tried.
_FOURIER_ERROR = 1e-4
_FOURIER_SHAPE = (3, 5, 7)


def check_against_twin(
    backend: Backend, variant: Variant, shape: tuple[int, int] = (150, 37)
) -> None:
    """Raises `ArithmeticError` unless the two agree on arrays of about that shape."""
    host = NumpyBackend()
    found, expected = (
        getattr(_Trial(each, variant, *shape), variant.kernel)() for each in (backend, host)
    )
    is_fourier = variant.kernel in ("spread", "interpolate")
    allowed = _FOURIER_ERROR if is_fourier else _ALLOWED_ERROR * EPS[variant.dtype]
    for ours, theirs in zip(found, expected, strict=True):
        error = host.peak(backend.to_host(ours) - theirs) / (host.peak(theirs) or 1.0)
        if not error <= allowed:
            raise ArithmeticError(f"it differs from its portable twin by {error:.1e}")


@dataclass
class _Trial:
    """Each method calls the kernel of its name, and returns the results."""

    backend: Backend
    variant: Variant
    height: int
    width: int
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def draw(self, *shape: int, dtype: str = "", middle: float = 0, reach: float = 1) -> Array:
        """Part of a larger array, so that strides count."""
        values = self.rng.uniform(middle - reach, middle + reach, [size + 2 for size in shape])
        larger = self.backend.asarray(values, dtype or self.variant.dtype)
        return larger[(slice(1, -1),) * len(shape)]

    def terms(self, *shape: int, middle: float = 0, reach: float = 1) -> Array:
        return self.draw(*shape, dtype="float64", middle=middle, reach=reach)

    @property
    def far(self) -> int:
        """Where terms that are rounded to float32 would not do."""
        return 1024 if self.variant.dtype == "float32" else 0

    def _labels(self, count: int) -> Array:
        return self.backend.asarray(self.rng.integers(count, size=self.height), "int32")

    def _sides(self) -> tuple[Array, Array, Distance]:
        variant = self.variant
        features = (variant.features or 20) - 1
        gamma = {"exp": 1 / features, "expm1": 1e-4}.get(variant.finish)
        offset = float(variant.finish == "expm1")
        distance = Distance(variant.absolute, gamma, offset, variant.finish == "square")
        return self.draw(features, self.height), self.draw(features, self.width), distance

    def distance_product(self) -> list[Array]:
        left, right, distance = self._sides()
        count = self.variant.vectors - 1
        total = self.draw(self.height, count, reach=distance.gamma or 1)
        vectors = self.draw(self.width, count)
        self.backend.add_distance_product(left, right, distance, vectors, total)
        return [total]

    def distance_tile(self) -> list[Array]:
        left, right, distance = self._sides()
        tile = self.draw(self.height, self.width)
        terms = (self.terms(size, reach=distance.gamma or 1) for size in tile.shape)
        self.backend.centred_distance_tile(left, right, distance, next(terms), next(terms), tile)
        return [tile]

    def map_tile(self) -> list[Array]:
        backend, height, width, far = self.backend, self.height, self.width, self.far
        tile = self.draw(height, width)
        match self.variant.finish:
            case "expanded":
                backend.exp_tile(tile, 0.7, self.draw(height), self.draw(width, middle=1), 0.0)
                near = self.draw(height, reach=1e-5), self.draw(width, middle=1e-4, reach=1e-5)
                backend.exp_tile(tile, -1e-4, *near, 1.0)
            case "sigmoid":
                backend.tanh_tile(tile, 3.0, -0.5)
            case "power":
                backend.power_tile(tile, 0.5, 1.0, 3)
            case "square":
                backend.square_tile(self.draw(height, width), tile)
            case "centre":
                terms = self.terms(height, middle=far), self.terms(width, middle=far)
                backend.center_tile(self.draw(height, width, middle=2 * far), *terms, tile)
            case "shift":
                block = self.draw(height, width, middle=far)
                tile = backend.shift(block, self.terms(width, middle=far), self.variant.dtype)
            case "groups":
                block, origins = self.draw(height, width), self.terms(3, width)
                tile = backend.shift_groups(block, self._labels(3), origins, self.variant.dtype)
            case finish:
                block = self.draw(height, width)
                block[0, 0] = math.nan if finish == "fill" else 0.0
                backend.rescale(block, self.terms(4, width), finish == "fill", tile)
        return [tile]

    def compare_rows(self) -> list[Array]:
        backend, count = self.backend, self.variant.vectors - 1
        if self.variant.finish == "scores":
            block = self.draw(self.height, self.width, middle=self.far)
            origin = self.terms(self.width, middle=self.far)
            out = self.draw(self.height, count)
            backend.shifted_product(block, origin, self.draw(self.width, count), out)
            return [out]
        block, centres = self.draw(self.height, self.width), self.draw(count, self.width)
        if self.variant.finish == "nearest":
            return list(backend.nearest(block, centres))
        return [backend.squared_distances(block, centres, flip) for flip in (False, True)]

    def column_sums(self) -> list[Array]:
        block = self.draw(self.height, self.width, middle=2)
        if self.variant.finish == "sums":
            return [self.backend.shifted_sums(block, self.terms(self.width))]
        block[0, 0] = math.nan
        weights = self.terms(self.height, middle=1)
        weight, origin, offset, squares = self.backend.column_moments(block, weights)
        return [weight, origin + offset, squares]

    def group_sums(self) -> list[Array]:
        count = 19  # more than one block's
        labels = self._labels(count)
        block = self.draw(self.height, self.width)
        cases = [(count, None), (1, self.terms(self.height, middle=1))]
        return [
            self.backend.group_sums(block, labels, self.terms(origins, self.width), weights, count)
            for origins, weights in cases
        ]

    def shifted_scatter(self) -> list[Array]:
        block = self.draw(self.height, self.width, middle=self.far)
        origin = self.terms(self.width, middle=self.far)
        return [self.backend.shifted_scatter(block, origin, self.variant.dtype)]

    def _angles(self) -> Array:
        return self.terms(len(_FOURIER_SHAPE), self.height, middle=3, reach=4)

    def spread(self) -> list[Array]:
        angles = self._angles()
        if self.backend.is_asynchronous:
            return [self.backend.density(angles, _FOURIER_SHAPE, _FOURIER_ERROR)]
        # The twin needs FINUFFT, so these are the direct sums.
        first, second, third = (
            np.exp(-1j * np.outer(nufft.frequencies(size), axis))
            for size, axis in zip(_FOURIER_SHAPE, angles, strict=True)
        )
        sums = np.einsum("ap,bp,cp->abc", first, second, third)
        return [nufft.on_grid(sums).real / sums.size]

    def interpolate(self) -> list[Array]:
        angles = self._angles()
        series = self.rng.standard_normal((2, *_FOURIER_SHAPE, 2)) @ [1, 1j]
        return [values for _, values in self.backend.evaluator(series, _FOURIER_ERROR)(angles)]
