"""NumPy with the portable kernels: its containers, threads and LAPACK."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import combinations
from typing import Any

import numpy as np
import scipy.linalg

from lowdim.backends import blas, buffers, host, pages, sparse_groups, threads
from lowdim.backends.containers import as_table
from lowdim.backends.cpu import lapack
from lowdim.backends.portable import Backend
from lowdim.backends.precision import Array, Precision
from lowdim.backends.tables import whole

# Multiply-adds in one thread's piece of a tall matrix product.
_PIECE_WORK = 8_000_000
# A sparse column whose variance is below this share of its squared mean has few zeros, and sums
# about zero lose its digits.
_OFFSET_SHARE = 1e-6


class NumpyBackend(Backend):
    is_asynchronous = False
    tile_edge = 528  # a multiple of the kernels' steps, and far from a power of two

    def __init__(self) -> None:
        super().__init__(np, "cpu")

    def adopt(self, data: Any, name: str) -> Array:
        return whole(as_table(data, name))

    def precision_of(self, array: Array) -> Precision:
        return "float32" if array.dtype.type is np.float32 else "float64"

    def upload(self, array: Array, *, again: bool = False) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def cast(self, array: Array, dtype: str = "float64") -> Array:
        return array.astype(dtype, copy=False)

    def empty(self, shape: int | tuple[int, ...], dtype: str = "float64") -> Array:
        return buffers.empty(shape, dtype)

    def is_writable_float(self, data: Any) -> bool:
        is_array = isinstance(data, np.ndarray) and not np.ma.isMaskedArray(data)
        return is_array and data.flags.writeable and super().is_writable_float(data)

    def copy(self, array: Array) -> Array:
        if not (type(array) is np.ndarray and array.nbytes > 2**23 and array.flags.c_contiguous):
            return array.copy()
        out = np.empty_like(array)
        pieces = list(zip(*(np.array_split(each, 8) for each in (out, array)), strict=True))
        self.map(lambda pair: np.copyto(*pair), pieces, id, len(pieces))
        return out

    def take_rows(self, array: Array, index: Array) -> Array:
        return pages.take_rows(array, index)  # `take` would first copy all of a strided array

    def accumulate(self, total: Array, part: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.add(total, part, out=total)

    def column_norms(self, array: Array) -> Array:
        return np.sqrt(np.einsum("ij,ij->j", array, array))

    def row_squares(self, array: Array) -> Array:
        if host.is_sparse(array):
            return host.sparse_row_squares(array)
        return (
            np.vecdot(array, array) if array.shape[1] > 32 else np.einsum("ij,ij->i", array, array)
        )

    def at_least(self, values: Array, bound: float) -> Array:
        return np.maximum(values, bound)

    def magnitude(self, array: Array) -> Array:
        return max(array.max(), -array.min())

    def thread_count(self) -> int:
        return threads.thread_count()

    def machine_share(self) -> float:
        return min(1.0, self.thread_count() / blas.core_count())

    def parallel(self, count: int | None = None) -> AbstractContextManager[object]:
        return threads.pool(count)

    def map[Item, Result](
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

    def _by_pieces[Result](
        self,
        work: Callable[[slice], Result],
        collect: Callable[[Result], object],
        height: int,
        work_per_row: int,
    ) -> None:
        rows = max(256, _PIECE_WORK // max(work_per_row, 1))
        if height <= rows:
            collect(work(slice(0, height)))
            return
        rows = -(-height // (2 * -(-height // (2 * rows))))  # an even number of equal pieces
        pieces = [slice(start, start + rows) for start in range(0, height, rows)]
        self.map(work, pieces, collect, min(len(pieces), 2 * self.thread_count()))

    def matmul(self, tall: Array, small: Array) -> Array:
        small = np.ascontiguousarray(small)
        out = buffers.empty((len(tall), small.shape[1]), np.result_type(tall, small))
        self._by_pieces(
            lambda rows: self._product(tall[rows], small, out[rows]), id, len(tall), small.size
        )
        return out

    def _product(self, tall: Array, small: Array, out: Array) -> None:
        np.matmul(tall, small, out=out)

    def inner(self, left: Array, right: Array) -> Array:
        if left.size * right.shape[1] <= _PIECE_WORK:
            return self._inner(left, right).astype(left.dtype, copy=False)
        total = np.zeros((left.shape[1], right.shape[1]))
        self._by_pieces(
            lambda rows: self._inner(left[rows], right[rows]), total.__iadd__, len(left), total.size
        )
        return total.astype(left.dtype, copy=False)

    def _inner(self, left: Array, right: Array) -> Array:
        return left.T @ right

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
        if name == "svd" and arrays[0].shape[0] < arrays[0].shape[1]:  # LAPACK is slow on wide ones
            left, values, right = self.lapack(name, arrays[0].T, **options)
            return right.T, values, left.T
        return lapack.call(getattr(np.linalg, name), *arrays, **options)

    def triangular_inverse(self, lower: Array) -> Array:
        return scipy.linalg.lapack.dtrtri(lower.T, lower=False)[0].T

    def triangular_factor(self, tall: Array) -> Array:
        return self.lapack("qr", tall, mode="r")

    def pack(self, block: Array) -> Array:
        return super().pack(block.toarray() if host.is_sparse(block) else block)

    def inner_tile(self, left: Array, right: Array, out: Array) -> None:
        if host.is_sparse(left):
            out[...] = (left @ right.T).toarray()
        else:
            with np.errstate(all="ignore"):
                np.matmul(left, right.T, out=out)

    def scatter(self, block: Array, other: Array | None = None) -> Array:
        if other is not None:
            with np.errstate(all="ignore"):
                return self._inner(block, other)
        width, count = block.shape[1], self.thread_count()
        if count == 1 or block.size * width < 10 * _PIECE_WORK or width < 64 * count:
            return super().scatter(block)
        # In tiles on our own threads, since BLAS's would go on spinning beside the next step.
        out, edge = (
            np.empty((width, width), block.dtype),
            -(-width // math.ceil((2 * count) ** 0.5)),
        )
        sides = [slice(start, start + edge) for start in range(0, width, edge)]

        def fill(place: tuple[slice, slice]) -> None:
            down, across = place
            self.inner_tile(block[:, down].T, block[:, across].T, out[place])
            if down != across:
                self.mirror_tile(out[place], out[across, down])

        places = [*combinations(sides, 2), *zip(sides, sides, strict=True)]
        self.map(fill, places, id, len(places))
        return out

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        if not host.is_sparse(block):
            return super().column_moments(block, weights)
        moments = host.sparse_column_moments(block, weights)
        weight, mean, _, squares = moments
        with np.errstate(all="ignore"):
            columns = np.flatnonzero(squares < _OFFSET_SHARE * weight * mean**2)
        if len(columns):
            exact = super().column_moments(block[:, columns].toarray(), weights)
            for moment, part in zip(moments, exact, strict=True):
                moment[columns] = part
        return moments

    def squared_distances(self, block: Array, centres: Array, transposed: bool = False) -> Array:
        if not host.is_sparse(block):
            return super().squared_distances(block, centres, transposed)
        lengths = self.row_squares(centres)
        squares = self.sparse_product(block, -2 * centres.T) + lengths
        squares += self.row_squares(block)[:, None]
        is_doubtful = squares < sparse_groups.CANCELLED * lengths
        sparse_groups.retake_squares(block, centres, is_doubtful, squares)
        return squares.T if transposed else squares

    def _sparse_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> tuple[Array, Array]:
        return sparse_groups.shifted_sums(block, labels, origins, weights, count)

    def group_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> Array:
        if not host.is_sparse(block):
            return super().group_sums(block, labels, origins, weights, count)
        totals = np.bincount(labels, weights, count)[:, None]
        sums, filled = self._sparse_sums(block, labels, origins, weights, count)
        # For the absent entries. Both add the weights in one order, so a full column has none.
        filled -= totals
        filled *= origins
        sums += filled
        return np.hstack([sums, totals])
