"""NumPy with Numba kernels: it lays the arrays out for them."""

import numpy as np

from lowdim.backends import host
from lowdim.backends.cpu import (
    gram_kernels,
    group_kernels,
    plain_kernels,
    row_kernels,
    sparse_kernels,
)
from lowdim.backends.cpu.plain import NumpyBackend
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import ITEMSIZE, Array, Precision

# Above this many vectors, BLAS's repacking of a tile pays for itself.
_WIDEST_FUSED_BLOCK = 20


def _unit_stride(array: Array) -> Array:
    if array.strides[-1] == array.itemsize and array.flags.aligned:
        return array
    return np.array(array, order="C")


def _fold(block: Array, origin: Array) -> tuple[Array, Array]:
    """Several short rows as one long row, which fills the vector registers."""
    height, width = block.shape
    if width >= 32 or height % 32:
        return _unit_stride(block), _unit_stride(origin)
    return _unit_stride(block.reshape(-1, 32 * width)), np.tile(origin, 32)


def _csr_arrays(block: Array) -> tuple[Array, Array, Array]:
    columns = np.ascontiguousarray(block.indices, np.int32)
    return np.ascontiguousarray(block.data), columns, block.indptr.astype(np.int64)


class CpuBackend(NumpyBackend):
    tile_copies = 3
    product_error = 1  # its running sums are short

    @property
    def direct_features(self) -> int:
        return 10

    def pack(self, block: Array) -> Array:
        if host.is_sparse(block):
            return _csr_arrays(block)
        height, width = block.shape
        packed = np.zeros((width, -(-height // 16) * 16), block.dtype)
        self.mirror_tile(block, packed)
        return packed

    def distance_tile(self, left: Array, right: Array, distance: Distance, out: Array) -> None:
        absolute, gamma, offset = distance.absolute, distance.gamma, distance.offset
        if not isinstance(left, tuple):
            gram_kernels.distance_tile(out.dtype)(
                left, right, out, absolute, gamma is not None, gamma or 0.0, offset
            )
        else:
            sparse_kernels.distance_tile(out.dtype)(*left, *right, absolute, out)
            if gamma is not None:
                no_row_terms, no_column_terms = (np.zeros(size, out.dtype) for size in out.shape)
                self.exp_tile(out, -gamma, no_row_terms, no_column_terms, offset)
        if distance.squared:
            self.square_tile(out, out)

    def exp_tile(
        self, tile: Array, scale: float, row_terms: Array, column_terms: Array, offset: float
    ) -> None:
        gram_kernels.exp_tile(tile.dtype)(tile, scale, row_terms, column_terms[None], offset)

    def tanh_tile(self, tile: Array, gamma: float, coef0: float) -> None:
        gram_kernels.tanh_tile(tile.dtype)(tile, gamma, coef0)

    def power_tile(self, tile: Array, gamma: float, coef0: float, degree: float) -> None:
        if degree == int(degree) <= 32:
            gram_kernels.power_tile(tile.dtype)(tile, gamma, coef0, int(degree))
        else:
            super().power_tile(tile, gamma, coef0, degree)

    def square_tile(self, distances: Array, out: Array) -> None:
        gram_kernels.square_tile(out.dtype)(_unit_stride(distances), out)

    def condensed_tile(self, condensed: Array, size: int, rows: slice, columns: slice) -> Array:
        if condensed.dtype not in (np.float32, np.float64):
            return super().condensed_tile(condensed, size, rows, columns)
        out = np.empty((rows.stop - rows.start, columns.stop - columns.start), condensed.dtype)
        plain_kernels.condensed_tile(out.dtype)(condensed, size, rows.start, columns.start, out)
        return out

    def survey_tile(self, tile: Array, opposite: Array | None) -> Array:
        mirrored = tile = _unit_stride(tile)
        if opposite is not None:
            mirrored = np.empty(tile.shape, tile.dtype)
            self.mirror_tile(opposite, mirrored)
        lanes = np.empty((4, gram_kernels.ROW_BYTES // tile.itemsize), tile.dtype)
        gram_kernels.survey_tile(tile.dtype)(tile, mirrored, lanes)
        least, negated_most, negated_gap, zero_or_nan = map(float, lanes.min(axis=1))
        return np.array([-negated_most, -least, zero_or_nan - negated_gap])

    def tile_sums(self, tile: Array) -> tuple[Array, Array]:
        row_sums, column_sums = (np.zeros(size) for size in tile.shape)
        plain_kernels.tile_sums(tile.dtype)(_unit_stride(tile), row_sums, column_sums)
        return row_sums, column_sums

    def center_tile(self, tile: Array, row_terms: Array, column_terms: Array, out: Array) -> None:
        if _unit_stride(out) is not out or out.dtype != tile.dtype:
            super().center_tile(tile, row_terms, column_terms, out)
            return
        if out is not tile:
            out[...] = tile
        plain_kernels.center_tile(out.dtype)(out, row_terms, _unit_stride(column_terms))

    def mirror_tile(self, tile: Array, out: Array) -> None:
        gram_kernels.mirror_tile(tile.dtype)(_unit_stride(tile), out)

    def vector_step(self, dtype: Precision) -> int:
        return gram_kernels.BLOCK_BYTES // ITEMSIZE[dtype]

    def add_product(self, tile: Array, vectors: Array, total: Array) -> None:
        if vectors.shape[1] > _WIDEST_FUSED_BLOCK:
            super().add_product(tile, vectors, total)
        else:
            fused = gram_kernels.add_products(tile.dtype)
            fused(_unit_stride(tile), vectors, total, False, vectors, total)

    def add_products(
        self, tile: Array, right: Array, row_total: Array, left: Array, column_total: Array
    ) -> None:
        if right.shape[1] > _WIDEST_FUSED_BLOCK:
            super().add_products(tile, right, row_total, left, column_total)
        else:
            fused = gram_kernels.add_products(tile.dtype)
            fused(_unit_stride(tile), right, row_total, True, left, column_total)

    def sparse_product(self, block: Array, vectors: Array, transposed: bool = False) -> Array:
        step, width = self.vector_step("float64"), vectors.shape[1]
        padded = _unit_stride(self.resize_columns(vectors, -(-width // step) * step))
        out = np.zeros((block.shape[transposed], padded.shape[1]))
        sparse_kernels.product(out.dtype)(*_csr_arrays(block), padded, out, transposed)
        return out[:, :width]

    def shift(self, block: Array, origin: Array, dtype: Precision) -> Array:
        if block.itemsize > ITEMSIZE[dtype]:
            return self.shift(block, origin, "float64").astype(dtype)
        folded, origin = _fold(self.cast(block, dtype), origin)
        out = np.empty(folded.shape, dtype)
        plain_kernels.shift(out.dtype)(folded, origin, out)
        return out.reshape(block.shape)

    def shifted_sums(self, block: Array, origin: Array) -> Array:
        folded, origin = _fold(block, origin)
        sums = np.zeros(folded.shape[1])
        plain_kernels.shifted_sums(block.dtype)(folded, origin, sums)
        with np.errstate(all="ignore"):
            return sums.reshape(-1, block.shape[1]).sum(axis=0)

    def shifted_scatter(self, block: Array, origin: Array, dtype: Precision) -> Array:
        width = block.shape[1]
        if width > row_kernels.WIDEST_SCATTER:
            return super().shifted_scatter(block, origin, dtype)
        block, total = _unit_stride(self.cast(block, dtype)), np.zeros((width, width))
        row_kernels.shifted_scatter(block.dtype)(block, _unit_stride(origin), total)
        return total

    def shifted_product(self, block: Array, origin: Array, vectors: Array, out: Array) -> Array:
        if (
            vectors.shape[1] > row_kernels.MOST_VECTORS
            or not block.dtype == vectors.dtype == out.dtype
        ):
            return super().shifted_product(block, origin, vectors, out)
        product = row_kernels.shifted_product(out.dtype)
        return product(_unit_stride(block), _unit_stride(origin), _unit_stride(vectors), out)

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        if weights is not None or host.is_sparse(block):
            return super().column_moments(block, weights)
        out = np.zeros((4, block.shape[1]))
        plain_kernels.column_moments(block.dtype)(_unit_stride(block), out)
        return tuple(out)

    def transposed(self, array: Array) -> Array:
        if array.dtype not in (np.float32, np.float64) or array.size < 2**12:
            return super().transposed(array)
        out = np.empty(array.T.shape, array.dtype)
        self.mirror_tile(array, out)
        return out

    def nearest(self, block: Array, centres: Array) -> tuple[Array, Array]:
        if host.is_sparse(block):
            return super().nearest(block, centres)
        labels, squares = np.empty((2, 1, len(block)), block.dtype)
        group_kernels.nearest(block.dtype)(
            _unit_stride(block), _unit_stride(centres), labels, squares
        )
        return labels[0].astype(np.int32), squares[0]

    def group_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> Array:
        if host.is_sparse(block):
            return super().group_sums(block, labels, origins, weights, count)
        out, weights = (
            np.zeros((count, block.shape[1] + 1)),
            np.empty(0) if weights is None else weights,
        )
        arrays = map(_unit_stride, (block, labels, origins))
        group_kernels.group_sums(block.dtype)(*arrays, weights, out)
        return out

    def shift_groups(self, block: Array, labels: Array, origins: Array, dtype: Precision) -> Array:
        block, out = _unit_stride(self.cast(block, dtype)), np.empty(block.shape, dtype)
        group_kernels.shift_groups(out.dtype)(block, labels, _unit_stride(origins), out)
        return out
