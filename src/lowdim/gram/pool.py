"""The rows from which a spot check picks: a sample with known chances, which favours the tails."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from lowdim.backends import Array, move
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.gram.embedding import Projector
from lowdim.gram.lottery import MERGING_COPIES, Lottery, Sample
from lowdim.gram.request import Request
from lowdim.gram.scoring import batches

# A pool has several rows for each that will be checked, and grows with the table while it is
# cheap beside a pass.
_ROWS_PER_CHECK = 6
_SHARE_OF_ROWS = 1 / 200
_MOST_ROWS = 2**14
# Of the budget.
_MEMORY_SHARE = 1 / 4


@dataclass(frozen=True)
class Pool:
    rows: Rows
    #: Their places in the table.
    numbers: Array
    #: The chance that each had to be drawn.
    chances: Array
    #: Their scores, on the host.
    scores: Array
    #: What the approximation misses of their diagonal entries, if that is known.
    defects: Array | None = None

    @classmethod
    def uniform(cls, request: Request, projector: Projector, checked: int) -> "Pool":
        numbers = request.draw(_size(request, checked, 1))
        chances = np.full(len(numbers), len(numbers) / request.rows.count)
        rows = request.rows.taken(numbers)
        return cls(rows, numbers, chances, _scores(request.job, rows, projector))

    @classmethod
    def by_defects(cls, request: Request, projector: Projector, sample: Sample) -> "Pool":
        """From a sample whose first figure is the defect."""
        sample, chances = sample.winners()
        rows = sample.rows_of(request.rows)
        scores = _scores(request.job, rows, projector)
        return cls(rows, sample.numbers, chances, scores, sample.figures[:, 0])

    @classmethod
    def by_leverage(
        cls, request: Request, projector: Projector, checked: int, units: Array
    ) -> "Pool":
        """One pass, which finds the rows that carry the eigenvectors, scores * `units`."""
        lottery = lottery_for(request, checked, 1, len(units))
        sample = request.rows.reduce(request.job, _leverages, projector, units, lottery, size=2**24)
        sample, chances = sample.winners()
        return cls(sample.rows_of(request.rows), sample.numbers, chances, sample.figures[:, 1:])


def lottery_for(request: Request, checked: int, figures: int, others: int = 0) -> Lottery:
    """One that fills a pool by that many `figures`, and keeps some `others` for each winner."""
    copies_rows = request.rows.is_spread
    copies = MERGING_COPIES if copies_rows or others else 1
    # The figures have many winners in common, so half a pool for each is enough.
    size = _size(request, checked, copies * (figures + 1) / 2) // 2
    return Lottery(size, figures, figures + others, int(request.rng.integers(2**63)), copies_rows)


def _size(request: Request, checked: int, copies: float) -> int:
    rows, count = request.rows, min(request.wanted, request.landmarks or request.wanted)
    entries = 0 if request.kernel.is_given else rows.nbytes / rows.count
    row_bytes = entries + 64 * (count + 2)  # with the scores, and what the picks are made from
    wanted = min(max(_ROWS_PER_CHECK * checked, _SHARE_OF_ROWS * rows.count), _MOST_ROWS)
    affordable = _MEMORY_SHARE * request.job.budget / (copies * row_bytes)
    return int(max(min(wanted, affordable), checked))


def _scores(job: Job, rows: Rows, projector: Projector) -> Array:
    return job.backend.to_host(projector.project(job.quiet(), rows, None))


def _leverages(
    job: Job, rows: Rows, projector: Projector, units: Array, lottery: Lottery
) -> Sample:
    """The scores come along, since those of a few rows would lack the error of a long pass."""
    backend = job.backend
    job = job.reserve(lottery.memory(rows), "A sample of the rows")
    job, found = batches(job, rows, units.shape[0] + 2)

    def of_batch(span: slice) -> Sample:
        part = rows.part(span)
        scores = backend.cast(projector.project(job, part, None))
        leverages = backend.row_squares(scores * move(units, backend))
        figures = backend.xp.concat([leverages[:, None], scores], axis=1)
        return lottery.sample(part, rows.skipped + span.start, backend.to_host(figures))

    return reduce(Sample.merge, map(of_batch, found))
