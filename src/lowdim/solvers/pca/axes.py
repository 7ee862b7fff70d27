"""Principal axes as a result, and which of them are null."""

from dataclasses import dataclass

from lowdim.backends import Array, Precision, backend_of
from lowdim.backends.precision import EPS
from lowdim.solvers.moments import ColumnMoments, Factor, Mean, Scatter

#: Of the largest variance: what float64 arithmetic alone can leave on a null axis.
NULL_SHARE = (64 * EPS["float64"]) ** 2


@dataclass(frozen=True)
class Axes:
    """Leading eigenpairs of the scatter matrix, in float64. Null axes have the value zero."""

    mean: Mean
    values: Array
    #: Features by axes, orthonormal.
    directions: Array
    #: The sum of all eigenvalues, and of those that were not kept.
    total: float
    remainder: float
    passes: int
    #: What `partial_fit` can go on from, if the route made it.
    summary: Scatter | Factor | None = None

    @property
    def weight(self) -> float:
        return float(self.mean.weight[0])


def drop_rounding(
    values: Array, directions: Array, moments: ColumnMoments, dtype: Precision
) -> Array:
    """`values`, with zeros where rounding the input to `dtype` would have made as much."""
    backend = backend_of(values)
    xp, mean = backend.xp, moments.mean
    if not values.shape[0]:
        return values
    magnitudes = moments.squares + mean.weight * mean.value**2
    aspect = max(1.0, directions.shape[0] / max(float(mean.weight[0]), 1.0))
    rounding = 4 * EPS[dtype] ** 2 * aspect * (magnitudes @ directions**2)
    # Entries with few digits to spare may still be exact, so a main axis is never rounding.
    rounding = xp.minimum(rounding, 1e-4 * values[0])
    return xp.where(values > rounding + NULL_SHARE * values[0], values, 0.0)
