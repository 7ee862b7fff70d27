"""Greedy k-means++ on rows that are at hand. Each centre takes a pass over them."""

import math
from functools import partial

import numpy as np

from lowdim.backends import Array, Precision, move
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import Sum, summarise

# Up to this many rows are drawn in an order of their own, so that a weight acts as repeats do.
_SORTED = 2**12
_SORTED_COLUMNS = 16
_RUN = 128


def _trials(count: int) -> int:
    return 2 + int(math.log(count))


def bytes_per_row(count: int) -> int:
    """What choosing `count` centres takes for each row."""
    return 48 + 8 * _trials(count)


class Candidates:
    """Weighted rows, from which centres are drawn."""

    def __init__(
        self,
        job: Job,
        rows: Rows,
        weights: Array | None,
        dtype: Precision,
        rng: np.random.Generator,
    ) -> None:
        backend = job.backend
        self._job = job.quiet()
        self._rows = rows
        self._rng = rng
        self._dtype: Precision = "float64" if rows.stays_sparse else dtype
        self._weights = backend.zeros(rows.count) + 1 if weights is None else weights
        #: Arrays with a value for each row are filled up with zeros to whole runs.
        self._padded = -(-rows.count // _RUN) * _RUN
        self._order = self._sorted_order() if rows.count <= _SORTED else None

    def _sorted_order(self) -> Array:
        rows, backend = self._rows, self._job.backend
        columns = slice(0, min(rows.width, _SORTED_COLUMNS))
        keys = backend.to_host(rows.block(slice(0, rows.count), "float64", columns=columns))
        return move(np.r_[np.lexsort(keys.T), rows.count : self._padded], backend)

    def _taken(self, picks: Array) -> Array:
        """The rows at these places of the order of drawing."""
        if self._order is not None:
            picks = self._job.backend.take_rows(self._order, picks)
        return self._rows.block(picks, "float64")

    def _draw(self, chances: Array, count: int) -> Array:
        """First a run of rows and then a row in it, since a running sum of all is slow."""
        backend, xp = self._job.backend, self._job.backend.xp
        if self._order is not None:
            chances = backend.take_rows(chances, self._order)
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
        return self._taken(picks)

    def at_random(self, count: int) -> Array:
        backend = self._job.backend
        chances = backend.to_host(self._weights)
        if self._order is not None:
            chances = chances[backend.to_host(self._order)[: len(chances)]]
        repeats = int(np.count_nonzero(chances)) < count
        picks = self._rng.choice(len(chances), count, repeats, chances / chances.sum())
        return self._taken(move(picks, backend))

    def plus_plus(
        self,
        count: int,
        earlier: Array | None = None,
        squares: Array | None = None,
        least_potential: float = 0.0,
    ) -> Array:
        """Of a few rows drawn by their squared distance, the most helpful, up to `count` centres.

        It goes on from the `earlier` centres, from which the rows have those `squares`. It adds one
        at least, and stops once the weighted squared distances add up to under `least_potential`.
        """
        job, rows, weights, backend = self._job, self._rows, self._weights, self._job.backend
        xp, trials, dtype = backend.xp, _trials(count), self._dtype
        blocks = job.blocks(rows.count, 8 * (rows.entries_per_row + 2 * trials))
        shares = backend.zeros(self._padded, dtype)
        shares[: rows.count] = backend.cast(weights / xp.max(weights), dtype)
        closest = backend.zeros(self._padded, dtype)
        closest[: rows.count] = math.inf if squares is None else backend.cast(squares, dtype)
        # Candidates by rows: the least squared distances if each were chosen.
        outcomes = backend.zeros((trials, self._padded), dtype)

        def potentials(candidates: Array, span: slice) -> Sum:
            block = rows.block(span, dtype, sparse=rows.stays_sparse)
            least = xp.minimum(backend.squared_distances(block, candidates, True), closest[span])
            outcomes[: candidates.shape[0], span] = least
            return Sum(backend.cast(least) @ weights[span])

        centres: list[Array] = [] if earlier is None else [earlier]
        for _ in range(count - (0 if earlier is None else earlier.shape[0])):
            candidates = self._draw(closest * shares, trials) if centres else self._draw(shares, 1)
            of_block = partial(potentials, backend.cast(candidates, dtype))
            totals = summarise(job, "", of_block, blocks).total
            # Of candidates that tie but for rounding, the first.
            best = xp.argmax(backend.cast(totals <= xp.min(totals) * (1 + 1e-9)), keepdims=True)
            centres.append(backend.take_rows(candidates, best))
            closest = backend.take_rows(outcomes, best)[0, :]
            if least_potential and float(xp.min(totals)) < least_potential:
                break
        return xp.concat(centres)
