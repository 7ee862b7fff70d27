"""First centres for k-means, drawn from the rows."""

import math

import numpy as np

from lowdim.backends import Array, Precision, move
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import Sum, summarise

# Rows that are not in memory are seeded from a sample of this many.
_SAMPLE = 2**18
_WORKER_BUDGET = 2**30
# Up to this many rows are drawn in an order of their own, so that a weight acts as repeats do.
_SORTED = 2**12


def first_centres(
    job: Job,
    rows: Rows,
    weights: Array | None,
    dtype: Precision,
    rng: np.random.Generator,
    at_random: bool,
    count: int,
    runs: int,
) -> tuple[Array, ...]:
    """`count` centres for each of the `runs`. Of a Dask array, one worker draws them."""
    room = min(job.budget, _WORKER_BUDGET) if rows.is_spread else job.budget
    size, numbers = min(_SAMPLE, max(room // int(32 * rows.entries_per_row + 128), 1000)), None
    if rows.count > size and (rows.is_out_of_core or 64 * rows.count > job.budget):
        numbers = np.sort(rng.choice(rows.count, size, replace=False))
    rows, weights = rows.sample(numbers, weights)
    return rows.reduce(job.quiet(), _seeds, weights, dtype, rng, at_random, count, runs)


def _seeds(
    job: Job,
    rows: Rows,
    weights: Array | None,
    dtype: Precision,
    rng: np.random.Generator,
    at_random: bool,
    count: int,
    runs: int,
) -> tuple[Array, ...]:
    seeding = _Seeding(job, rows, weights, dtype, rng)
    return tuple(
        (seeding.at_random if at_random else seeding.plus_plus)(count) for _ in range(runs)
    )


class _Seeding:
    def __init__(
        self,
        job: Job,
        rows: Rows,
        weights: Array | None,
        dtype: Precision,
        rng: np.random.Generator,
    ) -> None:
        backend = job.backend
        if rows.count <= _SORTED:
            keys = backend.to_host(
                rows.block(slice(0, rows.count), "float64", columns=slice(0, min(rows.width, 16)))
            )
            rows, weights = rows.sample(np.lexsort(keys.T), weights)
        self._job, self._rows, self._rng = job.quiet(), rows, rng
        self._dtype: Precision = "float64" if rows.stays_sparse else dtype
        self._weights = backend.zeros(rows.count) + 1 if weights is None else weights

    def _draw(self, chances: Array, count: int) -> Array:
        backend = self._job.backend
        totals = backend.xp.cumulative_sum(chances)
        marks = backend.asarray(self._rng.random(count)) * totals[-1]
        picks = backend.xp.searchsorted(totals, marks, side="right")
        return self._rows.block(backend.xp.where(picks < totals.shape[0], picks, 0), "float64")

    def at_random(self, count: int) -> Array:
        chances = self._job.backend.to_host(self._weights)
        repeats = int(np.count_nonzero(chances)) < count
        numbers = self._rng.choice(len(chances), count, repeats, chances / chances.sum())
        return self._rows.block(move(numbers, self._job.backend), "float64")

    def plus_plus(self, count: int) -> Array:
        """Greedy k-means++: of a few rows drawn by their squared distance, the most helpful."""
        job, rows, weights, backend = self._job, self._rows, self._weights, self._job.backend
        xp, trials = backend.xp, 2 + int(math.log(count))
        blocks = job.blocks(rows.count, 16 * rows.entries_per_row + 40 * trials)
        closest = backend.zeros(rows.count, self._dtype) + math.inf

        def squares_with(candidates: Array, span: slice) -> Array:
            """Candidates by rows: the least squared distances if each were chosen."""
            block = rows.block(span, self._dtype, sparse=rows.stays_sparse)
            squares = backend.squared_distances(block, backend.cast(candidates, self._dtype), True)
            return xp.minimum(squares, closest[span])

        def best_of(candidates: Array) -> Array:
            def potentials(span: slice) -> Sum:
                return Sum(backend.cast(squares_with(candidates, span)) @ weights[span])

            totals = summarise(job, "", potentials, blocks).total
            # Of candidates that tie but for rounding, the first.
            best = xp.argmax(backend.cast(totals <= xp.min(totals) * (1 + 1e-9)), keepdims=True)
            return backend.take_rows(candidates, best)

        def update(span: slice) -> None:
            closest[span] = squares_with(centres[-1], span)[0, :]

        centres = [self._draw(weights, 1)]
        while len(centres) < count:
            job.map("", update, blocks)
            centres.append(best_of(self._draw(backend.cast(closest) * weights, trials)))
        return xp.concat(centres)
