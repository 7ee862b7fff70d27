"""The back end for any array API library. Its kernels are the oracles of their faster twins."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from lowdim.backends.memory import free_host_memory
from lowdim.backends.precision import Array, Precision

Item = TypeVar("Item")
Result = TypeVar("Result")


class Backend:
    """An array namespace and a device. Kernels that take `out` fill it and return nothing."""

    #: Rows and columns of a tile.
    tile_edge = 1024
    #: Most features at which coordinate differences are as fast as a matrix product.
    direct_features = 2
    #: Tile-sized arrays that one thread may hold at once.
    tile_copies = 5
    #: Rounding error of a product with a tile, in units of the entries' own.
    product_error = 2

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Backend) and (self.xp, self.device) == (other.xp, other.device)

    def __hash__(self) -> int:
        return hash(self.xp)

    def __str__(self) -> str:
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.device}"

    # Arrays

    def adopt(self, data: Any, name: str) -> Array:
        """A user's array, checked to hold real numbers."""
        if not self.xp.isdtype(data.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"{name} has dtype {data.dtype}. Convert it to real numbers.")
        return data.detach() if array_api_compat.is_torch_array(data) else data

    def precision_of(self, array: Array) -> Precision:
        return "float32" if array.dtype == self.xp.float32 else "float64"

    def asarray(self, values: Any, dtype: str = "float64") -> Array:
        """Host values, on this device."""
        return self.xp.asarray(np.array(values, dtype=dtype), device=self.device)

    def to_host(self, array: Array) -> Array:
        if array_api_compat.is_cupy_array(array):
            return array.get()
        if array_api_compat.is_torch_array(array):
            return array.detach().cpu().numpy()
        return np.from_dlpack(self.xp.asarray(array, device=self._default_device()))

    def _default_device(self) -> Any:
        return self.xp.__array_namespace_info__().default_device()

    def cast(self, array: Array, dtype: str = "float64") -> Array:
        """`array` itself if it already has that dtype."""
        return self.xp.astype(array, getattr(self.xp, dtype), copy=False)

    def narrow(self, array: Array, dtype: Precision) -> Array:
        """`cast`, for callers that check the result for overflow."""
        with np.errstate(all="ignore"):
            return self.cast(array, dtype)

    def is_writable_float(self, data: Any) -> bool:
        return data.dtype in (self.xp.float32, self.xp.float64)

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def zeros(self, shape: int | tuple[int, ...], dtype: Precision = "float64") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def empty(self, shape: int | tuple[int, ...], dtype: Precision = "float64") -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.xp.float64, device=self.device)

    def indices(self, selection: slice | Array) -> Array:
        """A slice or an index array, as an index array."""
        if not isinstance(selection, slice):
            return selection
        start, stop = selection.start, selection.stop
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.device)

    def take_rows(self, array: Array, index: Array) -> Array:
        return self.xp.take(array, index, axis=0)

    def keep_columns(self, array: Array, mask: Array) -> Array:
        """The entries along the last axis where `mask` is true."""
        return self.xp.take(array, self.xp.nonzero(mask)[0], axis=array.ndim - 1)

    def accumulate(self, total: Array, part: Array) -> Array:
        """Add `part`, of any precision, to the float64 `total` in place."""
        total += self.cast(part)
        return total

    def resize_columns(self, array: Array, count: int) -> Array:
        """`count` entries along the last axis: cut short, or filled up with zeros."""
        if count == array.shape[-1]:
            return array
        resized, kept = self.zeros((*array.shape[:-1], count)), min(count, array.shape[-1])
        resized[..., :kept] = array[..., :kept]
        return resized

    def column_sums(self, array: Array) -> Array:
        """As a product, which is several times as fast as a sum down short rows."""
        return self.xp.ones(array.shape[0], dtype=array.dtype, device=self.device) @ array

    def column_norms(self, array: Array) -> Array:
        return self.xp.sqrt(self.xp.sum(array * array, axis=0))

    def reciprocal(self, values: Array) -> Array:
        """1 / values where they are positive, and zero elsewhere."""
        positive = values > 0
        return self.xp.where(positive, 1 / self.xp.where(positive, values, 1.0), 0.0)

    def all_finite(self, array: Array) -> bool:
        return bool(self.xp.all(self.xp.isfinite(array)))

    def peak(self, array: Array) -> float:
        """The largest magnitude, or NaN if there is one."""
        if 0 in array.shape:
            return 0.0
        return max(float(self.xp.max(array)), -float(self.xp.min(array)))

    # Threads and memory

    def free_memory(self) -> int:
        return free_host_memory()

    def thread_count(self) -> int:
        return 1

    def machine_share(self) -> float:
        """The part of the machine that this process is meant to use."""
        return 1.0

    def parallel(self) -> AbstractContextManager[object]:
        """A stretch of work whose steps share one set of threads."""
        return nullcontext()

    def map(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Result], object],
        in_flight: int,
    ) -> None:
        """Collect the result of `work` on each item, in order, holding `in_flight` at most."""
        for item in items:
            collect(work(item))

    # Linear algebra

    def matmul(self, tall: Array, small: Array) -> Array:
        return tall @ small

    def inner(self, left: Array, right: Array) -> Array:
        """left.T @ right, for two tall arrays."""
        return left.T @ right

    def eigh(self, matrix: Array, count: int | None = None) -> tuple[Array, Array]:
        """Eigenpairs of a symmetric matrix, largest first: all, or the first `count`."""
        values, vectors = self.xp.linalg.eigh(matrix)
        return self.xp.flip(values)[:count], self.xp.flip(vectors, axis=1)[:, :count]

    def lapack(self, name: str, *arrays: Array, **options: Any) -> Any:
        """A function of `xp.linalg`, on matrices that may be large."""
        return getattr(self.xp.linalg, name)(*arrays, **options)

    def cholesky(self, matrix: Array) -> Array | None:
        """The lower factor, or None if the matrix is not positive definite."""
        try:
            root = self.xp.linalg.cholesky(matrix)
        except (ValueError, RuntimeError):  # each library's LinAlgError is one of these
            return None
        return root if self.all_finite(root) else None

    def triangular_factor(self, tall: Array) -> Array:
        """R of a QR decomposition."""
        return self.lapack("qr", tall)[1]

    # Kernels on tiles

    def pack(self, block: Array) -> Array:
        """Rows in the layout that `distance_tile` reads."""
        return self.copy(block.T)

    def distance_tile(
        self,
        left: Array,
        right: Array,
        out: Array,
        absolute: bool,
        gamma: float | None = None,
        offset: float = 0.0,
    ) -> None:
        """s = sum of squared or absolute differences; given gamma, exp(-gamma s) - offset."""
        out[...] = 0.0
        for feature in range(left.shape[0]):
            gap = left[feature, :][:, None] - right[feature, :][None, :]
            out += self.xp.abs(gap) if absolute else gap * gap
        if gamma is not None:
            self._exponentiate(out * -gamma, out, offset)

    def inner_tile(self, left: Array, right: Array, out: Array) -> None:
        """left @ right.T."""
        out[...] = left @ right.T

    def exp_tile(
        self, tile: Array, scale: float, row_terms: Array, column_terms: Array, offset: float
    ) -> None:
        """exp(min(scale t - row term - column term, 0)) - offset, in place."""
        exponent = tile * scale - (row_terms[:, None] + column_terms[None, :])
        self._exponentiate(self.xp.clip(exponent, max=0.0), tile, offset)

    def _exponentiate(self, exponent: Array, out: Array, offset: float) -> None:
        out[...] = self.xp.expm1(exponent) if offset else self.xp.exp(exponent)

    def tanh_tile(self, tile: Array, gamma: float, coef0: float) -> None:
        """tanh(gamma t + coef0), in place."""
        tile[...] = self.xp.tanh(tile * gamma + coef0)

    def power_tile(self, tile: Array, gamma: float, coef0: float, degree: float) -> None:
        """(gamma t + coef0) ** degree, in place."""
        with np.errstate(all="ignore"):  # callers report values that are not finite
            tile[...] = (tile * gamma + coef0) ** degree

    def square_tile(self, distances: Array, out: Array) -> None:
        """-d^2 / 2, which centring turns into inner products. `out` may be `distances`."""
        out[...] = distances * distances * -0.5

    def condensed_entries(self, condensed: Array, size: int, rows: Array, columns: Array) -> Array:
        """Entries of the matrix whose strict upper triangle is `condensed`, row by row."""
        xp = self.xp
        low = xp.minimum(rows[:, None], columns[None, :])
        high = xp.maximum(rows[:, None], columns[None, :])
        position = low * (2 * size - low - 3) // 2 + high - 1
        entries = condensed[xp.clip(position, min=0)]
        return xp.where(low == high, xp.zeros_like(entries), entries)

    def condensed_tile(self, condensed: Array, size: int, rows: slice, columns: slice) -> Array:
        """`condensed_entries` for consecutive rows and columns."""
        return self.condensed_entries(condensed, size, self.indices(rows), self.indices(columns))

    def survey_tile(self, tile: Array, opposite: Array | None) -> tuple[float, float, float]:
        """The range of the entries and 0, and the largest |tile - opposite.T|.

        The three are all finite only if the tiles are.
        """
        with np.errstate(all="ignore"):
            gap = 0.0 if opposite is None else self.peak(tile - opposite.T)
        return min(float(self.xp.min(tile)), 0.0), max(float(self.xp.max(tile)), 0.0), gap

    def tile_sums(self, tile: Array) -> tuple[Array, Array]:
        """Row sums and column sums, in float64."""
        wide = self.cast(tile)
        with np.errstate(all="ignore"):
            return self.xp.sum(wide, axis=1), self.xp.sum(wide, axis=0)

    def center_tile(self, tile: Array, row_terms: Array, column_terms: Array, out: Array) -> None:
        """t - row term - column term, in float64 and rounded once. `out` may be `tile`."""
        centred = self.cast(tile) - (row_terms[:, None] + column_terms[None, :])
        out[...] = self.narrow(centred, self.precision_of(out))

    def mirror_tile(self, tile: Array, out: Array) -> None:
        out[...] = tile.T

    def vector_step(self, dtype: Precision) -> int:
        """`add_products` takes vectors in multiples of this many."""
        return 1

    def add_product(self, tile: Array, vectors: Array, total: Array) -> None:
        """total += tile @ vectors."""
        with np.errstate(all="ignore"):
            total += tile @ vectors

    def add_products(
        self, tile: Array, right: Array, row_total: Array, left: Array, column_total: Array
    ) -> None:
        """row_total += tile @ right, and column_total += tile.T @ left."""
        Backend.add_product(self, tile, right, row_total)
        Backend.add_product(self, tile.T, left, column_total)

    # Kernels on row blocks

    def sparse_product(self, block: Array, vectors: Array, transposed: bool = False) -> Array:
        """block @ vectors, or block.T @ vectors, for a CSR block; all in float64."""
        return (block.T if transposed else block) @ vectors

    def shift(self, block: Array, origin: Array, dtype: Precision) -> Array:
        """block - origin, in float64 and rounded once to `dtype`."""
        with np.errstate(all="ignore"):
            return self.cast(self.cast(block) - origin, dtype)

    def shifted_sums(self, block: Array, origin: Array) -> Array:
        """Column sums of block - origin, in float64."""
        with np.errstate(all="ignore"):
            return self.xp.sum(self.cast(block) - origin, axis=0)

    def scatter(self, block: Array) -> Array:
        """block.T @ block."""
        with np.errstate(all="ignore"):
            return block.T @ block

    def shifted_scatter(self, block: Array, origin: Array, dtype: Precision) -> Array:
        """The scatter of block - origin, with products in `dtype`."""
        return self.scatter(self.shift(block, origin, dtype))

    def shifted_product(self, block: Array, origin: Array, vectors: Array, out: Array) -> bool:
        """(block - origin) @ vectors, in the vectors' precision. Returns whether it is finite."""
        with np.errstate(all="ignore"):
            product = self.shift(block, origin, self.precision_of(vectors)) @ vectors
        out[...] = self.narrow(product, self.precision_of(out))
        return self.all_finite(out)

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        """Per column, NaN apart: weight, an entry, the mean less that entry, squared deviations."""
        xp = self.xp
        values = self.cast(block)
        seen = ~xp.isnan(values)
        share = self.cast(seen) if weights is None else self.cast(seen) * weights[:, None]
        values = xp.where(seen, values, 0.0)
        origin = xp.take_along_axis(values, xp.argmax(share, axis=0)[None, :], axis=0)[0, :]
        weight = xp.sum(share, axis=0)
        with np.errstate(all="ignore"):
            gaps = xp.where(seen, values - origin, 0.0)
            offset = xp.sum(share * gaps, axis=0) / xp.where(weight > 0, weight, 1.0)
            return weight, origin, offset, xp.sum(share * (gaps - offset) ** 2, axis=0)
