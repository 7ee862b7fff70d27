"""An array library and a device: arrays, memory, threads and linear algebra, in the array API."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat
import numpy as np

from lowdim.backends.memory import free_host_memory
from lowdim.backends.precision import Array, Precision


def transferable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which NumPy data go to another library, with no digit lost that we use."""
    is_odd_float = dtype.kind == "f" and dtype.itemsize != 4
    return np.dtype(np.float64) if is_odd_float else dtype.newbyteorder("=")


class Arrays:
    #: Whether reading a value waits for queued work, so that loops must not do it.
    is_asynchronous = True
    #: For the steps on a block of rows: within the cache, and enough to hide Python's cost.
    block_bytes = 2**23
    #: Speed, in cores of a CPU.
    speed = 1

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arrays) and (self.xp, self.device) == (other.xp, other.device)

    def __hash__(self) -> int:
        return hash(self.xp)

    def __str__(self) -> str:
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.device}"

    # Arrays

    def adopt(self, data: Any, name: str) -> Array:
        """A user's array, checked to hold real numbers."""
        if not self.xp.isdtype(data.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"{name} has dtype {data.dtype}. Convert it to real numbers.")
        if not array_api_compat.is_torch_array(data):
            return data
        if str(data.layout) != "torch.strided":
            raise ValueError(f"{name} is a sparse tensor. Pass a dense one, or a SciPy matrix.")
        return data.detach()

    def precision_of(self, array: Array) -> Precision:
        return "float32" if array.dtype == self.xp.float32 else "float64"

    def asarray(self, values: Any, dtype: str = "float64") -> Array:
        """Host values, on this device."""
        return self.upload(np.array(values, dtype=dtype))

    def upload(self, array: Array, *, again: bool = False) -> Array:
        """A NumPy array, on this device. `again` announces another of the same size."""
        array = np.require(array, transferable(array.dtype), ["C", "W"])
        return self.xp.asarray(array, device=self.device)

    def to_host(self, array: Array) -> Array:
        if array_api_compat.is_cupy_array(array):
            return array.get()
        if array_api_compat.is_torch_array(array):
            is_foreign = array.dtype == self.xp.bfloat16
            return (array.double() if is_foreign else array).numpy(force=True)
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

    def transposed(self, array: Array) -> Array:
        """A copy with rows that are contiguous. `copy` may keep the order in memory."""
        result = self.xp.empty(array.T.shape, dtype=array.dtype, device=self.device)
        result[...] = array.T
        return result

    def zeros(self, shape: int | tuple[int, ...], dtype: Precision = "float64") -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def empty(self, shape: int | tuple[int, ...], dtype: str = "float64") -> Array:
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
        return self.xp.take(array, self.cast(index, "int64"), axis=0)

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
        return self.xp.sqrt(self.column_sums(array * array))

    def row_squares(self, array: Array) -> Array:
        return self.xp.sum(array * array, axis=1)

    def wide_row_squares(self, array: Array) -> Array:
        """In float64."""
        return self.row_squares(self.cast(array))

    def at_least(self, values: Array, bound: float) -> Array:
        """Keeps NaN. CuPy's `clip`, as the array API wraps it, waits for the device."""
        return self.xp.where(values < bound, bound, values)

    def reciprocal(self, values: Array) -> Array:
        """1 / values where they are positive, and zero elsewhere."""
        positive = values > 0
        return self.xp.where(positive, 1 / self.xp.where(positive, values, 1.0), 0.0)

    def finiteness(self, array: Array) -> Array:
        """`all_finite`, left on the device."""
        return self.xp.all(self.xp.isfinite(array))

    def all_finite(self, array: Array) -> bool:
        return bool(self.finiteness(array))

    def magnitude(self, array: Array) -> Array:
        """`peak`, left on the device."""
        return self.xp.maximum(self.xp.max(array), -self.xp.min(array))

    def peak(self, array: Array) -> float:
        """The largest magnitude, or NaN if there is one."""
        return 0.0 if 0 in array.shape else abs(float(self.magnitude(array)))

    # Threads and memory

    def free_memory(self) -> int:
        return free_host_memory()

    def is_out_of_memory(self, error: Exception) -> bool:
        """Whether a job that ended with `error` may succeed with a smaller budget."""
        return False

    def activate(self) -> AbstractContextManager[object]:
        """All work on this back end's arrays happens inside."""
        return nullcontext()

    def wait(self) -> None:
        """Until this thread's queued work is done, so that other threads can read its results."""

    def thread_count(self) -> int:
        return 1

    def machine_share(self) -> float:
        """The part of the machine that this process is meant to use."""
        return 1.0

    def parallel(self, count: int | None = None) -> AbstractContextManager[object]:
        """A stretch of work whose steps share one set of threads, by default BLAS's number."""
        return nullcontext()

    def map[Item, Result](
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
        values, vectors = self.lapack("eigh", matrix)
        return self.xp.flip(values)[:count], self.xp.flip(vectors, axis=1)[:, :count]

    def lapack(self, name: str, *arrays: Array, **options: Any) -> Any:
        """A function of `xp.linalg`, on matrices that may be large."""
        return getattr(self.xp.linalg, name)(*arrays, **options)

    def cholesky(self, matrix: Array) -> Array | None:
        """The lower factor, or None if the matrix is not positive definite."""
        try:
            root = self.lapack("cholesky", matrix)
        except (ValueError, RuntimeError) as error:
            if not type(error).__name__.endswith("LinAlgError"):  # each library has its own
                raise
            return None
        return root if self.all_finite(root) else None

    def triangular_inverse(self, lower: Array) -> Array:
        return self.lapack("inv", lower)

    def triangular_factor(self, tall: Array) -> Array:
        """R of a QR decomposition."""
        return self.lapack("qr", tall)[1]
