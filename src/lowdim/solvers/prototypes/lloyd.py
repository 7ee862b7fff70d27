"""Lloyd's step, which k-means and the batch map share, and the loop of k-means."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowdim.backends import Array, move
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.margins import Margins


def sums_of(job: Job, rows: Rows, codebook: Codebook, weights: Array | None) -> Array:
    return rows.reduce(job, _sums, codebook, weights, size=16 * codebook.count * rows.width).total


def _sums(job: Job, rows: Rows, codebook: Codebook, weights: Array | None) -> Array:
    return codebook.sums(job, rows, weights)


def _farthest(job: Job, rows: Rows, codebook: Codebook, weights: Array | None, count: int) -> Array:
    return codebook.farthest(job, rows, weights, count)


def step(
    job: Job,
    rows: Rows,
    codebook: Codebook,
    weights: Array | None = None,
    smooth: Callable[[Array], Array] | None = None,
    known: Array | None = None,
) -> Codebook:
    """Each prototype goes to the mean of its rows, or with `smooth` of its neighbours' too.

    If the sums are `known`, it takes no pass.
    """
    backend = job.backend
    sums = sums_of(job, rows, codebook, weights)[:, :-1] if known is None else known
    if smooth:
        sums = smooth(sums)
    elif empty := int(backend.xp.count_nonzero(sums[:, -1] == 0)):
        sums = _refilled(job, rows, codebook, weights, backend.to_host(sums).copy(), empty)
    totals = sums[:, -1:]
    means = codebook.origin + sums[:, :-1] * backend.reciprocal(backend.at_least(totals, 1e-290))
    return codebook.moved_to(backend.xp.where(totals > 1e-290, means, codebook.prototypes))


def _refilled(
    job: Job, rows: Rows, codebook: Codebook, weights: Array | None, sums: Array, empty: int
) -> Array:
    """Each prototype without rows takes one of those that are farthest from their own."""
    farthest = rows.reduce(job, _farthest, codebook, weights, empty)
    origins = np.broadcast_to(job.backend.to_host(codebook.origin), (codebook.count, rows.width))
    records = farthest.records[farthest.squares > 0]
    for place, (label, weight, *entries) in zip(
        np.flatnonzero(sums[:, -1] == 0), records, strict=False
    ):
        sums[place] = weight * np.r_[entries - origins[place], 1.0]
        is_last = sums[int(label), -1] <= weight * (1 + 1e-12)
        taken = weight * np.r_[entries - origins[int(label)], 1.0]
        sums[int(label)] = 0.0 if is_last else sums[int(label)] - taken
    return move(sums, job.backend)


@dataclass(frozen=True)
class Clustering:
    codebook: Codebook
    inertia: float
    iterations: int
    #: Clusters that have rows.
    filled: int


def lloyd(
    job: Job, rows: Rows, codebook: Codebook, weights: Array | None, most: int, least_shift: float
) -> Clustering:
    """Until the squared shifts of the centres add up to `least_shift` or less."""
    xp, iterations = job.backend.xp, 0
    margins = Margins(job, rows) if weights is None and Margins.suit(job, rows, codebook) else None
    for _ in job.steps("k-means", most):
        known = margins.sums(codebook) if margins else None
        before, codebook = codebook, step(job, rows, codebook, weights, known=known)
        iterations += 1
        if float(xp.sum((codebook.prototypes - before.prototypes) ** 2)) <= least_shift:
            break
    if margins and margins.is_active:  # sums that rows have entered and left keep their rounding
        codebook = step(job, rows, before)
    sums = sums_of(job, rows, codebook, weights)
    return Clustering(codebook, float(sums[0, -1]), iterations, int(xp.count_nonzero(sums[:, -2])))
