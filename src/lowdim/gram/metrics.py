"""Distances d between rows, as the kernel -d^2 / 2 that classical MDS centres."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lowdim.backends import Array, Backend, Precision, host
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import wide_enough
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import UnitRows
from lowdim.gram.kernel import Kernel
from lowdim.gram.kernels import DifferenceKernel, HostKernel, InnerKernel
from lowdim.solvers.moments import column_moments, scatter_of

EUCLIDEAN = ("euclidean", "l2", "euclid", "eu", "e")
MINKOWSKI = ("minkowski", "mi", "m", "pnorm")
_CITY_BLOCK = ("cityblock", "manhattan", "l1")
# SciPy's names for the two metrics whose parameters default to statistics of the rows.
STANDARDISED = ("seuclidean", "se", "s")
MAHALANOBIS = ("mahalanobis", "mahal", "mah")
# Where the mean of 1 - cos is smaller, it keeps under 11 digits, and differences take over.
_NEARLY_PARALLEL = 1e-5


@dataclass(frozen=True, kw_only=True)
class MetricKernel(Kernel):
    """`base` gives the distance, or one less it (`complement`), or its square (`root`)."""

    base: Kernel
    complement: bool = False
    root: bool = False
    allow_nan: bool = False
    #: False leaves the distances as they are.
    squared: bool = True

    @property
    def threaded(self) -> bool:
        return self.base.threaded

    @property
    def distance(self) -> Distance | None:
        if self.base.distance is None or self.root or not self.squared:
            return None
        return replace(self.base.distance, squared=True)

    @property
    def at_zero(self) -> float:
        return 0.0

    def widened(self, dtype: Precision = "float64") -> Self:
        return replace(super().widened(dtype), base=self.base.widened(dtype))

    def view(self, job: Job, rows: Rows) -> Rows:
        return self.base.view(job, rows)

    def check_new(self, job: Job, rows: Rows) -> None:
        rows.refuse_non_finite(allow_nan=self.allow_nan, job=job)

    def cost(self, entries_per_row: float) -> float:
        return self.base.cost(entries_per_row)

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        return self.base.prepare(rows, selection)

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        if self.distance is not None:
            backend.distance_tile(left, right, self.distance, out)
            return out
        tile = self.base.tile(backend, left, right, out)
        if self.complement:
            tile[...] = backend.at_least(1 - tile, 0.0)
        if self.root:
            tile[...] = backend.xp.sqrt(tile)
        if left is right:  # as in SciPy, whatever the formula gives
            index = backend.indices(slice(0, tile.shape[0]))
            tile[...] = backend.xp.where(index[:, None] == index[None, :], 0.0, tile)
        if self.squared:
            backend.square_tile(tile, tile)
        return tile


@dataclass(frozen=True, kw_only=True)
class RatioKernel(Kernel):
    """Bray-Curtis, sum |x - y| / sum |x + y|; or Jaccard, for rows taken as truth values."""

    jaccard: bool

    def cost(self, entries_per_row: float) -> float:
        return 100 + (2 if self.jaccard else 8) * entries_per_row

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        backend, block = rows.backend, super().prepare(rows, selection)
        if not self.jaccard:
            return backend.pack(block), backend.pack(-block)
        block = backend.cast(block != 0, self.dtype)
        return block, backend.xp.sum(block, axis=1)

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        if self.jaccard:
            backend.inner_tile(left[0], right[0], out)
            union = left[1][:, None] + right[1][None, :] - out
            out[...] = (union - out) / backend.at_least(union, 1.0)
            return out
        totals = backend.empty(out.shape, self.dtype)
        backend.distance_tile(left[0], right[0], Distance(absolute=True), out)
        backend.distance_tile(left[0], right[1], Distance(absolute=True), totals)
        with np.errstate(all="ignore"):  # callers report the NaN between two rows of zeros
            out /= totals
        return out


def fit_metric(
    job: Job, rows: Rows, metric: str | Callable[..., float], options: dict[str, Any] | None
) -> MetricKernel:
    """Check the rows, and settle the metric for them."""
    backend, options = rows.backend, dict(options or {})
    metric = metric.lower() if isinstance(metric, str) else metric
    if "w" in options and options["w"] is None and isinstance(metric, str):
        del options["w"]
    if metric in MINKOWSKI and options.get("p", 2) == 2:
        metric = "euclidean"
        options.pop("p", None)
    allow_nan = metric == "nan_euclidean"
    moments = column_moments(job.quiet(), rows, allow_nan=allow_nan)
    base: Kernel
    is_plain = isinstance(metric, str) and not options
    if is_plain and metric in (*_CITY_BLOCK, *EUCLIDEAN, "sqeuclidean"):
        spread = (moments.total / rows.count) ** 0.5
        size = spread * min(spread, 1e100) if metric == "sqeuclidean" else spread
        base = DifferenceKernel(
            dtype=wide_enough(rows.dtype, size),
            sparse=rows.stays_sparse,
            absolute=metric in _CITY_BLOCK,
            gamma=None,
        )
    elif is_plain and metric == "cosine" and not _are_nearly_parallel(job, rows):
        base = InnerKernel(dtype="float64", sparse=rows.stays_sparse, unit_rows=True)
    elif is_plain and metric in ("braycurtis", "jaccard"):
        base = RatioKernel(dtype="float64", jaccard=metric == "jaccard")
    else:
        # SciPy would estimate these from each tile's own rows.
        name = getattr(metric, "__name__", metric)
        if name in STANDARDISED and "V" not in options:
            options["V"] = backend.to_host(moments.squares) / (rows.count - 1)
        if name in MAHALANOBIS and "VI" not in options:
            options["VI"] = _inverse_covariance(job, rows)
        sparse = rows.is_sparse and callable(metric)
        base = HostKernel(dtype="float64", sparse=sparse, function=metric, options=options)
        if isinstance(metric, str):
            _try_out(base, rows)
        else:
            base.check_symmetric(rows)
    return MetricKernel(
        dtype=base.dtype,
        sparse=base.sparse,
        definite=False,
        base=base,
        complement=isinstance(base, InnerKernel),
        root=is_plain and metric in EUCLIDEAN,
        allow_nan=allow_nan,
    )


def _are_nearly_parallel(job: Job, rows: Rows) -> bool:
    """The variance of the unit rows is the mean of 1 - cos over all pairs."""
    moments = column_moments(job.quiet(), rows.viewed(job, UnitRows.of))
    return moments.total < _NEARLY_PARALLEL * rows.count


def keeps_sparse(metric: str | Callable[..., float], options: dict[str, Any] | None) -> bool:
    """Whether the kernel that `fit_metric` gives reads sparse rows as they are."""
    if not isinstance(metric, str):
        return True
    return not options and metric.lower() in (*_CITY_BLOCK, *EUCLIDEAN, "sqeuclidean", "cosine")


def metric_memory(rows: Rows, metric: str | Callable[..., float]) -> int:
    """What `fit_metric` may take, beside its passes."""
    name = str(getattr(metric, "__name__", metric)).lower()
    return 48 * rows.width**2 if name in MAHALANOBIS else 0


def _try_out(kernel: HostKernel, rows: Rows) -> None:
    sample = kernel.prepare(rows, slice(0, 2))
    try:
        host.metric_tile(sample, sample, kernel.function, kernel.options)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"metric={kernel.function!r} with metric_params for {sorted(kernel.options)} does not "
            f"work on these rows: {str(error).splitlines()[0]}. See scipy.spatial.distance.cdist."
        ) from error


def _inverse_covariance(job: Job, rows: Rows) -> Array:
    job = job.reserve(metric_memory(rows, "mahalanobis"), "The Mahalanobis metric")
    scatter = scatter_of(job, rows, None, "float64")
    covariance = rows.backend.to_host(scatter.matrix()) / (rows.count - 1)
    deviations = np.sqrt(np.diagonal(covariance))
    scales = np.outer(deviations, deviations)
    if not deviations.all() or np.linalg.cond(covariance / scales) > 1e14:
        raise ValueError(
            "metric='mahalanobis' needs the inverse covariance of the rows, which is singular. "
            "Drop constant or dependent columns, or pass metric_params={'VI': ...}."
        )
    return np.linalg.inv(covariance / scales) / scales
