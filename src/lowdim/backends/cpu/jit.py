"""Compiling kernels: on first use, once for each precision, cached on disk where that can be."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba import types

from lowdim.backends.kernel_cache import compile_cached, source_digest

_SOURCES = source_digest("cpu")
# A dictionary, since the order of a set, and so its text, differs between processes.
_REORDERING = dict.fromkeys(["reassoc", "contract", "nsz"], True)
# Those of Numba's settings that change the machine code.
_SETTINGS = ("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "OPT", "BOUNDSCHECK")


@cache
def _target() -> tuple[object, ...]:
    """The compiler and the processor."""
    return (
        numba.__version__,
        binding.llvm_version_info,
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten(),
        [getattr(numba.config, name) for name in _SETTINGS],
    )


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
    Under NUMBA_DISABLE_JIT it stays Python, which only a kernel without vectors can run as.
    """

    def decorate(function: Any) -> Callable[..., Any]:
        @cache
        def compile_for(dtype: Any, **constants: int) -> Any:
            if numba.config.DISABLE_JIT:
                return function
            real = numba.from_dtype(dtype)
            arguments = tuple(_argument_type(word, real) for word in signature.split())
            twin = FunctionType(function.__code__, function.__globals__ | constants)
            twin.__qualname__ = f"{function.__name__}_{dtype}"
            return compile_cached(
                numba.njit,
                twin,
                [arguments],
                (_SOURCES, _target(), function.__module__, twin.__qualname__, constants),
                nogil=True,
                error_model="numpy",
                fastmath=_REORDERING if reorder else False,
            )

        return compile_for

    return decorate
