"""A kernel or distance matrix that the user supplies. It is read in tiles and never copied."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowdim.backends import Array, Backend, Precision
from lowdim.backends.precision import EPS, wide_enough
from lowdim.blocks.job import Job, Selection, spans
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import CondensedRows
from lowdim.gram.kernel import Kernel

# Shares of the largest entry that rounding can explain. A distance that is the root of a rounded
# square has only half the digits.
ASYMMETRY = 1e-5
_SELF_DISTANCE = 1e-2
_NEGATIVE_DISTANCE = 1e-5
# A training row lands on its point to within the asymmetry and `tol`, times this for safety.
_SAME_PLACE = 10
# For each entry, while a sparse matrix is searched for absent ones.
_PATTERN_BYTES = 32
# What the survey measures the largest of.
_KINDS = ("positive", "negative", "asymmetry", "diagonal")


@dataclass(frozen=True, kw_only=True)
class GivenKernel(Kernel):
    #: Whether the entries are distances d, which stand for -d^2 / 2.
    distances: bool
    stored_as: Precision
    #: Whether the two triangles differ enough that their mean must be taken.
    averaged: bool = False

    @property
    def eps(self) -> float:
        return EPS[self.stored_as]

    @property
    def is_given(self) -> bool:
        return True

    @property
    def at_zero(self) -> float | None:
        return 0.0 if self.distances else None

    def cost(self, entries_per_row: float) -> float:
        return 80  # reading main memory

    def check_new(self, job: Job, rows: Rows) -> None:
        _survey(job, rows, self.distances, symmetric=False)

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        return rows, selection

    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        (rows, down), (columns, across) = left, right
        tile = rows.block(down, self.dtype, columns=across)
        if self.averaged and rows is columns:
            tile = (tile + rows.block(across, self.dtype, columns=down).T) / 2
        if not self.distances:
            return tile
        backend.square_tile(tile, out)
        return out


def fit_given(job: Job, rows: Rows, *, distances: bool, symmetric: bool = True) -> GivenKernel:
    if symmetric and rows.count != rows.width:
        rows.refuse_non_finite()
        raise ValueError(
            f"A precomputed matrix must be square, but {rows.name} has shape "
            f"({rows.count}, {rows.width}). If these are rows of features, name a "
            f"{'metric' if distances else 'kernel'} instead."
        )
    peak, asymmetry = _survey(job, rows, distances, symmetric)
    size = peak if distances else peak**0.5
    rows.check_magnitude(size)
    return GivenKernel(
        dtype=wide_enough(rows.dtype, size),
        definite=False,
        distances=distances,
        stored_as=rows.dtype,
        averaged=asymmetry > 8 * EPS[rows.dtype] * peak,
    )


@dataclass(frozen=True)
class TrainingPoints:
    """Where a model has placed them, and how it places others."""

    scores: Array
    project: Callable[[Job, Rows], Array]
    #: The model's `tol`.
    tol: float

    def landings(self, job: Job, rows: Rows, is_absent: Array) -> Array:
        """For each absent distance: whether its row, with zeros for them, lands on that point."""
        down, across = np.nonzero(is_absent)
        slack = _SAME_PLACE * max(ASYMMETRY, self.tol) * max(self.scores.max(), -self.scores.min())
        is_there = is_absent.copy()
        for new, old in zip(self.project(job.quiet(), rows).T, self.scores.T, strict=True):
            is_there[down, across] &= abs(new[down] - old[across]) <= slack
        return is_there


def refuse_absent_distances(job: Job, rows: Rows, training: TrainingPoints | None = None) -> None:
    """A sparse matrix leaves out zeros and unknown distances alike, so it must store them all.

    Only the diagonal of a square one is known to be zero, and the distances of a new point from
    the `training` points that it lands on.
    """
    if not rows.is_sparse:
        return
    is_square = rows.count == rows.width
    for span in job.blocks(rows.count, _PATTERN_BYTES * rows.width):
        block = rows.block(span, sparse=True)
        places = np.arange(block.shape[0])
        is_known = np.zeros(block.shape, bool)
        is_known[np.repeat(places, np.diff(block.indptr)), block.indices] = True
        if is_square:
            is_known[places, span.start + places] = True
        if training is not None and not is_known.all():
            is_known |= training.landings(job, Rows(block, rows.name), ~is_known)
        if not is_known.all():
            row, column = divmod(int(np.argmin(is_known)), rows.width)
            raise ValueError(
                f"{rows.name} is a sparse matrix without the distance at row {span.start + row}, "
                f"column {column}, and classical MDS needs every distance. If the absent ones are "
                f"zeros, pass {rows.name}.toarray(). If they are unknown, use "
                "Isomap(metric='precomputed'), which goes by paths through the known ones."
            )


def _survey(job: Job, rows: Rows, distances: bool, symmetric: bool) -> tuple[float, float]:
    """One pass that checks every entry. Returns the largest magnitude and asymmetry."""
    backend, xp = rows.backend, rows.backend.xp
    edge = math.isqrt(max(job.budget, 0) // (48 * backend.thread_count()))
    edge = max(16, min(backend.tile_edge, edge))
    across = spans(rows.width, edge)
    downs = spans(rows.count, edge)
    compare = symmetric and not isinstance(rows, CondensedRows)

    def sizes_in(down: slice, span: slice) -> Array:
        tile = rows.block(down, columns=span)
        sizes = backend.zeros(len(_KINDS))
        sizes[:3] = backend.survey_tile(tile, rows.block(span, columns=down) if compare else None)
        if symmetric and span == down:
            sizes[3] = backend.cast(backend.magnitude(xp.linalg.diagonal(tile)))
        return sizes

    def tiles_of(down: slice) -> list[slice]:
        return [span for span in across if not symmetric or span.start >= down.start]

    def sizes_along(down: slice) -> Array:
        return xp.stack([sizes_in(down, span) for span in tiles_of(down)])

    # A row for each row of tiles. Only a fault has one of them read again, to find the entry.
    found: list[Array] = []
    job.map("checking", lambda down: xp.max(sizes_along(down), axis=0), downs, found.append)
    table = backend.to_host(xp.stack(found))
    if not np.isfinite(table).all():
        rows.refuse_overflow()
    worst = dict(zip(_KINDS, map(float, table.max(axis=0)), strict=True))
    peak = max(worst["positive"], worst["negative"])
    limits = {"asymmetry": ASYMMETRY}
    if distances:
        limits |= {"negative": _NEGATIVE_DISTANCE, "diagonal": _SELF_DISTANCE}
    for kind, limit in limits.items():
        if worst[kind] > limit * peak:
            down = downs[table[:, _KINDS.index(kind)].argmax()]
            span = tiles_of(down)[int(xp.argmax(sizes_along(down)[:, _KINDS.index(kind)]))]
            raise ValueError(_describe(rows, kind, down, span))
    return peak, worst["asymmetry"]


def _describe(rows: Rows, kind: str, down: slice, across: slice) -> str:
    backend, name = rows.backend, rows.name
    tile = rows.block(down, "float64", columns=across)
    if kind == "asymmetry":
        mirror = rows.block(across, "float64", columns=down).T
        badness = abs(tile - mirror)
    else:
        badness = -tile if kind == "negative" else tile * backend.eye(tile.shape[0])
    i, j = divmod(int(backend.xp.argmax(badness)), tile.shape[1])
    row, column = down.start + i, across.start + j
    entry = f"{name}[{row}, {column}] is {float(tile[i, j]):.9g}"
    if kind == "asymmetry":
        return (
            f"A precomputed matrix must be symmetric, but {entry} and {name}[{column}, {row}] is "
            f"{float(mirror[i, j]):.9g}. Correct it, or pass ({name} + {name}.T) / 2."
        )
    if kind == "negative":
        return f"Negative values in data that must be distances: {entry}. Correct it."
    return (
        f"A point's distance from itself must be 0, but {entry}. For similarities, use "
        "KernelPCA(kernel='precomputed')."
    )
