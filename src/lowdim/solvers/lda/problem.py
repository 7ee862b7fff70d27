"""What is asked of LDA, and the summary of the rows that serves it."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowdim.backends import CPU, Array, Precision, move
from lowdim.backends.precision import wide_enough
from lowdim.blocks.job import Job, MemoryLimitError
from lowdim.blocks.labels import HELD_CODES_SHARE, Labels
from lowdim.blocks.rows import Rows
from lowdim.blocks.weights import check_total_weight
from lowdim.solvers.lda import within
from lowdim.solvers.lda.moments import (
    Classes,
    ClassMoments,
    ClassRows,
    Detail,
    class_moments,
    moments_memory,
)
from lowdim.solvers.lda.within import Shrinkage, Within
from lowdim.solvers.moments import SMALL_WORK, Mean, check_magnitudes

type Summary = ClassMoments | ClassRows


@dataclass(frozen=True)
class LdaProblem:
    job: Job
    rows: Rows
    labels: Labels
    weights: Array | None
    balanced: bool
    shrinkage: Shrinkage
    covariance_estimator: Any

    @property
    def _detail(self) -> Detail:
        return "fourth" if self.shrinkage == "auto" else "each" if self.balanced else "pooled"

    def _is_wide(self, count: int) -> bool:
        may_keep_rows = self.covariance_estimator is None and not self.rows.is_spread
        return 2 * count < self.rows.width and may_keep_rows

    def enough_memory(self, earlier: Summary | None) -> float:
        """A budget for `summarise` or `extend`. It reads the labels, but no rows."""
        job, rows, labels = self.job, self.rows, self.labels
        is_held = earlier is None or isinstance(earlier, ClassRows)
        count = rows.count + (earlier.rows.shape[0] if isinstance(earlier, ClassRows) else 0)
        if is_held and self._is_wide(count):
            return ClassRows.memory(rows) + rows.pass_bytes
        try:
            codes = labels.encoded(job)[1]
        except MemoryLimitError:  # too many classes to count
            return moments_memory(rows.count, rows.width, self._detail)
        classes = len(codes.classes)
        needed: float = moments_memory(classes, rows.width, self._detail)
        if self.covariance_estimator is not None:
            parts = (move(codes.block(span), CPU) for span in labels.slices(job))
            sizes = sum(np.bincount(part, minlength=classes) for part in parts)
            needed = max(needed, _class_memory(rows, int(np.max(sizes))))
        needed += rows.pass_bytes + 2 * classes * labels.work_bytes
        return needed / (1 - HELD_CODES_SHARE)

    def _moments(self, dtype: Precision) -> ClassMoments:
        size = 8 * self.rows.width**2 * {"pooled": 1, "each": 10, "fourth": 30}[self._detail]
        parts = self.labels, self.weights, self._detail, dtype
        return self.rows.reduce(self.job, class_moments, *parts, size=size)

    @property
    def first_dtype(self) -> Precision:
        rows = self.rows
        is_small = rows.count * rows.width**2 < SMALL_WORK
        return (
            "float64"
            if is_small or self._is_wide(rows.count) or self._detail == "fourth"
            else rows.dtype
        )

    def summarise(self, dtype: Precision) -> tuple[Summary, bool]:
        """Also whether the values were within the range of `dtype`."""
        rows, backend = self.rows, self.job.backend
        if self._is_wide(rows.count):
            return ClassRows.of(self.job, rows, self.labels, self.weights), True
        moments = self._moments(dtype)
        squares = backend.xp.linalg.diagonal(moments.sums[0])
        if not backend.all_finite(squares):
            rows.refuse_non_finite()
        with np.errstate(all="ignore"):
            smallest = 1 / (backend.peak(backend.reciprocal(squares)) or 1.0)
        sizes = [(size / rows.count) ** 0.5 for size in (backend.peak(squares), smallest)]
        return moments, dtype == "float64" or (sizes[0] > 0 and wide_enough(dtype, *sizes) == dtype)

    def extend(self, earlier: Summary | None) -> Summary:
        if self.covariance_estimator is not None:
            raise ValueError("covariance_estimator needs all rows at once. Use fit, or shrinkage.")
        if earlier is None:
            return self.summarise("float64")[0]
        if isinstance(earlier, ClassRows):
            if self._is_wide(self.rows.count + earlier.rows.shape[0]):
                return earlier.merge(ClassRows.of(self.job, self.rows, self.labels, self.weights))
            labels = Labels(earlier.labels.labels, len(earlier.labels.labels))
            kept = Rows(earlier.rows), labels, earlier.weights
            earlier = class_moments(self.job.quiet(), *kept, self._detail, "float64")
        if earlier.detail != self._detail:
            raise ValueError("`within` or `shrinkage` changed between batches. Start a new model.")
        added = self._moments("float64")
        if not self.job.backend.all_finite(added.sums[0]):
            self.rows.refuse_overflow()
        return earlier.merge(added)

    def refuse_other_labels(self, classes: Any) -> None:
        self.rows.reduce(self.job, _check_labels, self.labels, np.asarray(classes).tolist())

    def check_class_weights(self, summary: Summary) -> None:
        """Where each class has a covariance of its own, its weights must count as its rows."""
        if self.weights is None or self._detail == "pooled":
            return
        classes, mean, squares = summary.spreads()
        totals = move(mean.weight[:, 0], CPU)
        if len(varied := np.flatnonzero(move(squares, CPU))):
            lightest = varied[np.argmin(totals[varied])]
            check_total_weight(totals[lightest], f" of the class {classes.labels[lightest]}")

    def within(self, summary: Summary) -> Within:
        """Of the classes that have any weight."""
        backend = self.job.backend
        weights = summary.weights if isinstance(summary, ClassRows) else summary.mean.weight
        if not backend.peak(weights):
            raise ValueError("sample_weight is zero for all rows. Some weights must be positive.")
        with np.errstate(all="ignore"):
            if isinstance(summary, ClassRows):
                found = within.of_rows(summary, self.balanced, self.shrinkage)
            else:
                found = within.of_moments(summary, self.balanced, self.shrinkage)
            whole = Mean(backend.zeros(1) + 1, found.mean.origin, found.mean.offset)
            check_magnitudes(self.rows, whole, found.variances)
        if self.covariance_estimator is not None:
            found = replace(found, matrix=self._estimated(found))
        seen = np.flatnonzero(backend.to_host(found.mean.weight[:, 0]))
        parts = (backend.take_rows(part, move(seen, backend)) for part in vars(found.mean).values())
        return replace(found, classes=Classes(found.classes.labels[seen]), mean=Mean(*parts))

    def _estimated(self, found: Within) -> Array:
        if self.weights is not None:
            raise ValueError("covariance_estimator takes no sample_weight. Use shrinkage.")
        rows, counts = self.rows.on(CPU), move(found.mean.weight[:, 0], CPU)
        shares = np.full(len(counts), 1 / len(counts)) if self.balanced else counts / counts.sum()
        total = np.zeros((rows.width, rows.width))
        job, codes = self.labels.encoded(self.job.on(CPU))
        job = job.reserve(
            _class_memory(rows, counts.max()),
            f"covariance_estimator, which takes a class of {counts.max():,.0f} rows at once,",
            "use shrinkage",
        )
        slices = self.labels.slices(job)
        for code, share in enumerate(shares):
            numbers = [span.start + np.flatnonzero(codes.block(span) == code) for span in slices]
            members = rows.block(np.concatenate(numbers), "float64")
            total += share * _covariance(self.covariance_estimator, members)
            del members  # before the next class is read
        return move(total, self.job.backend)


def _class_memory(rows: Rows, count: float) -> float:
    """For a class of that many rows, and the copy that a covariance estimator makes."""
    return float((16 * rows.width + 16) * count)


def _covariance(estimator: Any, members: Array) -> Array:
    """What any object with `fit` and `covariance_` finds for the rows of one class."""
    try:
        fitted = copy.deepcopy(estimator)
    except TypeError:  # it holds something like a lock or an open file
        fitted = copy.copy(estimator)
    fitted.fit(members)
    name = type(estimator).__name__
    if not hasattr(fitted, "covariance_"):
        raise ValueError(
            f"{name} does not have a covariance_ attribute after fit. Pass a "
            "covariance_estimator that sets it, such as those of sklearn.covariance."
        )
    matrix = np.atleast_2d(np.asarray(fitted.covariance_, dtype=np.float64))
    width = members.shape[1]
    if matrix.shape != (width, width) or not np.isfinite(matrix).all():
        raise ValueError(
            f"For a class of {len(members):,} row(s), {name} gave a covariance_ of shape "
            f"{matrix.shape} with {np.count_nonzero(~np.isfinite(matrix))} NaN or inf. It must be "
            f"finite and of shape ({width}, {width}). Correct the estimator, or use shrinkage."
        )
    return matrix


def _check_labels(job: Job, rows: Rows, labels: Labels, classes: list[Any]) -> None:
    if len(others := np.setdiff1d(labels.encoded(job)[1].classes, classes)):
        raise ValueError(f"y has the label {others[0]!r}, which is not among `classes`.")
