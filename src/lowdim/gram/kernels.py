"""The named kernels, and the choice of an accurate way to compute each on the data at hand."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lowdim.backends import Array, Backend, Precision, host
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import EPS, wide_enough
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import UnitRows
from lowdim.gram.given import ASYMMETRY, fit_given
from lowdim.gram.kernel import Kernel
from lowdim.solvers.moments import Largest, column_moments, summarise

NAMES = ("rbf", "laplacian", "poly", "polynomial", "sigmoid", "cosine", "linear", "precomputed")
RULES = {
    "kernel": rule.one_of(*NAMES) | rule.FUNCTION,
    "gamma": rule.NONE | rule.NON_NEGATIVE | rule.one_of("variance"),
    "degree": rule.NON_NEGATIVE,
    "coef0": rule.NUMBER,
}

# |x - y|^2 = |x|^2 + |y|^2 - 2 x.y costs a relative error of eps * gamma * |x|^2 in the kernel.
_EXPANSION_REACH: dict[Precision, float] = {"float32": 16.0, "float64": 1e3}


@dataclass(frozen=True, kw_only=True)
class DifferenceKernel(Kernel):
    """exp(-gamma s) - offset, with s summed from coordinate differences, which cannot cancel."""

    absolute: bool
    gamma: float | None
    offset: float = 0.0

    @property
    def distance(self) -> Distance:
        return Distance(self.absolute, self.gamma, self.offset)

    @property
    def at_zero(self) -> float:
        return 0.0 if self.gamma is None else 1 - self.offset

    @property
    def rbf_gamma(self) -> float:
        return 0.0 if self.absolute else self.gamma or 0.0

    def cost(self, entries_per_row: float) -> float:
        return 30 + (200 if self.sparse else 4) * entries_per_row

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        return rows.backend.pack(super().prepare(rows, selection))

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        backend.distance_tile(left, right, self.distance, out)
        return out


@dataclass(frozen=True, kw_only=True)
class InnerKernel(Kernel):
    """A function of the inner product of rows, which may be moved or scaled first."""

    finish: Literal["linear", "poly", "sigmoid"] = "linear"
    gamma: float = 1.0
    degree: float = 1.0
    coef0: float = 0.0
    origin: Array | None = None
    unit_rows: bool = False

    @property
    def eps(self) -> float:
        return EPS[self.dtype] * (max(1.0, self.degree / 2) if self.finish == "poly" else 1.0)

    def cost(self, entries_per_row: float) -> float:
        return 300 + 10 * entries_per_row if self.sparse else 40 + 2 * entries_per_row

    def view(self, job: Job, rows: Rows) -> Rows:
        return rows.viewed(job, UnitRows.of) if self.unit_rows else rows

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        if self.origin is None:
            return super().prepare(rows, selection)
        return rows.backend.shift(rows.block(selection), self.origin, self.dtype)

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        backend.inner_tile(left, right, out)
        if self.finish == "poly":
            backend.power_tile(out, self.gamma, self.coef0, self.degree)
        elif self.finish == "sigmoid":
            backend.tanh_tile(out, self.gamma, self.coef0)
        return out


@dataclass(frozen=True, kw_only=True)
class ExpandedRbf(InnerKernel):
    """exp(-gamma |x - y|^2) - offset, from one matrix product of rows moved to their mean."""

    offset: float
    #: gamma |x|^2 for a typical row.
    reach: float

    @property
    def eps(self) -> float:
        return EPS[self.dtype] * max(1.0, self.reach)

    @property
    def at_zero(self) -> float:
        return 1 - self.offset

    @property
    def rbf_gamma(self) -> float:
        return self.gamma

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        block = super().prepare(rows, selection)
        squares = rows.backend.wide_row_squares(block)
        return block, rows.backend.narrow(self.gamma * squares, self.dtype)

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        backend.inner_tile(left[0], right[0], out)
        backend.exp_tile(out, 2 * self.gamma, left[1], right[1], self.offset)
        return out


@dataclass(frozen=True, kw_only=True)
class HostKernel(Kernel):
    """A function of two rows, or the name of one that SciPy computes."""

    function: str | Callable[..., float]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def threaded(self) -> bool:
        return isinstance(self.function, str)

    def cost(self, entries_per_row: float) -> float:
        return 100 + 40 * entries_per_row if self.threaded else 1e5

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        return rows.backend.to_host(rows.backend.copy(super().prepare(rows, selection)))

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        values = host.metric_tile(left, right, self.function, self.options)
        out[...] = backend.asarray(values, self.dtype)
        return out

    def check_symmetric(self, rows: Rows) -> None:
        """Only one triangle will be computed, so try a user's function on some rows both ways."""
        index = np.unique(np.linspace(0, rows.count - 1, 24, dtype=np.int64))
        sample = self.prepare(rows, rows.backend.asarray(index, "int64"))
        values = np.nan_to_num(host.metric_tile(sample, sample, self.function, self.options))
        i, j = np.unravel_index(np.abs(values - values.T).argmax(), values.shape)
        if abs(values[i, j] - values[j, i]) > ASYMMETRY * np.abs(values).max():
            raise ValueError(
                f"The function must be symmetric, but gives {values[i, j]:.9g} for rows {index[i]} "
                f"and {index[j]}, and {values[j, i]:.9g} the other way round. Use their mean."
            )


@dataclass(frozen=True)
class KernelChoice:
    """A kernel as users name it."""

    kernel: str | Callable[..., float]
    gamma: float | Literal["variance"] | None = None
    degree: float = 3
    coef0: float = 1
    options: dict[str, Any] | None = None

    def fit(
        self, job: Job, rows: Rows, *, centred: bool, symmetric: bool = True
    ) -> tuple[Kernel, float]:
        """Check the rows, and settle the kernel and gamma for them.

        If the matrix will be `centred`, the kernel may differ by terms that centring removes.
        """
        if self.kernel == "precomputed":
            return fit_given(job, rows, distances=False, symmetric=symmetric), self._gamma(rows, 0)
        backend = rows.backend
        moments = column_moments(job.quiet(), rows)
        mean, variances = moments.mean.value, moments.squares / rows.count
        variance = float(backend.xp.sum(variances))
        gamma = self._gamma(rows, variance)
        size = max(backend.peak(mean), backend.peak(variances) ** 0.5)
        dtype = wide_enough(rows.dtype, size, variance**0.5, gamma**0.5)
        if rows.stays_sparse:  # such rows cannot be moved to their mean
            dtype = "float64"
        kernel: Kernel
        if callable(self.kernel):
            kernel = HostKernel(
                dtype="float64",
                sparse=rows.is_sparse,
                definite=False,
                function=self.kernel,
                options=dict(self.options or {}),
            )
            if symmetric:
                kernel.check_symmetric(rows)
        elif self.kernel == "laplacian":
            spread = float(backend.xp.sum(backend.xp.sqrt(variances)))
            offset = _offset(centred, gamma * spread)
            kernel = DifferenceKernel(
                dtype=dtype, sparse=rows.stays_sparse, absolute=True, gamma=gamma, offset=offset
            )
        elif self.kernel == "rbf":
            kernel = _rbf(job, rows, mean, variance, gamma, dtype, centred)
        else:
            kernel = self._inner(rows, mean, variance, gamma, dtype, centred)
        return kernel, gamma

    @property
    def is_definite(self) -> bool:
        """Whether its matrices are known to be positive semidefinite."""
        if self.kernel in ("linear", "cosine", "rbf", "laplacian"):
            return True
        is_poly = self.kernel in ("poly", "polynomial")
        return is_poly and self.coef0 >= 0 and self.degree == int(self.degree)

    def _gamma(self, rows: Rows, variance: float) -> float:
        if self.gamma == "variance" and variance > 0:
            return 1 / variance
        return (
            1 / rows.width if self.gamma is None or self.gamma == "variance" else float(self.gamma)
        )

    def _inner(
        self,
        rows: Rows,
        mean: Array,
        variance: float,
        gamma: float,
        dtype: Precision,
        centred: bool,
    ) -> Kernel:
        sparse = rows.stays_sparse
        if self.kernel == "linear" and centred:
            # A sparse matrix too may hide a large offset in a few full columns.
            sparse = sparse and float(mean @ mean) <= 100 * variance
            return InnerKernel(dtype=dtype, sparse=sparse, origin=None if sparse else mean)
        # These kernels cannot be moved to the mean, so centring cancels digits that float32 lacks.
        length = float(mean @ mean) + variance
        constant = abs(self.coef0) if self.kernel not in ("linear", "cosine") else 0.0
        if centred and gamma * length + constant > 16 * gamma * variance:
            dtype = "float64"
        if self.kernel in ("linear", "cosine"):
            return InnerKernel(dtype=dtype, sparse=sparse, unit_rows=self.kernel == "cosine")
        is_poly = self.kernel != "sigmoid"
        if is_poly and self.degree * abs(math.log10(gamma * length + constant or 1.0)) > 12:
            dtype = "float64"
        return InnerKernel(
            dtype=dtype,
            sparse=sparse,
            definite=self.is_definite,
            finish="poly" if is_poly else "sigmoid",
            gamma=gamma,
            degree=float(self.degree),
            coef0=float(self.coef0),
        )


def _offset(centred: bool, typical_exponent: float) -> float:
    """A wide kernel is near 1 everywhere, and K - 1 keeps the digits that matter."""
    return 1.0 if centred and typical_exponent < 0.7 else 0.0


def _longest_row(job: Job, rows: Rows, moved: InnerKernel) -> Largest:
    backend = job.backend

    def of_block(span: slice) -> Largest:
        return Largest(backend.xp.max(backend.wide_row_squares(moved.prepare(rows, span))))

    return summarise(job, "measuring", of_block, job.blocks(rows.count, 16 * rows.entries_per_row))


def _rbf(
    job: Job,
    rows: Rows,
    mean: Array,
    variance: float,
    gamma: float,
    dtype: Precision,
    centred: bool,
) -> Kernel:
    backend, sparse = rows.backend, rows.stays_sparse
    offset = _offset(centred, 2 * gamma * variance)
    if sparse or rows.width > backend.direct_features:
        typical = variance + (float(mean @ mean) if sparse else 0.0)
        origin = None if sparse else mean
        moved = InnerKernel(dtype=dtype, sparse=sparse, origin=origin)
        longest = float(rows.reduce(job.quiet(), _longest_row, moved).value)
        for precision in (dtype, "float64"):
            if gamma * longest <= _EXPANSION_REACH[precision] and typical <= 1e3 * variance:
                return ExpandedRbf(
                    dtype=precision,
                    sparse=sparse,
                    origin=origin,
                    gamma=gamma,
                    offset=offset,
                    reach=gamma * typical,
                )
    return DifferenceKernel(dtype=dtype, sparse=sparse, absolute=False, gamma=gamma, offset=offset)
