"""Products of a kernel matrix with a block of vectors. Strips add up in float64."""

import math

from lowdim.backends import Array, Backend, Precision
from lowdim.backends.precision import ITEMSIZE
from lowdim.blocks.job import Job, length
from lowdim.blocks.watch import watching
from lowdim.gram.assembly import assemble
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.strips import Strip
from lowdim.gram.tiling import Tiling


def _padded(backend: Backend, vectors: Array, dtype: Precision) -> tuple[Array, float]:
    """The vectors as the kernels take them, and the power of two they were divided by."""
    width, unit = vectors.shape[1], 1.0
    if ITEMSIZE[dtype] < ITEMSIZE[backend.precision_of(vectors)]:  # keep them in its range
        unit = 2.0 ** math.frexp(backend.peak(vectors) / 2)[1]
        vectors = vectors / unit
    padded = backend.zeros((vectors.shape[0], backend.padded_width(width, dtype)), dtype)
    padded[:, :width] = backend.cast(vectors, dtype)
    return padded, unit


def _strip_product(tiling: Tiling, strip: Strip, padded: Array) -> tuple[Strip, Array]:
    backend, shape = tiling.backend, (length(tiling.row_spans[strip.row]), padded.shape[1])
    part = backend.zeros(shape, tiling.kernel.dtype)
    if tiling.fused:
        for across, left, right, distance in tiling.sides(strip):
            backend.add_distance_product(left, right, distance, padded[across, :], part)
    else:
        for across, tile in tiling.tiles(strip):
            backend.add_product(tile, padded[across, :], part)
    return strip, part


class TiledOperator:
    """A symmetric kernel matrix. It keeps the tiles that `store` allows, and remakes the rest.

    Where the back end can, and the caller does not insist on `tiles`, it writes none at all.
    """

    def __init__(
        self,
        job: Job,
        matrix: KernelMatrix,
        width: int,
        *,
        tiles: bool = False,
        band: int | None = None,
    ) -> None:
        fused = width > 0 and not tiles and matrix.fused_edge(job.backend) > 0
        self.tiling = Tiling(job, matrix, triangle=not fused, width=width, fused=fused, band=band)
        self.matrix, self.backend, self.size = matrix, job.backend, matrix.shape[0]
        self.eps = matrix.kernel.eps * job.backend.product_error
        self.hidden_norm = self.trace = 0.0
        self.passes = 0
        self._store: Array | None = None

    @property
    def triangle_bytes(self) -> int:
        height, width = self.tiling.tile_shape
        return self.tiling.strips.tile_count * height * width * ITEMSIZE[self.matrix.kernel.dtype]

    def store(self, size: float) -> None:
        """Keep up to `size` bytes of tiles from the first pass on."""
        count = int(self.tiling.strips.tile_count * min(1.0, size / self.triangle_bytes))
        if count > 0 and not self.tiling.fused:
            self._store = self.backend.empty(
                (count, *self.tiling.tile_shape), self.matrix.kernel.dtype
            )

    def _place(self, position: int, down: slice, across: slice) -> Array | None:
        if self._store is None or position >= self._store.shape[0]:
            return None
        return self._store[position, : length(down), : length(across)]

    def multiply(self, vectors: Array) -> Array:
        backend = self.backend
        padded, unit = _padded(backend, vectors, self.matrix.kernel.dtype)
        self._add_pass(padded, total := backend.zeros(padded.shape))
        if not backend.all_finite(total):
            self.matrix.refuse_undefined()
        self.passes += 1
        return total[:, : vectors.shape[1]] * unit

    def _add_pass(self, padded: Array, total: Array) -> None:
        label = f"pass {self.passes + 1}"
        (self._fused_pass if self.tiling.fused else self._triangle_pass)(label, padded, total)

    def _fused_pass(self, label: str, padded: Array, total: Array) -> None:
        tiling, self.trace = self.tiling, self.size * (self.matrix.kernel.at_zero or 0.0)

        def collect(result: tuple[Strip, Array]) -> None:
            self.backend.accumulate(total[tiling.row_spans[result[0].row], :], result[1])

        tiling.map(label, lambda strip: _strip_product(tiling, strip, padded), collect)

    def _triangle_pass(self, label: str, padded: Array, total: Array) -> None:
        backend, tiling, dtype = self.backend, self.tiling, self.matrix.kernel.dtype
        xp, traces = backend.xp, []

        def work(strip: Strip) -> tuple[slice, Array, slice, Array, Array | None]:
            down, reach = tiling.row_spans[strip.row], tiling.column_span(strip)
            row_total = backend.zeros((length(down), padded.shape[1]), dtype)
            column_total = backend.zeros((length(reach), padded.shape[1]), dtype)
            trace = None
            for across, tile in tiling.tiles(strip, self._place, is_filled=self.passes > 0):
                if across != down:
                    part = column_total[across.start - reach.start : across.stop - reach.start, :]
                    backend.add_products(tile, padded[across, :], row_total, padded[down, :], part)
                    continue
                backend.add_product(tile, padded[across, :], row_total)
                if not self.passes:
                    trace = xp.sum(backend.cast(xp.linalg.diagonal(tile)))
            return down, row_total, reach, column_total, trace

        def collect(result: tuple[slice, Array, slice, Array, Array | None]) -> None:
            down, row_total, reach, column_total, trace = result
            backend.accumulate(total[down, :], row_total)
            backend.accumulate(total[reach, :], column_total)
            if trace is not None:
                traces.append(trace)

        tiling.map(label, work, collect)
        if not self.passes:
            self.trace = float(sum(traces))

    def dense(self) -> Array:
        matrix = assemble(self.tiling, "float64")
        self.trace = float(self.backend.xp.linalg.trace(matrix))
        return matrix


def cross_product(
    job: Job, matrix: KernelMatrix, vectors: Array, dtype: Precision, less: Array | float = 0.0
) -> Array:
    """matrix @ vectors - less, for any shape of matrix."""
    backend, width = job.backend, vectors.shape[1]
    job = job.reserve(24 * vectors.shape[0] * (width + 8), f"A product with {width} vectors")
    padded, unit = _padded(backend, vectors, matrix.kernel.dtype)
    fused = matrix.fused_edge(backend) > 0
    tiling = Tiling(job, matrix, triangle=False, width=padded.shape[1], fused=fused)
    out = backend.empty((matrix.shape[0], width), dtype)
    total = backend.zeros((tiling.tile_shape[0], padded.shape[1]))

    def collect(result: tuple[Strip, Array]) -> None:
        strip, part = result
        summed = backend.accumulate(total[: part.shape[0], :], part)
        if strip.columns.stop == len(tiling.column_spans):
            finished = backend.narrow(summed[:, :width] * unit - less, dtype)
            require(backend.finiteness(finished), None)
            out[tiling.row_spans[strip.row], :] = finished
            total[...] = 0.0

    with watching(backend, matrix.refuse_undefined) as require:
        tiling.map("multiplying", lambda strip: _strip_product(tiling, strip, padded), collect)
    return out
