"""Products with a block of rows, by their CUDA kernels where those work."""

from functools import lru_cache

import numpy as np

from lowdim.backends.cuda.checked import ENOUGH_BLOCKS, LAUNCH_WORK, CheckedKernels, blocks_for
from lowdim.backends.cuda.variants import (
    BLOCK_ROWS,
    PATCH,
    QUAD,
    STREAM_THREADS,
    THREADS,
    VECTORS,
    Variant,
)
from lowdim.backends.precision import Array, Precision
from lowdim.backends.selections import spans

_WARP = 32
# With fewer blocks of rows, the centres are shared out too.
_LEAST_BLOCKS = 512
# Rows that a thread of `shifted_scatter` may add up in float32.
_SCATTER_RUN = 1024
# Stages of rows for each of its blocks at least, so that the partial sums take little memory.
_LEAST_STAGES = 8


class RowKernels(CheckedKernels):
    def _comparing(self, finish: str, block: Array, centres: Array) -> Variant | None:
        variant = Variant("compare_rows", self.precision_of(block), finish)
        variant = variant.for_centres(centres.shape[0])
        is_suited = block.dtype == centres.dtype and all(centres.shape) and all(block.shape)
        return variant if is_suited and self.works(variant) else None

    def _shares(self, variant: Variant, block: Array, centres: Array) -> tuple[list[slice], int]:
        """The rows of each launch, and the number of shares of the centres."""
        count, features = centres.shape
        longest = max(BLOCK_ROWS, LAUNCH_WORK[variant.dtype] // (2 * count * features))
        row_blocks = blocks_for(min(longest, block.shape[0]), BLOCK_ROWS)
        shares = min(blocks_for(count, variant.vectors), blocks_for(_LEAST_BLOCKS, row_blocks))
        return spans(block.shape[0], longest), shares

    def _compare(
        self,
        variant: Variant,
        block: Array,
        centres: Array,
        out: Array,
        *,
        origin: Array | None = None,
        labels: Array | None = None,
    ) -> None:
        launches, shares = self._shares(variant, block, centres)
        origin = self.empty(0) if origin is None else self.cast(origin)
        labels = self.empty((block.shape[0], 0), "int32") if labels is None else labels
        for rows in launches:
            grid = blocks_for(rows.stop - rows.start, BLOCK_ROWS), shares
            arguments = block[rows, :], origin, centres, labels[rows, :], out[rows, :]
            self.launch(variant, grid, (THREADS,), *arguments)

    def group_bytes(self, count: int) -> int:
        return super().group_bytes(count) if self.failures else 0

    def nearest(self, block: Array, centres: Array) -> tuple[Array, Array]:
        variant = self._comparing("nearest", block, centres)
        if variant is None:
            return super().nearest(block, centres)
        shape = block.shape[0], self._shares(variant, block, centres)[1]
        labels = self.empty(shape, "int32")
        squares = self.empty(shape, variant.dtype)
        self._compare(variant, block, centres, squares, labels=labels)
        if shape[1] > 1:
            best = self.xp.argmin(squares, axis=1, keepdims=True)
            labels = self.xp.take_along_axis(labels, best, axis=1)
            squares = self.xp.take_along_axis(squares, best, axis=1)
        return labels[:, 0], squares[:, 0]

    def squared_distances(self, block: Array, centres: Array, transposed: bool = False) -> Array:
        shape = block.shape[0], centres.shape[0]
        # A thread writes along its row, which is slow if the result's rows are long.
        is_suited = transposed or shape[1] <= VECTORS["float32"][-1]
        variant = self._comparing("distances", block, centres) if is_suited else None
        if variant is None:
            return super().squared_distances(block, centres, transposed)
        out = self.empty(shape[::-1] if transposed else shape, variant.dtype)
        self._compare(variant, block, centres, out.T if transposed else out)
        return out

    def shifted_product(self, block: Array, origin: Array, vectors: Array, out: Array) -> Array:
        # With more vectors the kernel would read the rows twice; with few rows it would idle.
        is_suited = vectors.shape[1] <= VECTORS[self.precision_of(block)][-1]
        is_suited = is_suited and block.shape[0] >= block.shape[1] and out.dtype == block.dtype
        variant = self._comparing("scores", block, vectors.T) if is_suited else None
        if variant is None:
            return super().shifted_product(block, origin, vectors, out)
        self._compare(variant, block, vectors.T, out, origin=origin)
        return self.finiteness(out)

    def shifted_scatter(self, block: Array, origin: Array, dtype: Precision) -> Array:
        height, width = block.shape
        side = blocks_for(width, PATCH)
        patches = side * (side + 1) // 2
        variant = Variant("shifted_scatter", dtype)
        is_suited = 0 < patches <= STREAM_THREADS and height and self.precision_of(block) == dtype
        if not (is_suited and self.works(variant)):
            return super().shifted_scatter(block, origin, dtype)
        threads = max(THREADS, _WARP * blocks_for(patches, _WARP))
        stage = threads // (side * PATCH) * variant.line
        teams = threads // patches
        blocks = min(ENOUGH_BLOCKS, blocks_for(height, _LEAST_STAGES * stage))
        blocks = max(blocks, blocks_for(height, teams * _SCATTER_RUN))
        parts = self.empty((blocks, teams, PATCH * PATCH, patches), dtype)
        self.launch(variant, (blocks,), (threads,), block, self.cast(origin), parts)
        sums = self.sum_parts(self.xp.reshape(parts, (blocks * teams, -1)))
        places = self.upload(_scatter_places(width))
        return self.xp.reshape(self.xp.take(sums, places), (width, width))


@lru_cache(maxsize=8)
def _scatter_places(width: int) -> Array:
    """Where the kernel `shifted_scatter` leaves each entry of the matrix, row by row."""
    side = blocks_for(width, PATCH)
    half, within = np.divmod(np.arange(width), side * QUAD)
    patch = within // QUAD
    entry = half * QUAD + within % QUAD
    down, across = patch[:, None], patch[None, :]
    patches = side * (side + 1) // 2
    lower = (entry[:, None] * PATCH + entry) * patches + down * (down + 1) // 2 + across
    return np.where(down >= across, lower, lower.T).ravel()
