"""Which stretches of each axis hold rows: a summary that merges. It is kept on the host."""

from dataclasses import dataclass

import numpy as np

from lowdim.backends import CPU, Array, backend_of
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import summarise

# No series could cover more, so their gaps are of no interest.
_MOST_STRETCHES = 100_000
_CELLS_PER_GAP = 8


@dataclass(frozen=True)
class Stretches:
    """Ordered intervals of one axis, and the number of rows in each."""

    starts: Array
    stops: Array
    counts: Array

    @classmethod
    def of(cls, values: Array, gap: float) -> "Stretches":
        backend = backend_of(values)
        xp = backend.xp
        count = values.shape[0]
        low, high, cell = float(xp.min(values)), float(xp.max(values)), gap / _CELLS_PER_GAP
        if high - low <= gap:
            return cls(np.array([low]), np.array([high]), np.array([count]))
        if backend is CPU and high - low < cell * count:
            counts = np.bincount(((values - low) / cell).astype(np.intp))
            if np.diff(np.flatnonzero(counts)).max() <= _CELLS_PER_GAP:  # the usual case: no sort
                return cls(np.array([low]), np.array([high]), np.array([count]))
        values = xp.sort(values, stable=False)
        breaks = xp.nonzero(values[1:] - values[:-1] > gap)[0]
        breaks = breaks[:0] if breaks.shape[0] >= _MOST_STRETCHES else breaks
        ends, after, before = map(
            backend.to_host, (breaks + 1, xp.take(values, breaks + 1), xp.take(values, breaks))
        )
        return cls(np.r_[low, after], np.r_[before, high], np.diff(np.r_[0, ends, count]))

    def joined(self, gap: float) -> "Stretches":
        """Joins those that are no more than `gap` apart. They must be in order of their starts."""
        stops = np.maximum.accumulate(self.stops)
        firsts = np.flatnonzero(np.r_[True, self.starts[1:] - stops[:-1] > gap])
        firsts = firsts[:1] if len(firsts) > _MOST_STRETCHES else firsts
        lasts = np.r_[firsts[1:], len(stops)] - 1
        return Stretches(self.starts[firsts], stops[lasts], np.add.reduceat(self.counts, firsts))

    def pick(self, index: Array) -> "Stretches":
        return Stretches(self.starts[index], self.stops[index], self.counts[index])


@dataclass(frozen=True)
class Occupancy:
    gap: float
    axes: tuple[Stretches, ...]

    def merge(self, other: "Occupancy") -> "Occupancy":
        def union(ours: Stretches, theirs: Stretches) -> Stretches:
            both = Stretches(
                *map(np.concatenate, zip(vars(ours).values(), vars(theirs).values(), strict=True))
            )
            return both.pick(np.argsort(both.starts, kind="stable")).joined(self.gap)

        return Occupancy(self.gap, tuple(map(union, self.axes, other.axes)))


def coordinates(rows: Rows, span: slice) -> Array:
    """Axes by rows, in float64."""
    block = rows.block(span)
    points = rows.backend.empty(block.T.shape)
    points[...] = block.T
    return points


def placed(job: Job, rows: Rows, error: float, size: float = 0) -> tuple[Job, Rows]:
    """On their GPU if it has Fourier sums to that error and `size` bytes; else on the host."""
    if job.backend.has_fourier_sums(error) and size <= job.budget / 2:
        return job, rows
    return job.on(CPU), rows.on(CPU)


def occupancy(job: Job, rows: Rows, gap: float) -> Occupancy:
    job, rows = placed(job.quiet(), rows, error=1.0)

    def of_block(span: slice) -> Occupancy:
        points = coordinates(rows, span)
        return Occupancy(
            gap, tuple(Stretches.of(points[axis, :], gap) for axis in range(rows.width))
        )

    return summarise(job, "measuring", of_block, job.blocks(rows.count, 16 * rows.width + 64))
