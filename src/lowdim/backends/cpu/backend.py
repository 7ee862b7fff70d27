"""NumPy with Numba kernels: it lays the arrays out for them."""

from typing import Any

import numpy as np

from lowdim.backends import buffers, host, sparse_groups
from lowdim.backends.cpu import (
    gram_kernels,
    group_kernels,
    plain_kernels,
    product_kernels,
    row_kernels,
    sparse_kernels,
)
from lowdim.backends.cpu.plain import NumpyBackend
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import ITEMSIZE, Array, Precision

# In vectors, by the bytes in a register.
_WIDEST_FUSED_BLOCK = {32: 20, 64: 48}
_FLOATS = (np.float32, np.float64)


def _has_unit_stride(array: Array) -> bool:
    return array.strides[-1] == array.itemsize and array.flags.aligned


def _unit_stride(array: Array) -> Array:
    if _has_unit_stride(array):
        return array
    is_column_major = array.ndim == 2 and array.strides[0] == array.itemsize and array.flags.aligned
    if not (is_column_major and array.dtype in _FLOATS and array.size > 2**12):
        return np.array(array, order="C")
    gram_kernels.mirror_tile(array.dtype)(array.T, out := buffers.empty(array.shape, array.dtype))
    return out


def _fold(block: Array, origin: Array, times: int = 32) -> tuple[Array, Array]:
    """Several short rows as one long row, which fills the vector registers."""
    height, width = block.shape
    if width >= 32 or height % times or times == 1:
        return _unit_stride(block), _unit_stride(origin)
    return _unit_stride(_unit_stride(block).reshape(-1, times * width)), np.tile(origin, times)


def _or_empty(weights: Array | None) -> Array:
    return np.empty(0) if weights is None else weights


class CpuBackend(NumpyBackend):
    tile_copies = 3
    product_error = 1  # its running sums are short

    @property
    def direct_features(self) -> int:
        return 10

    def pack(self, block: Array) -> Array:
        if host.is_sparse(block):
            return host.compressed_arrays(block)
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
        if condensed.dtype not in _FLOATS:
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
        if tile.strides[0] == tile.itemsize != tile.strides[1]:
            out[: tile.shape[1], : tile.shape[0]] = tile.T
        else:
            gram_kernels.mirror_tile(tile.dtype)(_unit_stride(tile), out)

    def vector_step(self, dtype: Precision) -> int:
        return gram_kernels.BLOCK_BYTES // ITEMSIZE[dtype]

    def padded_width(self, width: int, dtype: Precision) -> int:
        step = self.vector_step(dtype)
        step = step if width <= step else product_kernels.WIDEST_BYTES // ITEMSIZE[dtype]
        return -(-width // step) * step

    def _fused_products(self, vectors: Array) -> Any:
        """None where BLAS's repacking of a tile pays for itself."""
        lanes = product_kernels.lanes_for(vectors)
        is_thin = vectors.shape[1] <= _WIDEST_FUSED_BLOCK[lanes["VECTOR_BYTES"]]
        return product_kernels.add_products(vectors.dtype, **lanes) if is_thin else None

    def add_product(self, tile: Array, vectors: Array, total: Array) -> None:
        if fused := self._fused_products(vectors):
            fused(_unit_stride(tile), vectors, total, False, vectors, total)
        else:
            super().add_product(tile, vectors, total)

    def add_products(
        self, tile: Array, right: Array, row_total: Array, left: Array, column_total: Array
    ) -> None:
        if fused := self._fused_products(right):
            fused(_unit_stride(tile), right, row_total, True, left, column_total)
        else:
            super().add_products(tile, right, row_total, left, column_total)

    def _is_thin(self, tall: Array, vectors: Array) -> bool:
        """Whether BLAS would spend longer on repacking `tall` than on the product."""
        if not (tall.size > 2**14 and tall.dtype == vectors.dtype in _FLOATS):
            return False
        row_bytes = vectors.shape[1] * vectors.itemsize
        is_whole = row_bytes % gram_kernels.BLOCK_BYTES == 0
        return (
            is_whole
            and 0 < row_bytes <= 2 * product_kernels.WIDEST_BYTES
            and _has_unit_stride(tall)
        )

    def _product(self, tall: Array, small: Array, out: Array) -> None:
        if self._is_thin(tall, small):
            out[...] = 0
            self.add_product(tall, small, out)
        else:
            super()._product(tall, small, out)

    def _inner(self, left: Array, right: Array) -> Array:
        if not self._is_thin(left, right):
            return super()._inner(left, right)
        total = np.zeros((left.shape[1], right.shape[1]))
        inner = product_kernels.thin_inner(left.dtype, **product_kernels.lanes_for(right))
        inner(left, _unit_stride(right), total)
        return total

    def _sparse_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> tuple[Array, Array]:
        sums, filled = np.zeros((2, count, block.shape[1]))
        arrays = *host.compressed_arrays(block), labels, _unit_stride(origins), _or_empty(weights)
        sparse_kernels.group_sums(block.dtype)(*arrays, sums, filled)
        return sums, filled

    def _whole_vectors(self, vectors: Array) -> Array:
        step = self.vector_step("float64")
        return _unit_stride(self.resize_columns(vectors, -(-vectors.shape[1] // step) * step))

    def sparse_product(self, block: Array, vectors: Array, transposed: bool = False) -> Array:
        padded = self._whole_vectors(vectors)
        out = np.zeros((block.shape[transposed], padded.shape[1]))
        sparse_kernels.product(out.dtype)(*host.compressed_arrays(block), padded, out, transposed)
        return out[:, : vectors.shape[1]]

    def sparse_scatter_product(
        self, block: Array, vectors: Array, offset: Array, weights: Array | None
    ) -> Array:
        padded, offset = self._whole_vectors(vectors), self._whole_vectors(offset[None])
        out = np.zeros((block.shape[1] + 1, padded.shape[1]))
        product = sparse_kernels.scatter_product(out.dtype)
        product(*host.compressed_arrays(block), padded, offset, _or_empty(weights), out)
        return out[:, : vectors.shape[1]]

    def shift(self, block: Array, origin: Array, dtype: Precision) -> Array:
        if block.itemsize > ITEMSIZE[dtype]:
            return self.shift(block, origin, "float64").astype(dtype)
        widens = block.dtype == np.float32 and dtype == "float64"
        folded, origin = _fold(block if widens else self.cast(block, dtype), origin)
        out = buffers.empty(folded.shape, dtype)
        (plain_kernels.widening_shift if widens else plain_kernels.shift)(out.dtype)(
            folded, origin, out
        )
        return out.reshape(block.shape)

    def rescale(self, block: Array, terms: Array, fills: bool, out: Array) -> Array:
        if block.dtype != out.dtype or not out.flags.c_contiguous:
            return super().rescale(block, terms, fills, out)
        block, terms = _fold(block, terms)
        return plain_kernels.rescale(out.dtype)(block, terms, fills, out.reshape(block.shape))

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
        # The kernel takes six columns as fast as one.
        times = (4 if width == 1 else 2) if width <= 3 and len(block) > 2**11 else 1
        block, origin = _fold(self.cast(block, dtype), origin, times)
        row_kernels.shifted_scatter(block.dtype)(
            block, origin, total := np.zeros([len(origin)] * 2)
        )
        times = len(origin) // width
        with np.errstate(all="ignore"):
            return total.reshape(times, width, times, width).trace(axis1=0, axis2=2)

    def shifted_product(self, block: Array, origin: Array, vectors: Array, out: Array) -> Array:
        if not (block.dtype == vectors.dtype == out.dtype and out.flags.c_contiguous):
            return super().shifted_product(block, origin, vectors, out)
        if vectors.shape == (1, 1):  # which would fill one lane of each vector
            return self.rescale(block, np.array([origin, vectors[0], [0.0], [0.0]]), False, out)
        if (
            vectors.shape[1] > row_kernels.MOST_VECTORS
            or block.shape[1] > row_kernels.WIDEST_PRODUCT
        ):
            with np.errstate(all="ignore"):
                np.matmul(self.shift(block, origin, self.precision_of(out)), vectors, out=out)
            return self.finiteness(out)
        product = row_kernels.shifted_product(out.dtype)
        return product(_unit_stride(block), _unit_stride(origin), _unit_stride(vectors), out)

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        if weights is not None or host.is_sparse(block):
            return super().column_moments(block, weights)
        width = block.shape[1]
        is_narrow = width < 8 and len(block) > 2**11
        folded = _fold(block, np.empty(width))[0] if is_narrow else _unit_stride(block)
        plain_kernels.column_moments(block.dtype)(folded, out := np.zeros((4, folded.shape[1])))
        if folded.shape[1] == width:
            return tuple(out)
        counts, origins, offsets, squares = out.reshape(4, -1, width)
        count, origin = counts.sum(axis=0), origins[counts.argmax(axis=0), np.arange(width)]
        with np.errstate(all="ignore"):
            means = np.where(counts > 0, (origins - origin) + offsets, 0.0)
            offset = (counts * means).sum(axis=0) / np.maximum(count, 1)
            return count, origin, offset, (squares + counts * (means - offset) ** 2).sum(axis=0)

    def wide_row_squares(self, array: Array) -> Array:
        if host.is_sparse(array) or array.dtype != np.float32:
            return super().wide_row_squares(array)
        plain_kernels.row_squares(array.dtype)(_unit_stride(array), out := np.empty(len(array)))
        return out

    def transposed(self, array: Array) -> Array:
        if array.dtype not in _FLOATS or array.size < 2**12:
            return super().transposed(array)
        out = np.empty(array.T.shape, array.dtype)
        self.mirror_tile(array, out)
        return out

    def nearest(self, block: Array, centres: Array) -> tuple[Array, Array]:
        if not host.is_sparse(block):
            return self._least_squares(block, centres, 1)
        values, _, starts = host.compressed_arrays(block)
        products = self.sparse_product(block, centres.T)
        labels, least = np.empty(len(products), np.int32), np.empty(len(products))
        nearest = sparse_kernels.nearest(values.dtype)
        lengths = self.row_squares(centres)
        nearest(values, starts, products, lengths, labels, least)
        rows = np.flatnonzero(least < sparse_groups.CANCELLED * lengths[labels])
        if len(rows):
            squares = lengths - 2 * products[rows]
            ties = squares.min(axis=1) + sparse_groups.ROUNDING * lengths[labels[rows]]
            is_rival = squares <= ties[:, None]
            squares[...] = np.inf
            sparse_groups.retake_squares(block[rows], centres, is_rival, squares)
            labels[rows] = squares.argmin(axis=1)
            least[rows] = squares.min(axis=1)
        return labels, least

    def two_least(self, block: Array, centres: Array) -> tuple[Array, Array, Array]:
        return self._least_squares(block, centres, 2)

    def _least_squares(self, block: Array, centres: Array, count: int) -> Any:
        out = buffers.empty((1 + count, len(block)), block.dtype)
        group_kernels.nearest(block.dtype)(_unit_stride(block), _unit_stride(centres), out)
        return out[0].astype(np.int32), *out[1:]

    def group_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> Array:
        if host.is_sparse(block):
            return super().group_sums(block, labels, origins, weights, count)
        out, weights = np.zeros((count, block.shape[1] + 1)), _or_empty(weights)
        arrays = map(_unit_stride, (block, labels, origins))
        group_kernels.group_sums(block.dtype)(*arrays, weights, out)
        return out

    def shift_groups(self, block: Array, labels: Array, origins: Array, dtype: Precision) -> Array:
        block = _unit_stride(self.cast(block, dtype))
        out = buffers.empty(block.shape, dtype)
        group_kernels.shift_groups(out.dtype)(block, labels, _unit_stride(origins), out)
        return out
