"""Which stretches of each axis hold rows: a summary that merges. It is always on the host."""

from dataclasses import dataclass

import numpy as np

from lowdim.backends import CPU, Array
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
        low, high, cell = float(values.min()), float(values.max()), gap / _CELLS_PER_GAP
        if high - low <= gap:
            return cls(np.array([low]), np.array([high]), np.array([len(values)]))
        if high - low < cell * len(values):
            counts = np.bincount(((values - low) / cell).astype(np.intp))
            if np.diff(np.flatnonzero(counts)).max() <= _CELLS_PER_GAP:  # the usual case: no sort
                return cls(np.array([low]), np.array([high]), np.array([len(values)]))
        values = np.sort(values)
        return cls(values, values, np.ones(len(values), np.int64)).joined(gap)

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
    return np.array(rows.block(span).T, np.float64, order="C")


def occupancy(job: Job, rows: Rows, gap: float) -> Occupancy:
    job, rows = job.on(CPU).quiet(), rows.on(CPU)

    def of_block(span: slice) -> Occupancy:
        return Occupancy(gap, tuple(Stretches.of(x, gap) for x in coordinates(rows, span)))

    return summarise(job, "measuring", of_block, job.blocks(rows.count, 16 * rows.width + 64))
