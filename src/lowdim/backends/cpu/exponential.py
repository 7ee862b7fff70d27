"""A vectorised exponential: exp(x) = 2^n exp(r), with n = round(x / ln 2) and |r| <= ln 2 / 2."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

# By bit width: terms of the polynomial, and the exponent below which the result is zero. The
# cut leaves room for a further factor, since arithmetic on denormal numbers is very slow.
_TERMS = {32: 5, 64: 10}
_LOWEST_EXPONENT = {32: -80.0, 64: -690.0}


def _coefficients(terms: int) -> list[float]:
    """Of (exp(r) - 1 - r) / r^2, lowest first: its Taylor series, economised."""
    taylor = Polynomial([1 / math.factorial(power + 2) for power in range(20)])
    reach = math.log(2) / 2
    economised = taylor.convert(domain=[-reach, reach], kind=Chebyshev).truncate(terms)
    return [float(value) for value in economised.convert(kind=Polynomial).coef]


@intrinsic
def exp_less(typing: Any, exponent: Any, offset: Any) -> Any:
    """exp(exponent) - offset for exponents up to 0. An offset of 1 is as accurate as expm1."""
    bits, count = exponent.dtype.bitwidth, exponent.count
    limits = np.finfo(f"float{bits}")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, subtrahend = values
        integers = ir.VectorType(ir.IntType(bits), count)

        def constant(value: float) -> Any:
            return x.type([x.type.element(value)] * count)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))

        # Adding this rounds to an integer, and leaves n plus the exponent bias in the low bits.
        rounder = constant(1.5 * 2.0**limits.nmant + limits.maxexp - 1)
        biased = multiply_add(x, constant(1 / math.log(2)), rounder)
        r = multiply_add(builder.fsub(biased, rounder), constant(-math.log(2)), x)
        # Estrin's scheme: Horner's one long chain of dependent steps leaves the units idle.
        terms = [constant(value) for value in (1.0, *_coefficients(_TERMS[bits]))]
        step = r
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            leftover = terms[-1:] if len(terms) % 2 else []
            terms = [multiply_add(high, step, low) for low, high in pairs] + leftover
            step = builder.fmul(step, step)
        (series,) = terms
        power = builder.shl(builder.bitcast(biased, integers), integers([limits.nmant] * count))
        power = builder.bitcast(power, x.type)
        result = multiply_add(builder.fmul(series, r), power, builder.fsub(power, subtrahend))
        vanishes = builder.fcmp_ordered("<", x, constant(_LOWEST_EXPONENT[bits]))
        return builder.select(vanishes, builder.fsub(constant(0.0), subtrahend), result)

    return exponent(exponent, exponent), emit
