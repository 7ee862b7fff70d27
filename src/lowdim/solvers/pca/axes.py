"""Principal axes as a result, and which of them are null."""

from dataclasses import dataclass

from lowdim.backends import Array, Precision, backend_of
from lowdim.backends.precision import EPS
from lowdim.solvers.moments import ColumnMoments, Factor, Mean, Scatter

#: Of a variance: what float64 arithmetic can leave where it cancels. Trials left up to (14 eps)^2.
ARITHMETIC_SHARE = (64 * EPS["float64"]) ** 2
# Of the variance of the columns that a null axis combines. Levels may each add the above.
_NULL_SHARE = 16 * ARITHMETIC_SHARE
#: Entries with few digits to spare may still be exact, so no more of a variance counts as rounding.
MOST_ROUNDING = 1e-4


@dataclass(frozen=True)
class Axes:
    """Leading eigenpairs of the scatter matrix, in float64. Null axes have the value zero."""

    moments: ColumnMoments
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
    def mean(self) -> Mean:
        return self.moments.mean

    @property
    def weight(self) -> float:
        return float(self.mean.weight[0])


def input_rounding(moments: ColumnMoments, dtype: Precision) -> Array:
    """What rounding its entries to `dtype` may have added to each column's scatter."""
    xp = backend_of(moments.squares).xp
    squares = moments.squares
    rounding = 4 * EPS[dtype] ** 2 * moments.squares_about_zero
    # A column that varies in its last digits only is rounding if it is tiny beside all others.
    least = xp.min(xp.where(squares > rounding, squares, xp.max(squares)))
    return xp.minimum(rounding, MOST_ROUNDING * xp.maximum(squares, least))


def rounding_gain(moments: ColumnMoments) -> float:
    """The factor by which the rounding of many columns adds up along an axis of few rows."""
    return max(1.0, moments.squares.shape[0] / max(float(moments.mean.weight[0]), 1.0))


def drop_rounding(
    values: Array, directions: Array, moments: ColumnMoments, dtype: Precision
) -> Array:
    """`values`, with zeros where rounding the axis's own columns would have made as much."""
    xp = backend_of(values).xp
    if not values.shape[0]:
        return values
    shares = directions**2
    of_input = rounding_gain(moments) * (input_rounding(moments, dtype) @ shares)
    of_input = xp.minimum(of_input, MOST_ROUNDING * values[0])
    return xp.where(values > of_input + _NULL_SHARE * (moments.squares @ shares), values, 0.0)


def without_axes(vectors: Array, axes: Array, sweeps: int = 2) -> Array:
    """The part of `vectors` that is orthogonal to the `axes`.

    A sweep leaves eps times what it removes. The next one removes that too, which makes the entries
    exact for the large columns, where they are tiny.
    """
    backend = backend_of(vectors)
    for _ in range(sweeps):
        vectors = vectors - backend.matmul(axes, backend.inner(axes, vectors))
    return vectors
