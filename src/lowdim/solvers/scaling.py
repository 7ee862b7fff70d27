"""Moving and scaling columns."""

from dataclasses import dataclass

from lowdim.backends import Array, backend_of
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows, map_rows
from lowdim.solvers.moments import ColumnMoments


@dataclass(frozen=True)
class Scaling:
    mean: Array
    #: The mean, or zeros.
    origin: Array
    deviations: Array
    #: 1 / deviations, and zero for columns of which no value was seen.
    factors: Array

    @classmethod
    def of(cls, moments: ColumnMoments, row_count: int, center: bool, scale: bool) -> "Scaling":
        backend, mean = backend_of(moments.squares), moments.mean.value
        xp = backend.xp
        deviations = xp.sqrt(moments.squares / row_count)
        # Values such as 0.3 and 0.1 + 0.2 differ by rounding, which must not be scaled up.
        varies = deviations > 2 * EPS["float64"] * xp.abs(mean)
        deviations = xp.where(varies & scale, deviations, 1.0)
        return cls(
            mean, mean * int(center), deviations, backend.cast(moments.mean.weight > 0) / deviations
        )

    def apply(self, job: Job, rows: Rows, impute: bool) -> Array:
        backend = rows.backend
        dtype = rows.dtype if backend.peak(self.factors) < 1e30 else "float64"
        factors, filling = (backend.cast(x, dtype) for x in (self.factors, self.mean - self.origin))

        def compute(span: slice) -> Array:
            block = backend.shift(rows.block(span), self.origin, dtype)
            if impute:
                block = backend.xp.where(backend.xp.isnan(block), filling, block)
            block *= factors
            return block

        return map_rows(job, rows, compute, rows.width, allow_nan=impute)

    def undo(self, job: Job, rows: Rows) -> Array:
        def compute(span: slice) -> Array:
            return rows.block(span, "float64") * self.deviations + self.origin

        return map_rows(job, rows, compute, rows.width)
