"""First centres for k-means, drawn from the rows."""

import math
from functools import partial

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
_RUN = 128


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
    size, numbers = min(_SAMPLE, max(room // int(32 * rows.entries_per_row + 192), 1000)), None
    if rows.count > size and (
        rows.is_out_of_core or (64 + 8 * math.log(count)) * rows.count > job.budget
    ):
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
        """First a run of rows and then a row in it, since a running sum of all is slow."""
        backend, xp = self._job.backend, self._job.backend.xp
        runs = xp.reshape(chances, (-1, _RUN))
        totals = xp.cumulative_sum(
            backend.column_sums(runs.T), dtype=xp.float64, include_initial=True
        )
        marks = backend.asarray(self._rng.random(count)) * totals[-1]
        chosen = xp.searchsorted(totals, marks, side="right") - 1
        chosen = xp.where(chosen < runs.shape[0], chosen, 0)
        within = xp.cumulative_sum(backend.cast(backend.take_rows(runs, chosen)), axis=1)
        marks = xp.minimum(marks - backend.take_rows(totals, chosen), within[:, -1] * (1 - 1e-15))
        picks = chosen * _RUN + xp.argmax(backend.cast(within > marks[:, None]), axis=1)
        return self._rows.block(picks, "float64")

    def at_random(self, count: int) -> Array:
        chances = self._job.backend.to_host(self._weights)
        repeats = int(np.count_nonzero(chances)) < count
        numbers = self._rng.choice(len(chances), count, repeats, chances / chances.sum())
        return self._rows.block(move(numbers, self._job.backend), "float64")

    def plus_plus(self, count: int) -> Array:
        """Greedy k-means++: of a few rows drawn by their squared distance, the most helpful."""
        job, rows, weights, backend = self._job, self._rows, self._weights, self._job.backend
        xp, trials = backend.xp, 2 + int(math.log(count))
        blocks = job.blocks(rows.count, 8 * (rows.entries_per_row + 2 * trials))
        size, dtype = -(-rows.count // _RUN) * _RUN, self._dtype
        shares = backend.zeros(size, dtype)
        shares[: rows.count] = backend.cast(weights / backend.xp.max(weights), dtype)
        # Candidates by rows: the least squared distances if each were chosen.
        outcomes, closest = (
            backend.zeros((trials, size), dtype),
            backend.zeros(size, dtype) + math.inf,
        )

        def potentials(candidates: Array, span: slice) -> Sum:
            block = rows.block(span, dtype, sparse=rows.stays_sparse)
            squares = xp.minimum(backend.squared_distances(block, candidates, True), closest[span])
            outcomes[: candidates.shape[0], span] = squares
            return Sum(backend.cast(squares) @ weights[span])

        centres: list[Array] = []
        while len(centres) < count:
            candidates = self._draw(closest * shares, trials) if centres else self._draw(shares, 1)
            of_block = partial(potentials, backend.cast(candidates, dtype))
            totals = summarise(job, "", of_block, blocks).total
            # Of candidates that tie but for rounding, the first.
            best = xp.argmax(backend.cast(totals <= xp.min(totals) * (1 + 1e-9)), keepdims=True)
            centres.append(backend.take_rows(candidates, best))
            closest = backend.take_rows(outcomes, best)[0, :]
        return xp.concat(centres)
