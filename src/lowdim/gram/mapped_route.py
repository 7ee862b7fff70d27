"""Metrics that are Euclidean after a linear map of the rows: PCA of the mapped rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lowdim.backends import CPU, Array, Precision, move
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.rows import Rows
from lowdim.gram.embedding import Embedding
from lowdim.gram.kernel import Kernel
from lowdim.gram.kernels import HostKernel
from lowdim.gram.linear_route import LinearProjector, embed_linearly
from lowdim.gram.metrics import EUCLIDEAN, MAHALANOBIS, STANDARDISED, MetricKernel
from lowdim.gram.request import Request
from lowdim.solvers.moments import column_moments


@dataclass(frozen=True, kw_only=True)
class _MappedRows(Rows):
    """(rows - origin) @ factor, in float64. A `factor` with one dimension is a diagonal."""

    origin: Array
    factor: Array

    @classmethod
    def of(cls, origin: Array, factor: Array, job: Job, rows: Rows) -> "_MappedRows":
        return cls(**vars(rows), origin=move(origin, job.backend), factor=move(factor, job.backend))

    @property
    def dtype(self) -> Precision:
        return "float64"

    @property
    def stays_sparse(self) -> bool:
        return False

    def block(
        self,
        rows: Selection,
        dtype: Precision | None = None,
        *,
        columns: Selection | None = None,
        sparse: bool = False,
    ) -> Array:
        backend = self.backend
        chosen = slice(0, self.width) if columns is None else columns
        if self.factor.ndim == 1:
            block = super().block(rows, "float64", columns=columns) - self.origin[chosen]
            block *= self.factor[chosen]
        else:
            block = (super().block(rows, "float64") - self.origin) @ self.factor[:, chosen]
        return backend.cast(block, dtype or self.dtype)


def embed_mapped(request: Request) -> Embedding | None:
    """The embedding by PCA, or None if no linear map makes the metric Euclidean."""
    form = _quadratic_form(request.kernel)
    if form is None or not np.isfinite(form).all():
        return None
    job = request.job.reserve(4 * form.nbytes, "The metric's parameters")
    rows, backend = request.rows, job.backend
    moments = column_moments(job.quiet(), rows)
    factor = _factor(form, backend.to_host(moments.squares))
    if factor is None:
        return None
    origin = moments.mean.value
    mapped = rows.viewed(job, partial(_MappedRows.of, backend.to_host(origin), factor))
    embedding = embed_linearly(replace(request, job=job, rows=mapped, with_scores=False), False)

    found = embedding.projector
    assert isinstance(found, LinearProjector)
    factor = move(factor, backend)
    directions = factor[:, None] * found.directions if form.ndim == 1 else factor @ found.directions
    projector = replace(found, mean=origin, directions=directions, dtype="float64")
    scores = move(projector.project(job, rows), rows.home) if request.with_scores else None
    return replace(embedding, projector=projector, row_scores=scores)


def _quadratic_form(kernel: Kernel) -> Array | None:
    """M or its diagonal, if the squared distance is (x - y)' M (x - y)."""
    if not (isinstance(kernel, MetricKernel) and isinstance(kernel.base, HostKernel)):
        return None
    name, options = kernel.base.function, kernel.base.options
    if name in EUCLIDEAN and "w" in options:
        return np.asarray(options["w"], np.float64)
    if name in STANDARDISED:
        with np.errstate(divide="ignore"):
            return 1 / np.asarray(options["V"], np.float64)
    if name in MAHALANOBIS:
        return np.asarray(options["VI"], np.float64)
    return None


def _factor(form: Array, squares: Array) -> Array | None:
    """A with A A' = M, if Cholesky finds one, given the columns' sums of squared deviations."""
    if form.shape == squares.shape:
        return np.sqrt(form) if (form >= 0).all() else None
    if form.shape != 2 * squares.shape:
        return None
    # Largest first: a column then enters none of the smaller ones, whose digits it would take.
    order = np.argsort(-squares * np.diagonal(form))
    root = CPU.cholesky((form + form.T)[np.ix_(order, order)] / 2)
    return None if root is None else root[np.argsort(order)]
