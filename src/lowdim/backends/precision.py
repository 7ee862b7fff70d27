"""The two working precisions, by name, so that fitted models do not depend on an array library."""

from typing import Any, Literal

type Array = Any
type Precision = Literal["float32", "float64"]

EPS: dict[Precision, float] = {"float32": 2.0**-23, "float64": 2.0**-52}
ITEMSIZE: dict[Precision, int] = {"float32": 4, "float64": 8}
DEFAULT_TOL: dict[Precision, float] = {"float32": 1e-5, "float64": 1e-8}

# Magnitudes whose squares, and sums of very many of those, neither overflow nor underflow.
SAFE_RANGE: dict[Precision, tuple[float, float]] = {
    "float32": (1e-10, 1e10),
    "float64": (1e-140, 1e140),
}


def wide_enough(dtype: Precision, *magnitudes: float) -> Precision:
    """`dtype`, or float64 if squaring one of `magnitudes` is unsafe in it."""
    low, high = SAFE_RANGE[dtype]
    return dtype if all(size == 0 or low <= size <= high for size in magnitudes) else "float64"
