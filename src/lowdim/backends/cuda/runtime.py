"""The calls that only a real GPU answers: devices, streams, memory, compiling and launching."""

import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from lowdim.backends.cuda.uploader import Uploader
from lowdim.backends.cuda.variants import Variant
from lowdim.backends.kernel_cache import compile_cached, source_digest
from lowdim.backends.precision import Array
from lowdim.backends.setting import Setting

# Numba warns of smaller grids. The blocks that fill one up have nothing to do.
_SMALLEST_GRID = 128
_SOURCES = source_digest("cuda")


def _set_row_stack(function: Any) -> None:
    if function is None:
        del vars(np)["row_stack"]
    else:
        vars(np)["row_stack"] = function


#: numba-cuda 0.30 looks for this alias when it first compiles, and NumPy 2.5 has dropped it.
ROW_STACK = Setting(
    lambda: vars(np).get("row_stack"),
    _set_row_stack,
    vars(np).get("row_stack", lambda arrays: np.vstack(arrays)),
)


class Runtime(ABC):
    """One GPU, as one array library drives it."""

    xp: Any
    device: Any
    index: int

    @abstractmethod
    def __init__(self, index: int) -> None: ...

    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def activate(self) -> AbstractContextManager[object]:
        """Makes the GPU current, and has matrix products keep all the digits of float32."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes, with those that the library holds for reuse."""

    @abstractmethod
    def stream(self) -> int:
        """The address of the library's current stream."""

    @abstractmethod
    def mark(self) -> Any:
        """An event, whose `synchronize` waits for all that is queued on that stream by now."""

    @abstractmethod
    def upload(self, array: Array, dtype: np.dtype[Any], again: bool) -> Array: ...

    def compile(self, variant: Variant) -> Any:
        from numba import cuda

        from lowdim.backends.cuda.kernels import specialise

        function, signature, fastmath = specialise(variant)
        # Without numba-cuda, Numba's own CUDA target compiles.
        packages = [sys.modules.get(name) for name in ("numba", "numba_cuda")]
        compiler = [package.__version__ for package in packages if package]
        target = (cuda.runtime.get_version(), cuda.get_current_device().compute_capability)
        key = (_SOURCES, compiler, target, variant)
        with ROW_STACK:
            return compile_cached(cuda.jit, function, signature, key, fastmath=fastmath, lto=False)

    def launch(
        self, kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any
    ) -> None:
        from numba import cuda

        grid = (max(grid[0], -(-_SMALLEST_GRID // math.prod(grid[1:]))), *grid[1:])
        # The arrays were made on the same stream, so there is nothing to wait for.
        views = [
            value if np.isscalar(value) else cuda.as_cuda_array(value, sync=False)
            for value in arguments
        ]
        kernel[grid, block, cuda.external_stream(self.stream())](*views)


# By library: TensorFloat-32 keeps 10 bits, and users turn it on for their networks.
_FULL_FLOAT32: dict[str, Setting] = {}


class CupyRuntime(Runtime):
    def __init__(self, index: int) -> None:
        self._cupy = cupy = import_module("cupy")
        self.xp = import_module("array_api_compat.cupy")
        self.device, self.index = cupy.cuda.Device(index), index
        self._local = threading.local()
        core = cupy._core
        setting = Setting(
            lambda: core.get_compute_type(np.float32),
            lambda kind: core.set_compute_type(np.float32, kind),
            core._routines_linalg.COMPUTE_TYPE_DEFAULT,
        )
        self._full_float32 = _FULL_FLOAT32.setdefault("cupy", setting)

    def name(self) -> str:
        return self._cupy.cuda.runtime.getDeviceProperties(self.index)["name"].decode()

    @contextmanager
    def activate(self) -> Iterator[None]:
        # cuSOLVER's failures are otherwise silent.
        loud = import_module("cupyx").errstate(linalg="raise")
        with self._cupy.cuda.Device(self.index), loud, self._full_float32:
            if getattr(self._local, "uploader", None):
                yield
                return
            self._local.uploader = uploader = Uploader(self._cupy)
            try:
                yield
            finally:
                self._local.uploader = None
                uploader.close()

    def free_memory(self) -> int:
        with self.activate():
            pool = self._cupy.get_default_memory_pool()
            free = self._cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def stream(self) -> int:
        return self._cupy.cuda.get_current_stream().ptr

    def mark(self) -> Any:
        return self._cupy.cuda.get_current_stream().record()

    def upload(self, array: Array, dtype: np.dtype[Any], again: bool) -> Array:
        with self.activate():
            return self._local.uploader.upload(array, dtype, again)


class TorchRuntime(Runtime):
    def __init__(self, index: int) -> None:
        self._torch = torch = import_module("torch")
        self.xp = import_module("array_api_compat.torch")
        self.device, self.index = torch.device("cuda", index), index
        products = torch.backends.cuda.matmul
        is_recent = hasattr(products, "fp32_precision")  # from 2.9, where the other name may raise
        name, value = ("fp32_precision", "ieee") if is_recent else ("allow_tf32", False)
        setting = Setting(
            lambda: getattr(products, name), lambda new: setattr(products, name, new), value
        )
        self._full_float32 = _FULL_FLOAT32.setdefault("torch", setting)

    def name(self) -> str:
        return self._torch.cuda.get_device_name(self.index)

    @contextmanager
    def activate(self) -> Iterator[None]:
        torch = self._torch
        with torch.cuda.device(self.index), self._full_float32:  # noqa: SIM117
            with torch.autocast("cuda", enabled=False):
                yield

    def free_memory(self) -> int:
        cuda, index = self._torch.cuda, self.index
        cached = cuda.memory_reserved(index) - cuda.memory_allocated(index)
        return cuda.mem_get_info(index)[0] + cached

    def stream(self) -> int:
        return self._torch.cuda.current_stream(self.index).cuda_stream

    def mark(self) -> Any:
        return self._torch.cuda.current_stream(self.index).record_event()

    def upload(self, array: Array, dtype: np.dtype[Any], again: bool) -> Array:
        return self._torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(self.device)
