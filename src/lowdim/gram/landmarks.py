"""Choosing landmarks: rows whose columns span most of a kernel matrix."""

import numpy as np

from lowdim.backends import Array, host, move
from lowdim.blocks.job import length, spans
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors, Columns
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.request import Request

CANDIDATES_PER_LANDMARK = 3
_ROUNDS = 8
# Times the usual diagonal entry. Tidy data stay below it, and it costs the others two digits.
_OUTSIZED = 100


def diagonal(matrix: KernelMatrix, span: slice) -> Array:
    """The kernel between each of some rows and itself, in float64."""
    kernel, rows, backend = matrix.kernel, matrix.rows, matrix.rows.backend
    if kernel.at_zero is not None:
        return backend.zeros(length(span)) + kernel.at_zero
    parts = []
    for piece in spans(length(span), backend.tile_edge // 8 if kernel.threaded else 1):
        down = slice(span.start + piece.start, span.start + piece.stop)
        left = right = kernel.prepare(rows, down)
        if kernel.is_given:
            right = None, slice(rows.skipped + down.start, rows.skipped + down.stop)
        tile = kernel.tile(backend, left, right, backend.empty((length(down),) * 2, kernel.dtype))
        parts.append(backend.copy(backend.cast(backend.xp.linalg.diagonal(tile))))
    return backend.xp.concat(parts)


def outlier_scales(own: Array, least_usual: float = 0.0) -> Array:
    """Divisors for the rows and columns of a kernel matrix, given its diagonal on the host.

    They are 1 but for outliers, whose rounding would otherwise be taken for that of every row.
    """
    limit = _OUTSIZED * max(float(np.quantile(abs(own), 0.5, method="lower")), least_usual)
    return np.sqrt(np.fmax(abs(own) / limit, 1.0)) if limit > 0 else np.ones(len(own))


def choose_landmarks(request: Request) -> Anchors:
    assert request.landmarks
    kernel, rows = request.kernel, request.rows
    numbers = request.draw(request.landmarks * (CANDIDATES_PER_LANDMARK if kernel.definite else 1))
    if kernel.definite:
        rows = rows.taken(numbers)
        numbers = _Pivoting(request, rows).run()
    return Anchors.of(kernel, rows, numbers)


def core_of(request: Request, anchors: Anchors) -> Array:
    """The landmarks' own kernel matrix, in float64."""
    job, kernel = request.job.quiet(), anchors.kernel
    columns = anchors.columns(job, request.rows if kernel.is_given else Rows(anchors.chosen))
    core = job.backend.empty((anchors.count,) * 2)

    def fill(span: slice) -> None:
        selection = anchors.chosen[span] if kernel.is_given else span
        core[span, :] = job.backend.cast(columns.block(selection))

    job.map("", fill, job.blocks(anchors.count, columns.row_bytes), threads=columns.threads)
    if not job.backend.all_finite(core):
        columns.matrix.refuse_undefined()
    return (core + core.T) / 2


class _Pivoting:
    """Randomly pivoted Cholesky, in rounds: a row's chance is the part of it that is still missed.

    It stops early once nothing but rounding is missed.
    """

    def __init__(self, request: Request, pool: Rows) -> None:
        assert request.landmarks
        self._job, self._kernel, self._rng = request.job.quiet(), request.kernel, request.rng
        self._pool, self._most, backend = pool, request.landmarks, request.job.backend
        everything = slice(0, pool.count)
        matrix = KernelMatrix.of(self._job, self._kernel, pool)
        own = backend.to_host(diagonal(matrix, everything))
        if not np.isfinite(own).all():
            matrix.refuse_undefined()
        self._scales = outlier_scales(own)
        first = self._rng.choice(np.flatnonzero(self._scales == 1), 1)
        # Centring on one landmark makes a positive semidefinite kernel also of K - 1.
        origin = backend.cast(self._columns(first).block(everything))[:, 0]
        self._terms = (origin - origin[int(first[0])] / 2) * int(request.center)
        self._missed = own - 2 * backend.to_host(self._terms)
        scaled = np.r_[own / self._scales**2, backend.to_host(origin) / self._scales]
        self._noise = 8 * self._kernel.eps * float(abs(scaled).max())
        self._factor = backend.empty((pool.count, self._most), self._kernel.dtype)
        self._chosen, self._rank = first[: int(request.center)], 0

    def _columns(self, numbers: Array) -> Columns:
        return Anchors.of(self._kernel, self._pool, numbers).columns(self._job, self._pool)

    def run(self) -> Array:
        while (room := self._most - len(self._chosen)) > 0:
            chances = np.where(self._missed > self._noise * self._scales**2, self._missed, 0.0)
            if not (count := min(-(-self._most // _ROUNDS), room, int(np.count_nonzero(chances)))):
                break
            self._add(self._rng.choice(len(chances), count, False, chances / chances.sum()))
        return np.sort(self._chosen) if len(self._chosen) else np.arange(1)

    def _add(self, drawn: Array) -> None:
        job, backend, dtype = self._job, self._job.backend, self._kernel.dtype
        columns, index = self._columns(drawn), move(drawn, backend)
        block, known = (
            backend.empty((self._pool.count, len(drawn)), dtype),
            self._factor[:, : self._rank],
        )
        across, overlaps = backend.take_rows(self._terms, index), backend.take_rows(known, index).T

        def fill(span: slice) -> None:
            part = block[span, :]
            backend.center_tile(columns.block(span), self._terms[span], across, part)
            part -= known[span, :] @ overlaps

        job.map("", fill, job.blocks(self._pool.count, columns.row_bytes))
        if not backend.all_finite(block):
            columns.matrix.refuse_undefined()
        among = backend.to_host(backend.take_rows(block, index))
        scales = self._scales[drawn]
        pivots, inverse = host.independent_rows(among / scales / scales[:, None], self._noise)
        inverse = inverse / scales[pivots]
        self._missed[drawn] = 0.0
        if len(pivots):
            independent = backend.xp.take(block, move(pivots, backend), axis=1)
            added = backend.matmul(independent, backend.asarray(inverse.T, dtype))
            self._factor[:, self._rank : self._rank + len(pivots)] = added
            self._missed -= backend.to_host(backend.row_squares(added))
            self._chosen, self._rank = np.r_[self._chosen, drawn[pivots]], self._rank + len(pivots)
