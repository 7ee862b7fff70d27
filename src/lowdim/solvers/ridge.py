"""(A + alpha I) x = b, for a symmetric operator A."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.backends import Array
from lowdim.backends.caller import warn
from lowdim.solvers.operators import Operator
from lowdim.solvers.sketch import Sketch

_MOST_PASSES = 1000


def solve_dense(operator: Operator, alpha: float, targets: Array) -> Array:
    backend, matrix = operator.backend, operator.dense()
    if alpha > 1e-12 * abs(float(backend.xp.linalg.trace(matrix))):
        matrix += alpha * backend.eye(operator.size)
        return backend.lapack("solve", matrix, targets)
    # So small a ridge may leave the matrix singular: take the least-norm solution.
    values, vectors = backend.eigh(matrix)
    values = values + alpha
    squares = backend.xp.where(abs(values) > 1e-12 * backend.peak(values), abs(values), 0.0)
    inverse = backend.xp.sign(values) * backend.reciprocal(squares)
    return vectors @ (inverse[:, None] * (vectors.T @ targets))


def solve_iteratively(
    operator: Operator, alpha: float, targets: Array, tol: float, sketch: Sketch | None
) -> Array:
    """Conjugate gradients on all columns at once. A must be positive semidefinite."""
    backend, xp = operator.backend, operator.backend.xp
    lengths = backend.column_norms(targets)
    residual = targets * backend.reciprocal(lengths)
    solution, direction = xp.zeros_like(targets), xp.zeros_like(targets)
    energy = xp.zeros_like(lengths)
    shifts = np.array([-alpha])
    for _ in range(_MOST_PASSES):
        worst = backend.peak(backend.column_norms(residual))
        if worst <= tol:
            return solution * lengths
        step = sketch.precondition(residual, shifts) if sketch else residual
        previous_energy, energy = energy, xp.sum(residual * step, axis=0)
        direction = step + direction * (energy * backend.reciprocal(previous_energy))
        image = operator.multiply(direction) + alpha * direction
        distance = energy * backend.reciprocal(xp.sum(direction * image, axis=0))
        solution += direction * distance
        residual = residual - image * distance
    warn(
        f"The inverse transform was fitted to a relative residual of {worst:.1e}, short of "
        f"{tol:g}. Raise alpha.",
        ConvergenceWarning,
    )
    return solution * lengths
