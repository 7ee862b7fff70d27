"""The one rule for signs: in each column, the entry of largest magnitude is positive.

Where a positive and a negative entry tie, the sum of cubes decides, then the entry whose row of
the input comes first in sorted order, then the first. Only the last depends on row order.
"""

from collections.abc import Callable
from dataclasses import dataclass

from lowdim.backends import Array, backend_of
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import summarise


@dataclass(frozen=True)
class FirstRow:
    """Among the rows with a large entry, the one that sorts first: a summary that merges."""

    row: tuple[float, ...] | None = None
    entry: float = 0.0

    @classmethod
    def of(cls, column: Array, least: float, rows: Rows | None) -> "FirstRow":
        tied = backend_of(column).xp.nonzero(abs(column) >= least)[0]
        if not tied.shape[0]:
            return cls()
        row, first = ((), int(tied[0])) if rows is None else rows.first_in_order(tied)
        return cls(tuple(row), float(column[first]))

    def merge(self, other: "FirstRow") -> "FirstRow":
        is_ahead = other.row is None or (self.row is not None and self.row <= other.row)
        return self if is_ahead else other


@dataclass(frozen=True)
class Extremes:
    """Of each column. The cubes are those of the entries over the column's peak."""

    highest: Array
    deepest: Array
    cubes: Array
    absolute_cubes: Array

    @classmethod
    def of(cls, job: Job, vectors: Array) -> "Extremes":
        blocks = job.blocks(vectors.shape[0], 32 * max(vectors.shape[1], 1))
        return summarise(job.quiet(), "signs", lambda span: cls.of_block(vectors[span, :]), blocks)

    @classmethod
    def of_block(cls, vectors: Array) -> "Extremes":
        backend = backend_of(vectors)
        xp, columns = backend.xp, backend.cast(backend.transposed(vectors))
        highest, deepest = xp.max(columns, axis=1), -xp.min(columns, axis=1)
        columns *= backend.reciprocal(xp.maximum(highest, deepest))[:, None]
        columns *= columns * columns
        return cls(highest, deepest, xp.sum(columns, axis=1), xp.sum(abs(columns), axis=1))

    def merge(self, other: "Extremes") -> "Extremes":
        backend = backend_of(self.highest)
        xp, sides = backend.xp, (self, other)
        highest, deepest = (
            xp.maximum(self.highest, other.highest),
            xp.maximum(self.deepest, other.deepest),
        )
        unit = backend.reciprocal(xp.maximum(highest, deepest))
        ours, theirs = ((xp.maximum(side.highest, side.deepest) * unit) ** 3 for side in sides)
        cubes = self.cubes * ours + other.cubes * theirs
        return Extremes(
            highest, deepest, cubes, self.absolute_cubes * ours + other.absolute_cubes * theirs
        )

    def signs(self, tol: float, first_tied: Callable[[int, float], FirstRow]) -> Array:
        """+1 or -1 for each column. `first_tied` takes a column and the least large magnitude."""
        backend = backend_of(self.highest)
        xp, margin = backend.xp, min(100 * tol, 0.01)
        is_tied = abs(self.highest - self.deepest) < margin * self.highest
        result = (
            2 * backend.cast(xp.where(is_tied, self.cubes > 0, self.highest >= self.deepest)) - 1
        )
        is_tied &= abs(self.cubes) <= margin * self.absolute_cubes
        for column in map(int, backend.to_host(xp.nonzero(is_tied)[0])):
            peak = max(float(self.highest[column]), float(self.deepest[column]))
            result[column] = 1.0 if first_tied(column, (1 - 2 * margin) * peak).entry > 0 else -1.0
        return result


def signs(job: Job, vectors: Array, tol: float, rows: Rows | None = None) -> Array:
    if 0 in vectors.shape:
        return job.backend.zeros(vectors.shape[1]) + 1
    extremes = Extremes.of(job, vectors)
    return extremes.signs(tol, lambda column, least: FirstRow.of(vectors[:, column], least, rows))
