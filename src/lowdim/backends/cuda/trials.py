"""A small call of each CUDA kernel, to compare with its portable twin."""

import numpy as np

from lowdim.backends.cuda.variants import Variant
from lowdim.backends.formulas import Distance
from lowdim.backends.portable import Backend
from lowdim.backends.precision import EPS, Array


def check_against_twin(
    backend: Backend, twin: Backend, variant: Variant, shape: tuple[int, int] = (37, 150)
) -> None:
    found, expected = (_trial(each, variant, *shape) for each in (backend, twin))
    error = backend.peak(found - expected) / backend.peak(expected)
    if not error <= 32 * EPS[variant.dtype]:
        raise ArithmeticError(f"it differs from its portable twin by {error:.1e}")


def _trial(backend: Backend, variant: Variant, height: int, width: int) -> Array:
    rng = np.random.default_rng(0)

    def draw(*shape: int, dtype: str = variant.dtype) -> Array:
        """Part of a larger array, so that strides count."""
        larger = backend.asarray(rng.uniform(-1, 1, [size + 2 for size in shape]), dtype)
        return larger[(slice(1, -1),) * len(shape)]

    tile, vectors = draw(height, width), draw(width, max(variant.vectors - 1, 1))
    total = draw(height, vectors.shape[1])
    terms = draw(height, dtype="float64"), draw(width, dtype="float64")
    features = (variant.features or 20) - 1
    left, right = draw(features, height), draw(features, width)
    gamma = {"exp": 1 / features, "expm1": 1e-4}.get(variant.finish)
    offset = float(variant.finish == "expm1")
    distance = Distance(variant.absolute, gamma, offset, variant.finish == "square")
    far = 1024 * (variant.dtype == "float32")  # where terms that are rounded to it would not do
    match variant.kernel, variant.finish:
        case "distance_product", _:
            total *= gamma or 1.0
            backend.add_distance_product(left, right, distance, vectors, total)
            return total
        case "tile_product", _:
            backend.add_product(tile, vectors, total)
            backend.add_product(draw(width, height).T, vectors, total)
            return total
        case "distance_tile", _:
            row_terms, column_terms = (side * (gamma or 1.0) for side in terms)
            backend.centred_distance_tile(left, right, distance, row_terms, column_terms, tile)
        case _, "expanded":
            backend.exp_tile(tile, 0.7, draw(height), draw(width) + 1, 0.0)
            backend.exp_tile(tile, -1e-4, draw(height) * 1e-5, draw(width) * 1e-5 + 1e-4, 1.0)
        case _, "sigmoid":
            backend.tanh_tile(tile, 3.0, -0.5)
        case _, "power":
            backend.power_tile(tile, 0.5, 1.0, 3)
        case _, "square":
            backend.square_tile(draw(height, width), tile)
        case _, "centre":
            backend.center_tile(tile + 2 * far, terms[0] + far, terms[1] + far, tile)
        case _, "shift":
            return backend.shift(tile + far, terms[1] + far, variant.dtype)
    return tile
