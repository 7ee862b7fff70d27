"""Made-up data with a known shape."""

from typing import Any

import numpy as np

from lowdim.backends import CPU, Array, backend_for, move
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import spans

__all__ = ["swiss_roll"]

_HEIGHT = 21


def swiss_roll(
    n_samples: int,
    *,
    noise: float = 0.0,
    n_features: int = 3,
    dtype: Any = np.float64,
    random_state: Any = None,
    device: str | None = None,
) -> tuple[Array, Array]:
    """Points (t cos t, h, t sin t), with t uniform from 1.5 pi to 4.5 pi and h from 0 to 21.

    Parameters
    ----------
    n_samples : int
    noise : float, default 0
        Standard deviation of the Gaussian noise on every coordinate.
    n_features : int, default 3
        Above 3, the roll is rotated at random into a space of that many dimensions.
    dtype : float32 or float64, default float64
    random_state : int or generator, default None
    device : "cpu", "cuda" or "cuda:1", default None
        A GPU gets the same numbers, as CuPy arrays.

    Returns
    -------
    X : array of shape (n_samples, n_features)
    t : array of shape (n_samples,)
        The position along the roll.
    """
    rule.integer_from(1).check("n_samples", n_samples)
    rule.NON_NEGATIVE.check("noise", noise)
    rule.integer_from(3).check("n_features", n_features)
    rule.one_of("float32", "float64").check("dtype", np.dtype(dtype).name)
    rule.SEED.check("random_state", random_state)
    rule.DEVICE.check("device", device)
    backend = backend_for(CPU, device)
    # A stream each, so that a seed gives the same roll whatever the noise and the space.
    seeds = rule.random_generator(random_state).integers(2**63, size=3)
    position_rng, rotation_rng, noise_rng = map(np.random.default_rng, seeds)
    rotation = np.linalg.qr(rotation_rng.standard_normal((n_features, 3)))[0].T

    X, t = np.empty((n_samples, n_features), dtype), np.empty(n_samples, dtype)
    for span in spans(n_samples, 2**20 // n_features):
        along, up = position_rng.random((span.stop - span.start, 2)).T
        angle = 1.5 * np.pi * (1 + 2 * along)
        block = np.stack([angle * np.cos(angle), _HEIGHT * up, angle * np.sin(angle)], axis=1)
        if n_features > 3:
            block = block @ rotation
        if noise:
            block += noise_rng.normal(scale=noise, size=block.shape)
        X[span], t[span] = block, angle
    return move(X, backend), move(t, backend)
