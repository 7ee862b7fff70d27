"""The calls that only a real GPU answers: devices, streams, memory, compiling and launching."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from lowdim.backends.cuda import cublas
from lowdim.backends.cuda.launcher import Launcher
from lowdim.backends.cuda.uploader import Uploader
from lowdim.backends.cuda.variants import Variant
from lowdim.backends.precision import Array
from lowdim.backends.setting import Setting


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

    @abstractmethod
    def layout(self, array: Array) -> tuple[int, tuple[int, ...]]:
        """An array's address, and its strides in bytes."""

    def multiply(self, left: Array, right: Array, out: Array) -> None:
        """out = left @ right, for matrices or equally long stacks of them."""
        out[...] = left @ right

    def compile(self, variant: Variant) -> Callable[..., None]:
        """The kernel, as a function of its grid, its block and its arguments."""
        return Launcher(variant, self.index, self.layout, self.stream)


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

    def layout(self, array: Array) -> tuple[int, tuple[int, ...]]:
        return array.data.ptr, array.strides

    def multiply(self, left: Array, right: Array, out: Array) -> None:
        if not cublas.multiply(self._cupy, left, right, out):
            super().multiply(left, right, out)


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

    def layout(self, array: Array) -> tuple[int, tuple[int, ...]]:
        return array.data_ptr(), tuple(step * array.itemsize for step in array.stride())

    def multiply(self, left: Array, right: Array, out: Array) -> None:
        self._torch.matmul(left, right, out=out)
