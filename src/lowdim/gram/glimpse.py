"""A rough idea of an RBF matrix's spectrum, from a few hundred rows."""

from dataclasses import dataclass

import numpy as np

from lowdim.backends import CPU, move
from lowdim.backends.formulas import Distance
from lowdim.gram.request import Request
from lowdim.solvers.operators import center_columns


@dataclass(frozen=True)
class Glimpse:
    """Eigenvalues, each over the number of rows."""

    #: The last wanted one. It errs low.
    last: float
    #: The uncentred matrix's largest.
    norm: float
    #: The kernel between two rows, on average: about one over the number of large eigenvalues.
    mean: float

    @classmethod
    def of(cls, request: Request, gamma: float) -> "Glimpse":
        rows, count = request.rows, request.wanted
        wanted = max(min(rows.count // 24, 320), 100, min(3 * count, 1200))
        sample = move(rows.block(move(request.draw(wanted), rows.backend), "float64"), CPU)
        size, packed = len(sample), CPU.pack(sample)
        matrix = np.empty((size, size))
        CPU.distance_tile(packed, packed, Distance(False, gamma, float(request.center)), matrix)
        sums = matrix.sum(axis=1) + size * request.center
        neighbours = max(float(sums.mean()) - 1, 0.0)
        if request.center:
            matrix = center_columns(CPU, center_columns(CPU, matrix).T)
        values = np.maximum(np.linalg.eigvalsh(matrix)[::-1], 0.0)
        # A row with no neighbour in the sample has the eigenvalue 1, however many it has in all.
        share = max(neighbours / (1 + neighbours), size / rows.count) / size
        last, norm = values[min(count, size) - 1], max(values[0], float(sums.mean()))
        return cls(float(last * share), float(norm * share), max(neighbours / size, 1 / rows.count))
