"""Non-uniform Fourier sums, on the host and on one thread. Angles are axes by points."""

import math
from functools import cache
from importlib import import_module

import numpy as np
import scipy.fft

from lowdim.backends.forks import lock_against_forks
from lowdim.backends.precision import Array

#: FINUFFT's best.
LEAST_ERROR = 2e-15
# A direct sum is as fast up to this many points.
_FEW_POINTS = 400
# Entries in a step of a direct sum that are enough to hide Python's cost.
_LEAST_ROOM = 2**12
HOW_TO_INSTALL = 'In a clone of lowdim, run pip install ".[fourier]"'

# FINUFFT swaps the warning filters while it plans. Two threads at once would not put them back.
_planning = lock_against_forks()


@cache
def is_available() -> bool:
    """Whether FINUFFT loads. Without it, `density` does not work."""
    try:
        import_module("finufft")
    except (ImportError, OSError):
        return False
    return True


def fast_length(least: int) -> int:
    return scipy.fft.next_fast_len(least, real=True)


def memory(modes: int, axes: int) -> int:
    """Bytes for one transform, apart from the points: its finer grid, and a few of the modes."""
    return 16 * (int(2.1**axes * modes) + 3 * modes)


def _plan(kind: int, angles: Array, shape: tuple[int, ...], error: float) -> Array:
    import finufft

    # With few points the FFT is the cost, and with many the width of their footprints.
    share, finer = angles.shape[1] / math.prod(shape), 2.0
    if share < 1 and error > 1e-11:
        finer = 1.25 if share < 0.1 and error > 2e-8 else 1.5
    with _planning:
        plan = finufft.Plan(
            kind,
            shape,
            eps=min(max(error, LEAST_ERROR), 1e-3),
            isign=-1 if kind == 1 else 1,
            nthreads=1,
            modeord=1,
            upsampfac=finer,
            allow_tol_too_small=1,
            showwarn=0,
        )
    plan.setpts(*np.ascontiguousarray(angles))
    return plan


def density(angles: Array, shape: tuple[int, ...], error: float) -> Array:
    """Weights on a regular grid that sum each of its Fourier modes as the points do."""
    sums = _plan(1, angles, shape, error).execute(np.ones(angles.shape[1], complex))
    return scipy.fft.irfftn(sums[..., : shape[-1] // 2 + 1], shape, workers=1)


def frequencies(size: int) -> Array:
    """0, 1, ..., -2, -1: the order of the modes here."""
    return np.rint(np.fft.fftfreq(size, 1 / size)).astype(np.int64)


def series(values: Array, shape: tuple[int, ...]) -> Array:
    """The lowest Fourier coefficients of `values` on a regular grid."""
    for axis in reversed(range(len(shape))):
        values = scipy.fft.fft(values, axis=axis, norm="forward", workers=1)
        values = values.take(frequencies(shape[axis]), axis)
    return values


def on_grid(coefficients: Array) -> Array:
    """The values of a Fourier series on the regular grid that has a point for each mode."""
    return scipy.fft.ifftn(coefficients, norm="forward", workers=1)


def evaluate(angles: Array, coefficients: Array, error: float) -> Array:
    """Each of a stack of Fourier series at the points: series by points."""
    count, shape = angles.shape[1], coefficients.shape[1:]
    is_few = count <= _FEW_POINTS and count * sum(shape) <= 20 * math.prod(shape) + 20_000
    if is_few or not is_available():
        return sum_directly(angles, coefficients)
    out = np.empty((len(coefficients), count), complex)
    plan = _plan(2, angles, shape, error)
    for row, modes in zip(out, coefficients, strict=True):
        plan.execute(modes, out=row)
    return out


def sum_directly(angles: Array, coefficients: Array) -> Array:
    """`evaluate`, an axis at a time, on as many points as the room of a finer grid can take."""
    count, shape = angles.shape[1], coefficients.shape[1:]
    out = np.empty((len(coefficients), count), complex)
    modes = math.prod(shape)
    step = max(1, max(modes, _LEAST_ROOM) // (modes // shape[0] + sum(shape)))
    all_exponents = [1j * frequencies(size) for size in shape]
    for start in range(0, count, step):
        points = slice(start, start + step)
        first, *others = (
            np.exp(np.outer(axis[points], exponents))
            for axis, exponents in zip(angles, all_exponents, strict=True)
        )
        for row, terms in zip(out, coefficients, strict=True):
            sums = first @ terms.reshape(shape[0], -1)
            for waves in others:
                sums = waves[:, None, :] @ sums.reshape(len(sums), waves.shape[1], -1)
            row[points] = sums.ravel()
    return out
