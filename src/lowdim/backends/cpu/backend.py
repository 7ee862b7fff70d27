"""The NumPy back end: it lays arrays out for the Numba kernels, and runs work on threads."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.linalg

from lowdim.backends import host, threads
from lowdim.backends.cpu import gram_kernels, lapack, plain_kernels, row_kernels, sparse_kernels
from lowdim.backends.portable import Backend, Item, Result
from lowdim.backends.precision import ITEMSIZE, Array, Precision

# Above this many vectors, BLAS's repacking of a tile pays for itself.
_WIDEST_FUSED_BLOCK = 20
# Multiply-adds in one thread's piece of a tall matrix product.
_PIECE_WORK = 8_000_000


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


class CpuBackend(Backend):
    tile_edge = 528  # a multiple of the kernels' steps, and far from a power of two
    direct_features = 10
    tile_copies = 3
    product_error = 1  # its running sums are short

    def __init__(self) -> None:
        super().__init__(np, "cpu")

    def adopt(self, data: Any, name: str) -> Array:
        return host.as_numeric(data, name)

    def precision_of(self, array: Array) -> Precision:
        return "float32" if array.dtype.type is np.float32 else "float64"

    def to_host(self, array: Array) -> Array:
        return array

    def cast(self, array: Array, dtype: str = "float64") -> Array:
        return array.astype(dtype, copy=False)

    def is_writable_float(self, data: Any) -> bool:
        is_array = isinstance(data, np.ndarray) and not np.ma.isMaskedArray(data)
        return is_array and data.flags.writeable and super().is_writable_float(data)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def take_rows(self, array: Array, index: Array) -> Array:
        return array[index]  # `take` would first copy all of a strided array

    def accumulate(self, total: Array, part: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.add(total, part, out=total)

    def column_norms(self, array: Array) -> Array:
        return np.sqrt(np.einsum("ij,ij->j", array, array))

    def thread_count(self) -> int:
        return threads.thread_count()

    def machine_share(self) -> float:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(1.0, self.thread_count() / (cores or 1))

    def parallel(self) -> AbstractContextManager[object]:
        return threads.pool()

    def map(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Result], object],
        in_flight: int,
    ) -> None:
        if in_flight > 1 and self.thread_count() > 1:
            threads.map_in_order(work, items, collect, in_flight)
        else:
            super().map(work, items, collect, in_flight)

    def _by_pieces(
        self,
        work: Callable[[slice], Result],
        collect: Callable[[Result], object],
        height: int,
        work_per_row: int,
    ) -> None:
        rows = max(256, _PIECE_WORK // max(work_per_row, 1))
        pieces = [slice(start, start + rows) for start in range(0, height, rows)]
        self.map(work, pieces, collect, min(len(pieces), 2 * self.thread_count()))

    def matmul(self, tall: Array, small: Array) -> Array:
        small = np.ascontiguousarray(small)
        if len(tall) * small.size <= _PIECE_WORK:
            return tall @ small
        out = np.empty((len(tall), small.shape[1]), tall.dtype)
        self._by_pieces(
            lambda rows: np.matmul(tall[rows], small, out=out[rows]), id, len(tall), small.size
        )
        return out

    def inner(self, left: Array, right: Array) -> Array:
        if left.size * right.shape[1] <= _PIECE_WORK:
            return left.T @ right
        total = np.zeros((left.shape[1], right.shape[1]))
        self._by_pieces(
            lambda rows: left[rows].T @ right[rows], total.__iadd__, len(left), total.size
        )
        return total.astype(left.dtype, copy=False)

    def eigh(self, matrix: Array, count: int | None = None) -> tuple[Array, Array]:
        size = len(matrix)
        if count and 4 * count < size:
            values, vectors = lapack.call(
                scipy.linalg.eigh,
                matrix,
                subset_by_index=(size - count, size - 1),
                check_finite=False,
            )
            if len(values) == count:  # LAPACK returns too few from a tight cluster
                return values[::-1].copy(), vectors[:, ::-1].copy()
        values, vectors = self.lapack("eigh", matrix)
        return values[::-1][:count].copy(), vectors[:, ::-1][:, :count].copy()

    def lapack(self, name: str, *arrays: Array, **options: Any) -> Any:
        return lapack.call(getattr(np.linalg, name), *arrays, **options)

    def triangular_factor(self, tall: Array) -> Array:
        return self.lapack("qr", tall, mode="r")

    def pack(self, block: Array) -> Array:
        if host.is_sparse(block):
            return _csr_arrays(block)
        height, width = block.shape
        packed = np.zeros((width, -(-height // 16) * 16), block.dtype)
        packed[:, :height] = block.T
        return packed

    def distance_tile(
        self,
        left: Array,
        right: Array,
        out: Array,
        absolute: bool,
        gamma: float | None = None,
        offset: float = 0.0,
    ) -> None:
        if not isinstance(left, tuple):
            decay = gamma is not None
            gram_kernels.distance_tile(out.dtype)(
                left, right, out, absolute, decay, gamma or 0.0, offset
            )
            return
        sparse_kernels.distance_tile(out.dtype)(*left, *right, absolute, out)
        if gamma is not None:
            no_row_terms, no_column_terms = (np.zeros(size, out.dtype) for size in out.shape)
            self.exp_tile(out, -gamma, no_row_terms, no_column_terms, offset)

    def inner_tile(self, left: Array, right: Array, out: Array) -> None:
        if host.is_sparse(left):
            out[...] = (left @ right.T).toarray()
        else:
            with np.errstate(all="ignore"):
                np.matmul(left, right.T, out=out)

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

    def survey_tile(self, tile: Array, opposite: Array | None) -> tuple[float, float, float]:
        mirrored = tile = _unit_stride(tile)
        if opposite is not None:
            mirrored = np.empty(tile.shape, tile.dtype)
            self.mirror_tile(opposite, mirrored)
        lanes = np.empty((4, gram_kernels.ROW_BYTES // tile.itemsize), tile.dtype)
        gram_kernels.survey_tile(tile.dtype)(tile, mirrored, lanes)
        least, negated_most, negated_gap, zero_or_nan = map(float, lanes.min(axis=1))
        return least, -negated_most, zero_or_nan - negated_gap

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

    def scatter(self, block: Array) -> Array:
        if block.size * block.shape[1] < 100 * _PIECE_WORK:
            return super().scatter(block)
        with threads.blas_threads():
            return super().scatter(block)

    def shifted_scatter(self, block: Array, origin: Array, dtype: Precision) -> Array:
        width = block.shape[1]
        if width > row_kernels.WIDEST_SCATTER:
            return super().shifted_scatter(block, origin, dtype)
        block, total = _unit_stride(self.cast(block, dtype)), np.zeros((width, width))
        row_kernels.shifted_scatter(block.dtype)(block, _unit_stride(origin), total)
        return total

    def shifted_product(self, block: Array, origin: Array, vectors: Array, out: Array) -> bool:
        if (
            vectors.shape[1] > row_kernels.MOST_VECTORS
            or not block.dtype == vectors.dtype == out.dtype
        ):
            return super().shifted_product(block, origin, vectors, out)
        product = row_kernels.shifted_product(out.dtype)
        return product(_unit_stride(block), _unit_stride(origin), _unit_stride(vectors), out)

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        if host.is_sparse(block):
            return host.sparse_column_moments(block, weights)
        if weights is not None:
            return super().column_moments(block, weights)
        out = np.zeros((4, block.shape[1]))
        plain_kernels.column_moments(block.dtype)(_unit_stride(block), out)
        return tuple(out)
