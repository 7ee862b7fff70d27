"""Compiling a kernel with Numba, and launching it straight through the driver.

Numba's own launch takes the host some twenty times as long as an operation of CuPy.
"""

import ctypes
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from lowdim.backends.cuda.variants import Variant
from lowdim.backends.kernel_cache import compile_cached, source_digest
from lowdim.backends.precision import Array
from lowdim.backends.setting import Setting

_SOURCES = source_digest("cuda")
_NUMBERS: dict[str, Any] = {
    "float32": ctypes.c_float,
    "float64": ctypes.c_double,
    "int64": ctypes.c_int64,
}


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


class Launcher:
    """A kernel that is loaded on the GPU with that `index`.

    `layout(array)` gives an array's address and its strides in bytes, and `stream()` the address
    of the current stream.
    """

    def __init__(
        self,
        variant: Variant,
        index: int,
        layout: Callable[[Array], tuple[int, tuple[int, ...]]],
        stream: Callable[[], int],
    ) -> None:
        self._arguments = variant.arguments
        self._layout = layout
        self._stream = stream
        self._driver = import_module("cuda.bindings.driver")
        self._call("cuInit", 0)
        (device,) = self._call("cuDeviceGet", index)
        (self._context,) = self._call("cuDevicePrimaryCtxRetain", device)
        self._call("cuCtxSetCurrent", self._context)
        (compiled,) = _compile(variant).overloads.values()
        self._function = compiled.library.get_cufunc()

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        """The results of one of the driver's functions."""
        status, *results = getattr(self._driver, name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"CUDA's {name} failed: {status.name}")
        return results

    def __call__(self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
        words = []
        for kind, value in zip(self._arguments, arguments, strict=True):
            if not kind.rank:
                words.append(_NUMBERS[kind.dtype](value))
                continue
            # Numba passes an array as two unused pointers, and then these.
            address, strides = self._layout(value)
            fields = (math.prod(value.shape), value.itemsize, address, *value.shape, *strides)
            words += map(ctypes.c_int64, (0, 0, *fields))
        pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
        # A thread has no context until its array library first needs one.
        self._call("cuCtxSetCurrent", self._context)
        self._call(
            "cuLaunchKernel",
            int(self._function.handle),
            *(*grid, 1, 1)[:3],
            *(*block, 1, 1)[:3],
            0,
            self._stream(),
            ctypes.addressof(pointers),
            0,
        )


def _compile(variant: Variant) -> Any:
    compilers = [import_module(name).__version__ for name in ("numba", "numba_cuda")]
    from numba import cuda

    from lowdim.backends.cuda.specialise import specialise

    function, signature, fastmath = specialise(variant)
    target = (cuda.runtime.get_version(), cuda.get_current_device().compute_capability)
    key = (_SOURCES, compilers, target, variant)
    with ROW_STACK:
        return compile_cached(cuda.jit, function, signature, key, fastmath=fastmath, lto=False)
