"""The eigensolver's small arrays, which live on the host while the tall ones stay on the device.

On a GPU, each operation on them would cost a launch, and each decision a wait.
"""

import math

import numpy as np

from lowdim.backends import CPU, Array, Backend

# Above this size, the cubic work outweighs the many launches of a device's own eigensolver.
_LARGEST_ON_HOST = 256


def fetch(backend: Backend, *arrays: Array) -> list[np.ndarray]:
    """Float64 arrays on the host, for the price of one wait."""
    if not backend.is_asynchronous:
        return [backend.to_host(array) for array in arrays]
    xp = backend.xp
    flat = backend.to_host(xp.concat([xp.reshape(array, (-1,)) for array in arrays]))
    parts = np.split(flat, np.cumsum([math.prod(array.shape) for array in arrays[:-1]]))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def combine(backend: Backend, tall: Array, weights: np.ndarray) -> Array:
    """tall @ weights, with the weights on the host."""
    return backend.matmul(tall, backend.upload(weights))


def eigh(backend: Backend, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenpairs of a symmetric matrix on the host, largest first."""
    if len(matrix) <= _LARGEST_ON_HOST:
        return CPU.eigh(matrix)
    values, vectors = fetch(backend, *backend.eigh(backend.upload(matrix)))
    return values, vectors


def orthonormaliser(backend: Backend, gram: np.ndarray, cutoff: float) -> tuple[np.ndarray, float]:
    """Given B'B: T such that B T is orthonormal, without directions whose square is under `cutoff`.

    Also the least squared length: B T is orthonormal to eps over that.
    """
    if not len(gram):
        return gram, 0.0
    squares, directions = eigh(backend, gram)
    keep = squares > cutoff
    return directions[:, keep] / np.sqrt(squares[keep]), float(squares[-1])
