"""The pass of a linear-time route that scores the training rows and fixes the signs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lowdim.backends import CPU, Array, move
from lowdim.blocks.job import Job, length, spans
from lowdim.blocks.rows import Rows
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.request import Request
from lowdim.solvers.moments import Sum
from lowdim.solvers.signs import Extremes, FirstRow

#: Given a batch of rows and their scores: something to add up over all batches.
type Measure = Callable[[Job, Rows, Array], Array]
#: Returns the new projector, and the matrix and the shift that turn the old scores into its own.
type Amend = Callable[[Array], tuple[Projector, Array, Array] | None]

_BATCH_ROWS = 2**21  # for each core of a CPU


@dataclass(frozen=True)
class Tally:
    extremes: Extremes
    measured: Sum

    def merge(self, other: "Tally") -> "Tally":
        return Tally(self.extremes.merge(other.extremes), self.measured.merge(other.measured))


def batches(job: Job, rows: Rows, width: int) -> tuple[Job, list[slice]]:
    """What is left of the job beside one batch of `width` results a row."""
    size = 32 * max(width, 1)
    cores = job.backend.thread_count() * job.backend.speed
    found = spans(rows.count, min(_BATCH_ROWS * cores, job.budget // (4 * size)))
    return job.reserve(size * length(found[0]), "A batch of scores", "lower n_components"), found


def _tally(
    job: Job, rows: Rows, projector: Projector, width: int, measure: Measure, out: Array | None
) -> Tally:
    job, found = batches(job, rows, width)
    tally = None
    for span in found:
        part = rows.part(span)
        scores = projector.project(job, part, None)
        addition = Tally(Extremes.of(job, scores), Sum(measure(job.quiet(), part, scores)))
        tally = tally.merge(addition) if tally else addition
        if out is not None:
            with rows.home.activate():
                out[span, :] = move(scores, rows.home)
    assert tally
    return tally


def _first_row(
    job: Job,
    rows: Rows,
    projector: Projector,
    width: int,
    column: int,
    least: float,
    by_entries: bool,
) -> FirstRow:
    job, found = batches(job, rows, width)
    first = FirstRow()
    for span in found:
        part = rows.part(span)
        scores = projector.project(job.quiet(), part, None)[:, column]
        first = first.merge(FirstRow.of(scores, least, part if by_entries else None))
    return first


def scored(
    request: Request, embedding: Embedding, measure: Measure, amend: Amend | None = None
) -> tuple[Embedding, Array]:
    """The embedding, signed and with its scores if they are wanted; and the sum of the measures.

    `amend` sees that sum. It may return a projector whose scores differ only in their last digits.
    """
    job, rows, projector = request.job, request.rows, embedding.projector
    width, home, out = embedding.spectrum.values.shape[0], rows.home, None
    if request.with_scores:
        with home.activate():
            job.on(home).check_output(rows.count * width, rows.dtype, "lower n_components")
            out = home.empty((rows.count, width), rows.dtype)
    tally = rows.reduce(job, _tally, projector, width, measure, out, size=2**24)

    def first_tied(column: int, least: float) -> FirstRow:
        by_entries = not request.kernel.is_given
        return rows.reduce(job, _first_row, projector, width, column, least, by_entries)

    flips = tally.extremes.signs(request.tol, first_tied)
    measured = job.backend.cast(tally.measured.total)
    amendment = amend(measured) if amend else None
    if out is not None:
        with home.activate():
            if amendment:
                matrix, shift = (move(part, home) for part in amendment[1:])
                for span in spans(rows.count, home.block_bytes // (32 * width + 256)):
                    out[span, :] = home.cast(home.cast(out[span, :]) @ matrix + shift, rows.dtype)
            for column in np.flatnonzero(move(flips, CPU) < 0).tolist():
                out[:, column] *= -1
    projector = (amendment[0] if amendment else projector).signed(flips)
    return replace(embedding, projector=projector, row_scores=out), measured
