"""From a `Variant` to the function that Numba compiles for it.

A kernel's module declares the constants that it reads. They are set in a copy of the module's
names, where Numba takes them as known at compile time. No kernel adds floats atomically, so all
sums are repeatable. Products of float32 stay in it, since most cards run float64 at 1/64 of the
speed.
"""

from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda

from lowdim.backends import formulas
from lowdim.backends.cuda import fourier_kernels, row_kernels, sum_kernels, tile_kernels
from lowdim.backends.cuda.variants import ENTRYWISE, QUAD, STREAM_THREADS, Variant
from lowdim.backends.precision import Precision

_MODULES = (tile_kernels, row_kernels, sum_kernels, fourier_kernels)
# In bytes. Shared memory that starts at such a multiple is read four float32 at a time.
_ALIGNMENT = 16
_FINISHES = (*ENTRYWISE, "nearest", "scores", "moments")


def _inlined(function: Any) -> Any:
    """Only an inlined helper gets its caller's `fastmath`."""
    return cuda.jit(device=True, inline="always")(function)


@cache
def _formulas(dtype: Precision) -> Any:
    return formulas.compiled(_inlined, real=getattr(np, dtype))


def _constants(variant: Variant) -> dict[str, Any]:
    return {finish.upper(): variant.finish == finish for finish in _FINISHES} | {
        "real": getattr(np, variant.dtype),
        "formula": _formulas(variant.dtype),
        "ALIGNMENT": _ALIGNMENT,
        "ABSOLUTE": variant.absolute,
        "DECAYS": variant.finish in ("exp", "expm1"),
        "OFFSET": int(variant.finish == "expm1"),
        "FEATURES": variant.features,
        "VECTORS": variant.vectors,
        "ROWS": variant.rows_per_thread,
        "RUN": variant.run,
        "LINE": variant.line,
        "STAGED_QUADS": variant.line * STREAM_THREADS // QUAD,
    }


def specialise(variant: Variant) -> tuple[Any, str, bool]:
    """The variant's function, its signature, and whether it takes `fastmath`."""
    module = next(module for module in _MODULES if hasattr(module, variant.kernel))
    names = vars(module) | _constants(variant)
    function = FunctionType(names[variant.kernel].__code__, names)
    function.__qualname__ = str(variant)
    for name, value in vars(module).items():
        if isinstance(value, FunctionType):
            names[name] = _inlined(FunctionType(value.__code__, names))
    signature = f"void({', '.join(map(str, variant.arguments))})"
    # It makes exp one instruction. It would also undo the sums that keep their own rounding.
    fastmath = variant.kernel.startswith("distance")
    return function, signature, fastmath
