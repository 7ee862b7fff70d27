"""Non-uniform Fourier sums, on the host and on one thread. Angles are axes by points."""

import math

import numpy as np
import scipy.fft

from lowdim.backends.precision import Array

#: FINUFFT's best.
LEAST_ERROR = 2e-15
# A direct sum is as fast up to this many points.
_FEW_POINTS = 400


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


def evaluate(angles: Array, coefficients: Array, error: float) -> Array:
    """Each of a stack of Fourier series at the points: series by points."""
    count, shape = angles.shape[1], coefficients.shape[1:]
    out = np.empty((len(coefficients), count), complex)
    if count > _FEW_POINTS or count * sum(shape) > 20 * math.prod(shape) + 20_000:
        plan = _plan(2, angles, shape, error)
        for row, modes in zip(out, coefficients, strict=True):
            plan.execute(modes, out=row)
        return out
    first, *others = (
        np.exp(1j * np.outer(x, frequencies(m))) for x, m in zip(angles, shape, strict=True)
    )
    step = max(1, shape[0] // 2)
    for row, modes in zip(out, coefficients, strict=True):
        for start in range(0, count, step):
            points = slice(start, start + step)
            sums = first[points] @ modes.reshape(shape[0], -1)
            for waves in others:
                sums = waves[points, None, :] @ sums.reshape(len(sums), waves.shape[1], -1)
            row[points] = sums.ravel()
    return out
