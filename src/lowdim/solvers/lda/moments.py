"""Summaries of labelled rows that merge: their moments or, for wide data, the rows themselves."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lowdim.backends import CPU, Array, Backend, Precision, backend_of, move
from lowdim.blocks.job import Job
from lowdim.blocks.labels import Labels, encode, union
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import BLOCK_WORK, Mean, summarise

#: One scatter matrix, one for each class, or those and the third and fourth moments.
type Detail = Literal["pooled", "each", "fourth"]


@dataclass(frozen=True)
class Classes:
    """Sorted labels. They may be of any type, so they stay on the host."""

    on_host = True

    labels: Array

    def union(self, other: "Classes") -> "Classes":
        return self if self is other else Classes(union(self.labels, other.labels))

    def places_in(self, union: "Classes") -> Array:
        return np.searchsorted(union.labels, self.labels)


@dataclass(frozen=True)
class ClassMoments:
    classes: Classes
    #: Classes by features.
    mean: Mean
    #: With y the rows less their class's mean, sums of y_i y_j, y_i^2 y_j and y_i^2 y_j^2. Each is
    #: a stack of a matrix for each class; or else the first alone is one matrix for all.
    sums: tuple[Array, ...]

    @property
    def detail(self) -> Detail:
        return "pooled" if self.sums[0].ndim == 2 else "each" if len(self.sums) == 1 else "fourth"

    def spreads(self) -> tuple[Classes, Mean, Array]:
        """The classes, their means, and each one's summed squared deviations, if kept apart."""
        xp = backend_of(self.mean.origin).xp
        return self.classes, self.mean, xp.sum(xp.linalg.diagonal(self.sums[0]), axis=1)

    def among(self, classes: Classes) -> "ClassMoments":
        """With zeros for the other classes."""
        if len(classes.labels) == len(self.classes.labels):
            return self
        backend = backend_of(self.mean.origin)
        sources = np.full(len(classes.labels), len(self.classes.labels))
        sources[self.classes.places_in(classes)] = np.arange(len(self.classes.labels))

        def spread(array: Array) -> Array:
            padded = backend.xp.concat([array, backend.zeros((1, *array.shape[1:]))])
            return backend.take_rows(padded, move(sources, backend))

        sums = self.sums if self.detail == "pooled" else tuple(map(spread, self.sums))
        return ClassMoments(classes, Mean(*map(spread, vars(self.mean).values())), sums)

    def merge(self, other: "ClassMoments") -> "ClassMoments":
        classes = self.classes.union(other.classes)
        ours, theirs = self.among(classes), other.among(classes)
        mean, link = ours.mean.merge(theirs.mean)
        if self.detail == "pooled":
            total = backend_of(link).scatter(link)
            total += ours.sums[0]
            return ClassMoments(
                classes, mean, (backend_of(link).accumulate(total, theirs.sums[0]),)
            )
        sums = zip(ours._about(mean), theirs._about(mean), strict=True)
        return ClassMoments(classes, mean, tuple(a + b for a, b in sums))

    def _about(self, mean: Mean) -> list[Array]:
        """The sums with y + g in place of y, where g is the gap between the means."""
        xp, weight = backend_of(mean.origin).xp, self.mean.weight[:, :, None]
        gap = (self.mean.origin - mean.origin) + (self.mean.offset - mean.offset)
        down, across = gap[:, :, None] * xp.sign(weight), gap[:, None, :] * xp.sign(weight)
        second = self.sums[0]
        moved = [second + weight * down * across]
        if self.detail == "fourth":
            squares, (third, fourth) = xp.linalg.diagonal(second)[:, :, None], self.sums[1:]
            moved.append(third + across * squares + down * (second + moved[0]))
            half = 2 * across * third + across**2 * squares
            moved.append(fourth + half + half.mT + down * across * (3 * second + moved[0]))
        return moved


def _first_rows(codes: Array, weights: Array | None, count: int) -> Array:
    """Each class's first row that counts, if it has one. A row without weight may be anywhere."""
    backend = backend_of(codes)
    if backend is CPU:
        firsts = np.zeros(count, np.int64)
        counted = np.arange(len(codes)) if weights is None else np.flatnonzero(move(weights, CPU))
        firsts[(codes if weights is None else codes[counted])[::-1]] = counted[::-1]
        return firsts
    xp = backend.xp  # which has no ordered scatter, and sorts fast
    keys = codes if weights is None else xp.where(weights > 0, codes, count)
    order = xp.argsort(keys, stable=True)
    classes = backend.cast(backend.indices(slice(0, count)), "int32")
    starts = xp.searchsorted(xp.take(keys, order), classes)
    return xp.take(order, starts % codes.shape[0])


def centre_groups(
    backend: Backend,
    block: Array,
    codes: Array,
    weights: Array | None,
    count: int,
    dtype: Precision,
) -> tuple[Mean, Array]:
    """The classes' means; and the rows less theirs, times the roots of their weights."""
    labels = move(codes, backend)
    firsts = _first_rows(codes, weights, count)
    origins = backend.cast(backend.take_rows(block, move(firsts, backend)))
    sums = backend.group_sums(block, labels, origins, weights, count)
    weight = sums[:, -1:]
    mean = Mean(weight, origins, sums[:, :-1] * backend.reciprocal(weight))
    centred = backend.shift_groups(block, labels, mean.value, dtype)
    if weights is not None:
        centred *= backend.cast(backend.xp.sqrt(weights), dtype)[:, None]
    return mean, centred


def _matrix_count(count: int, detail: Detail) -> int:
    return {"pooled": 1, "each": count, "fourth": 3 * count}[detail]


def _summary_bytes(count: int, width: int, detail: Detail) -> int:
    return 8 * (_matrix_count(count, detail) * width**2 + 8 * count * width)


def moments_memory(count: int, width: int, detail: Detail) -> int:
    """For the moments of `count` classes, with their copies while they merge and are solved."""
    return 8 * _summary_bytes(count, width, detail)


def class_moments(
    job: Job, rows: Rows, labels: Labels, weights: Array | None, detail: Detail, dtype: Precision
) -> ClassMoments:
    """One pass, with products in `dtype`. Callers check that the result is finite."""
    backend, width = job.backend, rows.width
    job, all_codes = labels.encoded(job)
    classes = Classes(all_codes.classes)
    count = len(classes.labels)
    matrices = _matrix_count(count, detail)
    size = _summary_bytes(count, width, detail)
    job = job.reserve(
        moments_memory(count, width, detail),
        f"LDA of {count:,} classes with {matrices:,} scatter matrices of {width:,} x {width:,}",
        "reduce the features by PCA first",
    )

    def of_block(span: slice) -> ClassMoments:
        shares = None if weights is None else weights[span]
        codes = all_codes.block(span)
        mean, centred = centre_groups(backend, rows.block(span), codes, shares, count, dtype)
        if detail == "pooled":
            return ClassMoments(classes, mean, (backend.scatter(centred),))
        sums = tuple(backend.zeros((count, width, width)) for _ in range(matrices // count))
        codes = move(codes, CPU)
        for code in np.unique(codes).tolist():
            members = move(np.flatnonzero(codes == code), backend)
            own = backend.take_rows(centred, members)
            sums[0][code, ...] = backend.cast(backend.scatter(own))
            if detail == "fourth":
                squares = own * own
                if shares is not None:
                    squares *= backend.xp.sqrt(
                        backend.reciprocal(backend.take_rows(shares, members))
                    )[:, None]
                sums[1][code, ...], sums[2][code, ...] = (
                    backend.scatter(squares, own),
                    backend.scatter(squares),
                )
        return ClassMoments(classes, mean, sums)

    wanted = max(max(2048, 6 * width, 4 * count) * min(matrices, 8), 2**18 // width)
    longest = min(wanted, max(256, int(BLOCK_WORK / width**2)))
    row_bytes = 112 * width + backend.group_bytes(count) + all_codes.work_bytes
    blocks = job.blocks(rows.count, row_bytes, at_least=longest)
    moments = summarise(job, "class moments", of_block, blocks, 2 * size)
    return replace(moments, sums=tuple(map(backend.cast, moments.sums)))


@dataclass(frozen=True)
class ClassRows:
    """With fewer rows than features, the rows are their own smallest summary."""

    rows: Array
    labels: Classes
    weights: Array

    @staticmethod
    def memory(rows: Rows) -> int:
        return 64 * rows.count * rows.width

    @classmethod
    def of(cls, job: Job, rows: Rows, labels: Labels, weights: Array | None) -> "ClassRows":
        job.reserve(cls.memory(rows), f"LDA of {rows.count:,} x {rows.width:,} values")
        rows.refuse_non_finite()
        block = job.backend.copy(rows.block(slice(0, rows.count), "float64"))
        shares = job.backend.zeros(rows.count) + (1 if weights is None else weights)
        codes = labels.encoded(job)[1]
        return cls(
            block, Classes(codes.classes[move(codes.block(slice(0, rows.count)), CPU)]), shares
        )

    def spreads(self) -> tuple[Classes, Mean, Array]:
        """The classes, their means, and each one's summed squared deviations."""
        backend = backend_of(self.rows)
        found, codes = encode(self.labels.labels)
        mean, root = centre_groups(backend, self.rows, codes, self.weights, len(found), "float64")
        squares = np.bincount(codes, backend.to_host(backend.row_squares(root)))
        return Classes(found), mean, squares

    def merge(self, other: "ClassRows") -> "ClassRows":
        xp, _ = backend_of(self.rows).xp, self.labels.union(other.labels)
        labels = Classes(np.concatenate([self.labels.labels, other.labels.labels]))
        return ClassRows(
            xp.concat([self.rows, other.rows]), labels, xp.concat([self.weights, other.weights])
        )
