"""The covariance within the classes: pooled or balanced, and shrunk."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lowdim.backends import Array, backend_of, move
from lowdim.blocks.labels import encode
from lowdim.blocks.weights import LEAST_TOTAL
from lowdim.solvers.lda.moments import Classes, ClassMoments, ClassRows, centre_groups
from lowdim.solvers.moments import Mean

type Shrinkage = float | Literal["auto"] | None


@dataclass(frozen=True)
class Within:
    """The covariance is `matrix`, or else root' root + diag(ridge)."""

    classes: Classes
    mean: Mean
    matrix: Array | None = None
    root: Array | None = None
    ridge: Array | None = None

    @property
    def variances(self) -> Array:
        backend = backend_of(self.mean.origin)
        if self.root is None:
            return backend.xp.linalg.diagonal(self.matrix)
        return backend.column_norms(self.root) ** 2 + self.ridge

    def dense(self) -> Array:
        backend = backend_of(self.mean.origin)
        if self.root is None:
            return self.matrix
        return backend.scatter(self.root) + backend.eye(self.root.shape[1]) * self.ridge


def class_factors(mean: Mean, balanced: bool) -> Array:
    """What each class's scatter is multiplied by."""
    backend, counts = backend_of(mean.weight), mean.weight[:, 0]
    if balanced:
        # Between batches, a class may not yet weigh enough to spare a degree of freedom.
        freedoms = backend.xp.where(counts < LEAST_TOTAL, counts, counts - 1)
        return backend.reciprocal(freedoms) / backend.xp.sum(backend.cast(counts > 0))
    return 0 * counts + 1 / backend.xp.sum(counts)


def _ledoit_wolf(
    count: float, variances: Array, squares: Array, fourths: Array
) -> tuple[Array, Array]:
    """The share by which to shrink one class, and the diagonal to shrink it towards.

    With z its standardised rows, `squares` is the sum of the squared correlations, and `fourths`
    the mean of |z|^4. Ledoit and Wolf, "A well-conditioned estimator for large-dimensional
    covariance matrices", 2004.
    """
    backend, width = backend_of(variances), variances.shape[0]
    xp = backend.xp
    level = xp.sum(backend.cast(variances > 0)) / width
    distance, noise = squares - width * level**2, (fourths - squares) / count
    share = backend.at_least(xp.minimum(noise, distance), 0.0) * backend.reciprocal(distance)
    return share, level * xp.where(variances > 0, variances, 1.0)


def of_moments(moments: ClassMoments, balanced: bool, shrinkage: Shrinkage) -> Within:
    backend, factors = backend_of(moments.mean.origin), class_factors(moments.mean, balanced)
    xp, second = backend.xp, moments.sums[0]
    identity = backend.eye(second.shape[-1])
    if moments.detail == "pooled":
        matrix = second * factors[0]
    else:
        matrix = 0 * identity
        for code, count in enumerate(backend.to_host(moments.mean.weight[:, 0]).tolist()):
            scatter = second[code, ...]
            if shrinkage == "auto" and count:
                variances = xp.linalg.diagonal(scatter) / count
                unit = backend.reciprocal(variances)
                squares = unit @ (scatter / count) ** 2 @ unit
                share, target = _ledoit_wolf(
                    count, variances, squares, unit @ moments.sums[2][code, ...] @ unit / count
                )
                scatter = (1 - share) * scatter + identity * (share * count * target)
            matrix += scatter * factors[code]
    if shrinkage and shrinkage != "auto":
        matrix = (1 - shrinkage) * matrix + identity * (
            shrinkage * xp.mean(xp.linalg.diagonal(matrix))
        )
    return Within(moments.classes, moments.mean, matrix)


def of_rows(kept: ClassRows, balanced: bool, shrinkage: Shrinkage) -> Within:
    backend, (found, codes) = backend_of(kept.rows), encode(kept.labels.labels)
    xp, width = backend.xp, kept.rows.shape[1]
    mean, root = centre_groups(backend, kept.rows, codes, kept.weights, len(found), "float64")
    factors, ridge = class_factors(mean, balanced), backend.zeros(width)
    for code, count in enumerate(backend.to_host(mean.weight[:, 0]).tolist()):
        if shrinkage == "auto" and count:
            members = move(np.flatnonzero(codes == code), backend)
            own = backend.take_rows(root, members)
            variances = backend.column_norms(own) ** 2 / count
            own = own * xp.sqrt(backend.reciprocal(variances))
            inner = backend.scatter(own.T)
            fourths = xp.linalg.diagonal(inner) ** 2 @ backend.reciprocal(
                backend.take_rows(kept.weights, members)
            )
            share, target = _ledoit_wolf(
                count, variances, xp.sum(inner * inner) / count**2, fourths / count
            )
            ridge += factors[code] * count * share * target
            factors[code] *= 1 - share
    root *= backend.take_rows(xp.sqrt(factors), move(codes, backend))[:, None]
    if shrinkage and shrinkage != "auto":
        ridge += shrinkage * xp.sum(backend.row_squares(root)) / width
        root *= (1 - shrinkage) ** 0.5
    return Within(Classes(found), mean, None, root, ridge)
