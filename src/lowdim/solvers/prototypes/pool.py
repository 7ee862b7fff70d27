"""A weighted sample that stands for all rows while k-means is seeded. It takes one pass.

It is a priority sample (Duffield, Lund and Thorup, 2007). Each row has a mass, and the priority
mass / u for a uniform u. The rows of highest priority are kept, and the next priority is the
threshold. So a row with more mass than the threshold is always in the sample, and a set of lighter
rows whose mass adds up to r thresholds is missed with a chance below exp(-r).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowdim.backends import Array, host, move
from lowdim.blocks.job import Job
from lowdim.blocks.per_row import as_given
from lowdim.blocks.rows import Rows
from lowdim.solvers.prototypes.codebook import Codebook

# The columns of the tickets, which are floats. A row's place counts from the first row at hand.
_PRIORITY, _MASS, _WEIGHT, _PLACE, _STORED_ENTRIES = _COLUMNS = range(5)
_ONE_TICKET = 8 * len(_COLUMNS)
#: What drawing takes for each row of the pool, apart from its entries.
TICKET_BYTES = 6 * _ONE_TICKET
# What a block takes for each row, if all of them get a ticket.
_BLOCK_BYTES = 64 + 2 * _ONE_TICKET
# Sparse rows of much mass tend to be long. A pool may hold this many times the mean row's entries.
_LONG_ROWS = 1.5


@dataclass(frozen=True)
class Pool:
    """A summary that merges. Only `entries` may be on a device."""

    size: int
    #: Zero if no row with any mass was left out.
    threshold: float
    #: One for each row, by falling priority.
    tickets: Array
    entries: Array

    @property
    def weights(self) -> Array:
        """Each row's own, over its chance of being drawn."""
        return self.tickets[:, _WEIGHT] * np.maximum(1, self.threshold / self.tickets[:, _MASS])

    def merge(self, other: "Pool") -> "Pool":
        tickets = np.concatenate([self.tickets, other.tickets])
        tickets[:, _PLACE] = np.arange(len(tickets))
        tickets, threshold = _highest(tickets, self.size, max(self.threshold, other.threshold))
        entries = np.concatenate([self.entries, other.entries])[_places(tickets)]
        return replace(self, threshold=threshold, tickets=tickets, entries=entries)


def draw_pool(
    job: Job,
    rows: Rows,
    weights: Array | None,
    codebook: Codebook,
    floor: float,
    size: int,
    rng: np.random.Generator,
) -> Pool:
    """A row's mass is its weight times (its squared distance from the codebook + `floor`)."""
    numbers = rows.column(range(rows.count), "The row numbers", as_given)
    seed = int(rng.integers(2**63))
    arguments = weights, numbers, codebook, floor, size, seed
    return rows.reduce(job, _seeding, *arguments, size=size * (8 * rows.width + _ONE_TICKET))


def _seeding(
    job: Job,
    rows: Rows,
    weights: Array | None,
    numbers: Any,
    codebook: Codebook,
    floor: float,
    size: int,
    seed: int,
) -> Pool:
    backend = job.backend
    centres = codebook.centres(rows)
    reservoir = _Reservoir(size)

    def tickets_of(span: slice) -> Array:
        block = codebook.block(rows, span)
        with np.errstate(all="ignore"):
            masses = np.add(backend.to_host(backend.nearest(block, centres)[1]), floor, dtype=float)
            shares = None if weights is None else backend.to_host(weights[span])
            if shares is not None:
                masses *= shares
            priorities = masses / _uniforms(numbers[span], seed)
        # A stale threshold only lets more rows through, so threads do not change the result.
        places = np.flatnonzero(priorities > reservoir.threshold)
        tickets = np.zeros((len(places), len(_COLUMNS)))
        tickets[:, _PRIORITY] = priorities[places]
        tickets[:, _MASS] = masses[places]
        tickets[:, _WEIGHT] = 1 if shares is None else shares[places]
        tickets[:, _PLACE] = span.start + places
        if host.is_sparse(block):
            tickets[:, _STORED_ENTRIES] = np.diff(block.indptr)[places]
        return tickets

    job.map("seeding", tickets_of, codebook.blocks(job, rows, _BLOCK_BYTES), reservoir.add)
    tickets = reservoir.compact()
    room = _LONG_ROWS * size * rows.entries_per_row
    fitting = int(np.count_nonzero(np.cumsum(tickets[:, _STORED_ENTRIES]) <= room))
    tickets, threshold = _highest(tickets, max(fitting, 1), reservoir.threshold)
    entries = rows.block(move(_places(tickets), backend), sparse=rows.stays_sparse)
    return Pool(size, threshold, tickets, entries)


class _Reservoir:
    """The tickets of highest priority so far, and up to as many again."""

    def __init__(self, size: int) -> None:
        self.threshold = 0.0
        self._size = size
        self._parts: list[Array] = []
        self._count = 0

    def add(self, tickets: Array) -> None:
        if len(tickets) or not self._parts:
            self._parts.append(tickets)
        self._count += len(tickets)
        if self._count > 2 * self._size:
            self.compact()

    def compact(self) -> Array:
        tickets = np.concatenate(self._parts)
        self._parts.clear()
        tickets, self.threshold = _above_threshold(tickets, self._size, self.threshold)
        self._parts.append(tickets)
        self._count = len(tickets)
        return tickets


def _places(tickets: Array) -> Array:
    return tickets[:, _PLACE].astype(np.int64)


def _above_threshold(tickets: Array, size: int, threshold: float) -> tuple[Array, float]:
    """Raises the threshold until `size` tickets at most are above it."""
    priorities = tickets[:, _PRIORITY]
    if len(tickets) > size:
        threshold = max(threshold, float(np.partition(priorities, -size - 1)[-size - 1]))
    return tickets.take(np.flatnonzero(priorities > threshold), axis=0), threshold


def _highest(tickets: Array, size: int, threshold: float) -> tuple[Array, float]:
    """`_above_threshold`, by falling priority."""
    tickets, threshold = _above_threshold(tickets, size, threshold)
    return tickets.take(np.argsort(-tickets[:, _PRIORITY]), axis=0), threshold


def _uniforms(numbers: range | Array, seed: int) -> Array:
    """In (0, 1]: the draws at these places of one stream, however the rows are cut into blocks."""
    if not isinstance(numbers, range):
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
        return np.concatenate([_uniforms(range(run[0], run[-1] + 1), seed) for run in runs])
    stream = np.random.PCG64(seed).advance(numbers.start)
    return 1 - np.random.Generator(stream).random(len(numbers))
