"""The pass of a landmark fit that sums up the columns, and finds the rows that they miss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowdim.backends import Array, move
from lowdim.blocks.job import Job, length
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors
from lowdim.gram.landmark_features import DIAGONAL, FIGURES, Features
from lowdim.gram.landmarks import diagonal
from lowdim.gram.lottery import Lottery, Sample
from lowdim.gram.scoring import batches
from lowdim.solvers.moments import BLOCK_WORK, Factor, Scatter, Sum, summarise


@dataclass(frozen=True)
class LandmarkPass:
    anchors: Anchors
    features: Features
    #: Whether the scatter is to be that of the features, and not of the columns.
    of_features: bool
    lottery: Lottery
    #: Whether to keep the scatter's QR factor in its place, which is slower and loses less.
    factored: bool = False


@dataclass(frozen=True)
class _Moments:
    scatter: Scatter | Factor
    sums: Sum

    def merge(self, other: "_Moments") -> "_Moments":
        return _Moments(_merged(self.scatter, other.scatter), self.sums.merge(other.sums))


@dataclass(frozen=True)
class LandmarkMoments:
    scatter: Scatter | Factor
    #: Of the diagonal entries and, if the scatter is not their own, of the columns.
    sums: Sum
    sample: Sample

    def merge(self, other: "LandmarkMoments") -> "LandmarkMoments":
        return LandmarkMoments(
            _merged(self.scatter, other.scatter),
            self.sums.merge(other.sums),
            self.sample.merge(other.sample),
        )


def _merged(first: Any, second: Any) -> Scatter | Factor:
    """Two summaries of the same kind, as one."""
    return first.merge(second)


def landmark_moments(job: Job, rows: Rows, task: LandmarkPass) -> LandmarkMoments:
    job = job.reserve(task.lottery.memory(rows), "A sample of the rows")
    job, found = batches(job, rows, FIGURES)
    total = None
    for span in found:
        part = rows.part(span)
        figures = job.backend.empty((part.count, FIGURES))
        moments = _moments(job, part, task, figures)
        figures = job.backend.to_host(figures)
        first = rows.skipped + span.start
        if not task.of_features:
            figures = _sharpened(job, part, task, figures, task.lottery.draws(first, part.count))
        sample = task.lottery.sample(part, first, figures)
        addition = LandmarkMoments(moments.scatter, moments.sums, sample)
        total = total.merge(addition) if total else addition
        del moments, addition
    assert total
    return total


def _moments(job: Job, rows: Rows, task: LandmarkPass, figures: Array) -> _Moments:
    """Also fills `figures`, which stay on the device so that no block waits for it.

    Where the scatter needs no features, the defects among them are only upper bounds.
    """
    backend, xp, size = job.backend, job.backend.xp, task.anchors.count
    columns = task.anchors.columns(job, rows)
    used = task.features if task.of_features else task.features.first_few()

    def of_block(span: slice) -> _Moments:
        block = columns.block(span)
        own = diagonal(columns.matrix, span)
        block = backend.cast(block) if task.of_features else block
        means = used.row_means(backend, block)
        features = used.of_rows(backend, block, means)
        figures[span, :] = used.figures(backend, features, means, own)
        sums = xp.sum(own, keepdims=True)
        if task.of_features:
            sums = xp.concat([sums, backend.column_sums(block)])
            block = features
        del features
        if task.factored:
            return _Moments(Factor.of(Rows(block), slice(0, length(span)), None)[0], Sum(sums))
        return _Moments(Scatter.of(block, None, backend.precision_of(block)), Sum(sums))

    each = 16.0 * size**2
    longest = min(8 * size, int(BLOCK_WORK / (size * (size + columns.matrix.cost))))
    blocks = job.reserve(each, f"A fit with {size:,} landmarks").blocks(
        rows.count, columns.row_bytes, at_least=longest
    )
    each += columns.row_bytes * length(blocks[0])
    return summarise(job, "landmark moments", of_block, blocks, each, columns.threads)


def _sharpened(job: Job, rows: Rows, task: LandmarkPass, figures: Array, draws: Array) -> Array:
    """The figures, with the true defect in place of its bound for each row that could then win.

    So the sample is the one that all true defects would give, at a small part of their cost.
    """
    figures = np.require(figures, requirements="W")
    known = task.lottery.leaders(figures, draws)
    figures[known, 0] = _defects(job, rows, task, known, figures[known, DIAGONAL])
    if len(known) == rows.count:
        return figures
    with np.errstate(all="ignore"):
        priorities = figures[:, 0] / draws
    could_win = priorities >= np.sort(priorities[known])[-task.lottery.size - 1]
    could_win[known] = False
    if len(others := np.flatnonzero(could_win)):
        figures[others, 0] = _defects(job, rows, task, others, figures[others, DIAGONAL])
    return figures


def _defects(job: Job, rows: Rows, task: LandmarkPass, numbers: Array, diagonal: Array) -> Array:
    """Of some rows, given their diagonal entries. Those and the results are on the host."""
    backend, columns = job.backend, task.anchors.columns(job, rows)
    index, own = move(numbers, backend), backend.asarray(diagonal)
    defects = backend.empty(len(numbers))

    def fill(span: slice) -> None:
        with np.errstate(all="ignore"):  # the scatter shows what is not finite
            block = backend.cast(columns.block(index[span]))
            means = task.features.row_means(backend, block)
            features = task.features.of_rows(backend, block, means)
            defects[span] = task.features.defects(backend, features, own[span])

    blocks = job.blocks(len(numbers), columns.row_bytes)
    job.quiet().map("", fill, blocks, threads=columns.threads)
    return backend.to_host(defects)
