"""Compiling kernels: on first use, once for each precision, cached on disk where that can be."""

import zlib
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
from numba import types


def _argument_type(word: str, real: Any) -> Any:
    """In "in2 out1:f8 real", arrays are read or written, with their rank and fixed dtype."""
    kind, _, dtype = word.partition(":")
    scalars = {"real": real, "int": types.int64, "bool": types.boolean}
    if kind in scalars:
        return scalars[kind]
    # Any layout, so that views, Fortran order and read-only input share one compilation.
    element = getattr(types, dtype) if dtype else real
    return types.Array(element, int(kind[-1]), "A", readonly=kind.startswith("in"))


def kernel(signature: str, *, reorder: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """Turn a function into a map from a NumPy dtype to its compiled, `nogil` form.

    Keywords beside the dtype replace constants of its module.
    `reorder` lets sums be reordered, which vectorises them. NaN and inf keep their meaning.
    """

    def decorate(function: Any) -> Callable[..., Any]:
        @cache
        def compile_for(dtype: Any, **constants: int) -> Any:
            real = numba.from_dtype(dtype)
            arguments = tuple(_argument_type(word, real) for word in signature.split())
            # A cache file each, since processes that add to a shared index can mix up its entries.
            twin = FunctionType(function.__code__, function.__globals__ | constants)
            form = zlib.crc32(f"{signature}{constants}".encode())
            twin.__qualname__ = f"{function.__name__}_{dtype}_{form:x}"
            options = {
                "nogil": True,
                "error_model": "numpy",
                "fastmath": {"reassoc", "contract", "nsz"} if reorder else False,
            }
            try:
                return numba.njit([arguments], cache=True, **options)(twin)
            except (RuntimeError, OSError):  # nowhere to write the cache
                return numba.njit([arguments], **options)(twin)

        return compile_for

    return decorate
