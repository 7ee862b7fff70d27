"""Matrix products of CuPy arrays as they lie in memory. CuPy's `@` would copy most views."""

import ctypes
from typing import Any, NamedTuple

from lowdim.backends.precision import Array

# cuBLAS takes sizes as 32-bit integers.
_LARGEST_SIZE = 2**31 - 1
_DEFAULT_ALGORITHM = -1


class _Precision(NamedTuple):
    """cuBLAS's codes for a dtype and for arithmetic that keeps its digits; and two constants."""

    data: int
    compute: int
    one: Any
    zero: Any


_PRECISIONS = {
    "f": _Precision(0, 68, ctypes.c_float(1), ctypes.c_float(0)),
    "d": _Precision(1, 70, ctypes.c_double(1), ctypes.c_double(0)),
}


class _Operand(NamedTuple):
    """A matrix or a stack of them, in cuBLAS's terms. Steps are in entries."""

    address: int
    is_by_columns: bool
    leading_step: int
    stack_step: int

    @classmethod
    def of(cls, array: Array) -> "_Operand | None":
        """None if neither its rows nor its columns are contiguous."""
        height, width = array.shape[-2:]
        *stack, down, across = (stride // array.itemsize for stride in array.strides)
        for is_by_columns, lines, step, length, inner_step in (
            (False, height, down, width, across),
            (True, width, across, height, down),
        ):
            leading_step = step if lines > 1 else length
            if (inner_step == 1 or length == 1) and length <= leading_step <= _LARGEST_SIZE:
                return cls(array.data.ptr, is_by_columns, leading_step, sum(stack))
        return None


def multiply(cupy: Any, left: Array, right: Array, out: Array) -> bool:
    """out = left @ right, for matrices or equally long stacks. False if cuBLAS cannot read them."""
    precision = _PRECISIONS.get(out.dtype.char)
    sizes = (*out.shape, left.shape[-1])
    if not (precision and left.dtype == right.dtype == out.dtype):
        return False
    if not (min(sizes) > 0 and max(sizes) <= _LARGEST_SIZE and left.shape[-1] == right.shape[-2]):
        return False
    first, second, result = map(_Operand.of, (left, right, out))
    if not (first and second and result) or min(first.stack_step, second.stack_step) < 0:
        return False
    height, width = out.shape[-2:]
    if not result.is_by_columns:  # cuBLAS writes by columns, so it gets right.T @ left.T
        first, second = second, first
        height, width = width, height

    def described(operand: _Operand) -> tuple[int, ...]:
        steps = (operand.leading_step, operand.stack_step)
        return (operand.address, precision.data, *steps[: out.ndim - 1])

    product = cupy.cuda.cublas.gemmEx if out.ndim == 2 else cupy.cuda.cublas.gemmStridedBatchedEx
    product(
        cupy.cuda.get_cublas_handle(),
        int(first.is_by_columns != result.is_by_columns),
        int(second.is_by_columns != result.is_by_columns),
        height,
        width,
        left.shape[-1],
        ctypes.addressof(precision.one),
        *described(first),
        *described(second),
        ctypes.addressof(precision.zero),
        *described(result),
        *out.shape[:-2],
        precision.compute,
        _DEFAULT_ALGORITHM,
    )
    return True
