"""Moving and scaling columns."""

from dataclasses import dataclass

from lowdim.backends import Array, backend_of
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.blocks.mapping import fill_rows
from lowdim.blocks.rows import Rows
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
        return _rescaled(job, rows, [self.origin, self.factors, 0 * self.mean, self.mean], impute)

    def undo(self, job: Job, rows: Rows) -> Array:
        return _rescaled(job, rows, [0 * self.mean, self.deviations, self.origin, self.mean], False)


def _rescaled(job: Job, rows: Rows, terms: list[Array], fills: bool) -> Array:
    stacked = job.backend.xp.stack(terms)

    def fill(span: slice, out: Array) -> Array:
        return job.backend.rescale(rows.block(span), stacked, fills, out)

    return fill_rows(job, rows, fill, rows.width, rows.dtype, allow_nan=fills)
