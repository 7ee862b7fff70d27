"""The formula of each kernel, written once for SIMD vectors on the CPU and for CUDA threads.

They use four operations, which are plain Python here, and which each target replaces.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any


@dataclass(frozen=True)
class Distance:
    """An entry made from s, the sum of the squared or the `absolute` coordinate differences.

    With `gamma` it is exp(-gamma s) - offset. Otherwise it is -s^2 / 2 if `squared`, or else s.
    """

    absolute: bool
    gamma: float | None = None
    offset: float = 0.0
    squared: bool = False


#: Gives a constant the working precision. A bare one would turn float32 into float64.
real: Any = float
with_sign: Any = math.copysign


def at_most(value: Any, bound: Any) -> Any:
    return bound if value > bound else value


def exp_less(exponent: Any, offset: Any) -> Any:
    """exp(exponent) - offset, for an offset of 0 or 1."""
    return math.expm1(exponent) if offset != real(0) else math.exp(exponent)


def add_square(total: Any, gap: Any) -> Any:
    return total + gap * gap


def add_absolute(total: Any, gap: Any) -> Any:
    return total + with_sign(gap, real(1))


def decay(total: Any, rate: Any, offset: Any) -> Any:
    return exp_less(total * rate, offset)


def expanded_decay(inner: Any, scale: Any, squares: Any, offset: Any) -> Any:
    """|x - y|^2 = |x|^2 + |y|^2 - 2 x.y, which rounding can take below zero."""
    return exp_less(at_most(inner * scale - squares, real(0)), offset)


def sigmoid(inner: Any, gamma: Any, coef0: Any, one: Any) -> Any:
    """|tanh x| = -m / (2 + m), with m = expm1(-2 |x|)."""
    x = inner * gamma + coef0
    m = exp_less(with_sign(x + x, real(-1)), one)
    return with_sign(m / (m + real(2)), x)


def power(inner: Any, gamma: Any, coef0: Any, degree: int, one: Any) -> Any:
    base, result = inner * gamma + coef0, one
    for _ in range(degree):
        result = result * base
    return result


def halved_square(distance: Any) -> Any:
    return distance * distance * real(-0.5)


def compiled(jit: Callable[[Any], Any], **operations: Any) -> Any:
    """A copy of this module in which `operations` replace ours, and `jit` has all the rest."""
    copy = ModuleType(__name__)
    names = vars(copy)
    names |= {"math": math, "with_sign": with_sign}
    for name, value in globals().items():
        if isinstance(value, FunctionType) and value.__module__ == __name__ and name != "compiled":
            names[name] = jit(FunctionType(value.__code__, names))
    names |= operations
    return copy
