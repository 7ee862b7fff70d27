"""The leading eigenpairs of a positive semidefinite operator that has no sketch."""

import numpy as np

from lowdim.blocks.job import Job
from lowdim.solvers.davidson import BlockShape, davidson, narrow_width
from lowdim.solvers.operators import Operator
from lowdim.solvers.spectrum import Spectrum, dense_memory, dense_spectrum


def _is_small(size: int, count: int) -> bool:
    return size <= 8 * count + 64


def least_memory(size: int, count: int) -> int:
    if _is_small(size, count):
        return dense_memory(size)
    return BlockShape.choose(size, count, 2, False, 0).memory(size)


def leading_spectrum(
    job: Job, operator: Operator, count: int, tol: float, rng: np.random.Generator, step: int
) -> Spectrum:
    """No more than the operator's size. A product with fewer than `step` vectors saves no time."""
    size, purpose = operator.size, f"Finding {count:,} components"
    if _is_small(size, count):
        job.reserve(dense_memory(size), purpose, "lower n_components")
        return dense_spectrum(operator, min(count, size), True)
    shape = BlockShape.choose(size, count, step, False, job.budget / 2)
    job.reserve(shape.memory(size), purpose, "lower n_components")
    return davidson(operator, count, tol, shape, rng, narrow=narrow_width(count, step))
