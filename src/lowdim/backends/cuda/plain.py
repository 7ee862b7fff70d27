"""A GPU with the portable kernels: its sizes, its memory, and sums that keep their digits."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from lowdim.backends.arrays import transferable
from lowdim.backends.cpu.plain import NumpyBackend
from lowdim.backends.cuda.runtime import Runtime
from lowdim.backends.portable import Backend
from lowdim.backends.precision import Array

# Terms that one float32 matrix product may add up.
_RUN = 512
# cuSOLVER's SVD is reported to be wrong from 19,000 rows, and its eigh fails near 25,000.
_MOST_SOLVER_ENTRIES = 16_384**2
# Along each side of a fused tile whose kernel has failed: few launches, and little memory.
_FALLBACK_PIECES = 16
# An array of this size comes to the host as fast as one number, and is judged without a launch.
_SMALL_ENTRIES = 1024

_HOST = NumpyBackend()


class GpuBackend(Backend):
    tile_edge = 8192
    # A pass over such a block takes a millisecond, which hides the launches around it.
    block_bytes = 2**32
    speed = 100
    dense_size = 1536

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.xp, runtime.device)
        self.runtime = runtime

    def activate(self) -> AbstractContextManager[object]:
        return self.runtime.activate()

    def free_memory(self) -> int:
        return self.runtime.free_memory()

    def is_out_of_memory(self, error: Exception) -> bool:
        """Each library has its own class, and cuBLAS, cuSOLVER and the driver only a text."""
        text = f"{type(error).__name__} {error}".lower().replace("_", "").replace(" ", "")
        return any(sign in text for sign in ("outofmemory", "allocfailed"))

    def wait(self) -> None:
        with self.activate():
            self.runtime.mark().synchronize()

    def upload(self, array: Array, *, again: bool = False) -> Array:
        return self.runtime.upload(array, transferable(array.dtype), again)

    def map[Item, Result](
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        collect: Callable[[Result], object],
        in_flight: int,
    ) -> None:
        """Stays two items ahead of the GPU: it never idles, and Ctrl-C and progress are prompt."""
        marks = []
        for item in items:
            collect(work(item))
            marks.append(self.runtime.mark())
            if len(marks) > 2:
                marks.pop(0).synchronize()

    def lapack(self, name: str, *arrays: Array, **options: Any) -> Any:
        if np.prod(arrays[0].shape) <= _MOST_SOLVER_ENTRIES:
            return super().lapack(name, *arrays, **options)
        result = _HOST.lapack(name, *map(self.to_host, arrays), **options)
        return tuple(map(self.upload, result)) if isinstance(result, tuple) else self.upload(result)

    def _is_small(self, array: Array) -> bool:
        return math.prod(array.shape) <= _SMALL_ENTRIES

    def all_finite(self, array: Array) -> bool:
        if self._is_small(array):
            return _HOST.all_finite(self.to_host(array))
        return super().all_finite(array)

    def peak(self, array: Array) -> float:
        return _HOST.peak(self.to_host(array)) if self._is_small(array) else super().peak(array)

    def piece_edge(self, size: int) -> int:
        return max(super().piece_edge(size), -(-size // _FALLBACK_PIECES))

    # Matrix products, which read views in place

    def matmul(self, tall: Array, small: Array) -> Array:
        if tall.ndim != small.ndim or tall.ndim < 2 or tall.dtype != small.dtype:
            return tall @ small
        out = self.empty((*tall.shape[:-1], small.shape[-1]), self.precision_of(tall))
        self.runtime.multiply(tall, small, out)
        return out

    def inner_tile(self, left: Array, right: Array, out: Array) -> None:
        if left.dtype == right.dtype == out.dtype:
            self.runtime.multiply(left, right.T, out)
        else:
            super().inner_tile(left, right, out)

    def _runs(self, block: Array, length: int) -> tuple[Array, Array]:
        """The rows as a stack of runs, and those that are left over."""
        whole = block.shape[0] // length * length
        stack = self.xp.reshape(block[:whole, :], (whole // length, length, block.shape[1]))
        return stack, block[whole:, :] if whole < block.shape[0] else block[:0, :]

    def sum_parts(self, parts: Array) -> Array:
        """The sum of a stack of partial results, in float64."""
        return self.xp.sum(parts, axis=0, dtype=self.xp.float64)

    def scatter(self, block: Array, other: Array | None = None) -> Array:
        other = block if other is None else other
        # The runs' products then take a quarter of the larger operand's memory at most.
        length = max(_RUN, 4 * min(block.shape[1], other.shape[1]))
        if self.precision_of(block) == "float64" or block.shape[0] < 2 * length:
            return self.matmul(block.T, other)
        left, left_rest = self._runs(block, length)
        right, right_rest = self._runs(other, length)
        runs = left.shape[0]
        has_rest = left_rest.shape[0] > 0
        parts = self.empty((runs + has_rest, block.shape[1], other.shape[1]), "float32")
        self.runtime.multiply(left.mT, right, parts[:runs, ...])
        if has_rest:
            self.runtime.multiply(left_rest.T, right_rest, parts[runs, ...])
        return self.sum_parts(parts)

    def inner(self, left: Array, right: Array) -> Array:
        if left.ndim != 2 or right.ndim != 2:
            return super().inner(left, right)
        return self.cast(self.scatter(left, right), self.precision_of(left))

    def add_product(self, tile: Array, vectors: Array, total: Array) -> None:
        total += self.narrow(self.scatter(tile.T, vectors), self.precision_of(total))

    def shifted_sums(self, block: Array, origin: Array) -> Array:
        """Sums of float32 values are exact enough in float64 without the shift, and its copy."""
        xp = self.xp
        if self.precision_of(block) == "float64" or block.shape[0] < _RUN:
            return super().shifted_sums(block, origin)
        stack, rest = self._runs(block, _RUN)
        runs = xp.sum(stack, axis=1, dtype=xp.float64) - _RUN * origin
        return self.column_sums(runs) + super().shifted_sums(rest, origin)
