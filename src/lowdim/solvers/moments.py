"""Summaries of rows that merge: each is made from one block, and `merge` joins two.

A mean is kept as a value among the data plus an offset from it. That makes constant columns exact,
and keeps the digits that a large common offset would take.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

import numpy as np

from lowdim.backends import Array, Precision, backend_of
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.watch import watching

#: Multiply-adds in one block. Long blocks make merging cheap, but Ctrl-C has to wait for one.
BLOCK_WORK = 3e10
#: Below this many multiply-adds, float32 saves nothing worth having.
SMALL_WORK = 3e7


class Summary(Protocol):
    def merge(self, other: Self) -> Self: ...


def summarise[AnySummary: Summary](
    job: Job,
    label: str,
    of_block: Callable[[slice], AnySummary],
    blocks: Sequence[slice],
    bytes_each: float = 0,
    threads: int | None = None,
) -> AnySummary:
    """Merge the summaries of all blocks. Callers check that the result is finite."""
    total: list[AnySummary] = []

    def work(span: slice) -> AnySummary:
        with np.errstate(all="ignore"):
            return of_block(span)

    def collect(part: AnySummary) -> None:
        with np.errstate(all="ignore"):
            total[:] = [total[0].merge(part) if total else part]

    job.map(label, work, blocks, collect, bytes_each=bytes_each, threads=threads)
    return total[0]


@dataclass(frozen=True)
class Mean:
    """Weight and mean of each column."""

    weight: Array
    origin: Array
    offset: Array

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    def zeroed(self) -> "Mean":
        """The same weight, at the origin."""
        return Mean(self.weight, 0 * self.origin, 0 * self.offset)

    def merge(self, other: "Mean") -> tuple["Mean", Array]:
        """The joint mean, and the row whose square the gap between the two adds to the scatter."""
        backend = backend_of(self.origin)
        xp, weight = backend.xp, self.weight + other.weight
        origin = xp.where(self.weight > 0, self.origin, other.origin)
        share = other.weight * backend.reciprocal(weight)
        gap = (other.origin - origin) + (other.offset - self.offset)
        offset = self.offset + gap * share
        return Mean(weight, origin, offset), gap * xp.sqrt(self.weight * share)


@dataclass(frozen=True)
class ColumnMoments:
    """Mean and summed squared deviations of each column, over the entries that are not NaN."""

    mean: Mean
    squares: Array

    def merge(self, other: "ColumnMoments") -> "ColumnMoments":
        mean, link = self.mean.merge(other.mean)
        return ColumnMoments(mean, self.squares + other.squares + link * link)

    @property
    def total(self) -> float:
        """The trace of the scatter matrix."""
        return float(backend_of(self.squares).xp.sum(self.squares))

    @property
    def squares_about_zero(self) -> Array:
        return self.squares + self.mean.weight * self.mean.value**2

    def least_magnitude(self) -> float:
        """The size of the smallest column that is not all zeros, or 0 if there is none."""
        backend, mean = backend_of(self.squares), self.mean
        sizes = backend.xp.sqrt(self.squares) + abs(mean.origin) + abs(mean.offset)
        return float(backend.xp.min(backend.xp.where(sizes > 0, sizes, backend.peak(sizes))))


def column_moments(
    job: Job, rows: Rows, weights: Array | None = None, *, allow_nan: bool = False
) -> ColumnMoments:
    """One pass, which also refuses values that are not finite or are out of range."""
    moments = rows.reduce(job, _column_moments, weights, allow_nan, size=32 * rows.width)
    check_magnitudes(rows, moments.mean, moments.squares)
    return moments


def _column_moments(job: Job, rows: Rows, weights: Array | None, allow_nan: bool) -> ColumnMoments:
    backend, xp = job.backend, job.backend.xp
    sparse = rows.stays_sparse and not allow_nan
    job = job.reserve(128 * rows.width, f"Summing up {rows.width:,} columns")

    def of_block(span: slice) -> ColumnMoments:
        block = rows.block(span, sparse=sparse)
        if weights is not None and not sparse:
            require(backend.finiteness(block), span)
        *mean, squares = backend.column_moments(block, None if weights is None else weights[span])
        return ColumnMoments(Mean(*mean), squares)

    entries = rows.entries_per_row if sparse else rows.width
    blocks = job.blocks(rows.count, 48 * entries, at_least=int(128 * rows.width / entries))
    with watching(backend, partial(rows.refuse_non_finite, allow_nan=allow_nan)) as require:
        moments = summarise(job, "column moments", of_block, blocks, 96 * rows.width)
    has_gaps = weights is None and bool(xp.any(moments.mean.weight < rows.count))
    if has_gaps or not backend.all_finite(moments.squares):
        rows.refuse_non_finite(allow_nan=allow_nan, job=job)
    return moments


def check_magnitudes(rows: Rows, mean: Mean, squares: Array) -> None:
    """Refuse data whose squares leave float64's range, going by their mean and spread."""
    backend = rows.backend
    if not backend.all_finite(squares):
        rows.check_magnitude(float("inf"))
    spread = backend.peak(squares * backend.reciprocal(mean.weight)) ** 0.5
    rows.check_magnitude(max(spread, backend.peak(mean.origin), backend.peak(mean.offset)))


def _block_mean(block: Array, weights: Array | None) -> Mean:
    backend = backend_of(block)
    xp, ones = backend.xp, backend.zeros(block.shape[1]) + 1
    if weights is None:
        count = block.shape[0]
        # A median of three, because an outlier as the origin would cost every row its digits.
        first, middle, last = (block[row, :] for row in (0, count // 2, count - 1))
        low, high = xp.minimum(first, middle), xp.maximum(first, middle)
        origin = backend.cast(xp.maximum(low, xp.minimum(high, last)))
        return Mean(ones * count, origin, backend.shifted_sums(block, origin) / count)
    origin = backend.cast(backend.take_rows(block, xp.argmax(weights, keepdims=True))[0, :])
    weight, offset = ones * xp.sum(weights), 0 * ones
    for _ in range(2):  # the second time about the mean, in case that row is an outlier
        origin = origin + offset
        offset = (weights @ backend.shift(block, origin, "float64")) * backend.reciprocal(weight)
    return Mean(weight, origin, offset)


def _centred_block(block: Array, weights: Array | None, dtype: Precision) -> tuple[Mean, Array]:
    """The block's own mean, and its rows less that mean, times the roots of their weights."""
    backend, mean = backend_of(block), _block_mean(block, weights)
    centred = backend.shift(block, mean.value, dtype)
    if weights is not None:
        centred *= backend.cast(backend.xp.sqrt(weights), dtype)[:, None]
    return mean, centred


@dataclass(frozen=True)
class Sum:
    """Partial results that simply add, in float64. Merging reuses the first one's array."""

    total: Array

    def merge(self, other: "Sum") -> "Sum":
        backend = backend_of(self.total)
        return Sum(backend.accumulate(backend.cast(self.total), other.total))


@dataclass(frozen=True)
class Largest:
    value: Array

    def merge(self, other: "Largest") -> "Largest":
        return Largest(backend_of(self.value).xp.maximum(self.value, other.value))


@dataclass(frozen=True)
class Scatter:
    """Mean and scatter matrix. The scatter is `blocks` plus the squares of the `links`."""

    mean: Mean
    blocks: Sum
    links: tuple[Array, ...] = ()

    @classmethod
    def of(cls, block: Array, weights: Array | None, dtype: Precision) -> "Scatter":
        backend = backend_of(block)
        if weights is None:
            mean = _block_mean(block, None)
            return cls(mean, Sum(backend.shifted_scatter(block, mean.value, dtype)))
        mean, centred = _centred_block(block, weights, dtype)
        return cls(mean, Sum(backend.scatter(centred)))

    def merge(self, other: "Scatter") -> "Scatter":
        mean, link = self.mean.merge(other.mean)
        merged = Scatter(mean, self.blocks.merge(other.blocks), (*self.links, *other.links, link))
        # One product for many links costs far less than a rank-one update for each.
        return merged if len(merged.links) < 64 else Scatter(mean, Sum(merged.matrix()))

    def about_zero(self) -> "Scatter":
        link = self.mean.value * backend_of(self.mean.weight).xp.sqrt(self.mean.weight)
        return Scatter(self.mean.zeroed(), self.blocks, (*self.links, link))

    def matrix(self) -> Array:
        backend = backend_of(self.mean.origin)
        if not self.links:
            return backend.cast(self.blocks.total)
        with np.errstate(all="ignore"):
            return backend.scatter(backend.xp.stack(self.links)) + self.blocks.total


def scatter_blocks(job: Job, long: int, short: int) -> Sequence[slice]:
    """Along the `long` side of a table, for the scatter matrix of the other."""
    length = min(max(2048, 4 * short), max(256, int(BLOCK_WORK / short**2)))
    return job.blocks(long, 12 * short, at_least=length)


def scatter_of(job: Job, rows: Rows, weights: Array | None, dtype: Precision) -> Scatter:
    """One pass, with products in `dtype`. Callers check that the result is finite."""
    return rows.reduce(job, _scatter, weights, dtype, size=8 * rows.width**2)


def _scatter(job: Job, rows: Rows, weights: Array | None, dtype: Precision) -> Scatter:
    def of_block(span: slice) -> Scatter:
        return Scatter.of(rows.block(span), None if weights is None else weights[span], dtype)

    blocks = scatter_blocks(job, rows.count, rows.width)
    return summarise(job, "scatter", of_block, blocks, 32 * rows.width**2)


@dataclass(frozen=True)
class Factor:
    """Mean and a matrix R with R'R = scatter. Unlike the scatter, it loses no small directions."""

    mean: Mean
    root: Array

    @classmethod
    def of(cls, rows: Rows, span: slice, weights: Array | None) -> tuple["Factor", Array]:
        """Also the rows' finiteness. LAPACK may hang on other values, so it gets zeros for them."""
        weights = None if weights is None else weights[span]
        mean, centred = _centred_block(rows.block(span), weights, "float64")
        is_finite = rows.backend.finiteness(centred)
        if rows.backend.is_asynchronous or not is_finite:
            centred = rows.backend.xp.where(is_finite, centred, 0.0)
            mean = Mean(
                *(rows.backend.xp.where(is_finite, part, 0.0) for part in vars(mean).values())
            )
        # A short block goes into the merge's factorisation as it is.
        root = centred if centred.shape[0] <= 2 * rows.width else _compress(centred)
        return cls(mean, root), is_finite

    def merge(self, other: "Factor") -> "Factor":
        mean, link = self.mean.merge(other.mean)
        xp = backend_of(link).xp
        return Factor(mean, _compress(xp.concat([self.root, other.root, link[None, :]])))


def _compress(root: Array) -> Array:
    return root if root.shape[0] <= root.shape[1] else backend_of(root).triangular_factor(root)


def root_of(scatter: Array) -> Array:
    """A square R with R'R = scatter, accurate for each column on its own scale."""
    backend = backend_of(scatter)
    xp = backend.xp
    lengths = xp.sqrt(backend.at_least(xp.linalg.diagonal(scatter), 0.0))
    scale = backend.reciprocal(lengths)
    values, vectors = backend.eigh(scatter * scale * scale[:, None])
    # A root of rounding noise would pass for a real direction.
    values = xp.where(values > 1e-15 * values[0], values, 0.0)
    return xp.sqrt(values)[:, None] * vectors.T * lengths
