"""The cost model: seconds that each exact route will take, to within a factor of about two."""

import math

from lowdim.backends import CPU, Backend
from lowdim.backends.precision import ITEMSIZE
from lowdim.gram.fourier.features import LARGEST_TABLE
from lowdim.gram.fourier.plan import FourierPlan
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.request import Request

# Of one core, in a matrix product of float32.
_OPERATIONS_PER_SECOND = 8e10
# Between a device and the host's pageable memory.
_COPY_BYTES_PER_SECOND = 3e9
#: Below this many rows, a pass costs too little beside the steps that a sketch adds to it.
SKETCH_SIZE = 3000
# A kernel this cheap is remade about as fast as memory is read, so a large store does not pay.
_CHEAP_KERNEL = 80
_CHEAP_KERNEL_STORE = 2**31
#: A guess at `Glimpse.mean` where there is none.
TYPICAL_MEAN = 0.05


def _rate(backend: Backend, itemsize: int = 8) -> float:
    return _OPERATIONS_PER_SECOND * backend.speed * backend.thread_count() * 4 / itemsize


def is_worth_storing(matrix: KernelMatrix, triangle_bytes: int) -> bool:
    return matrix.cost > _CHEAP_KERNEL or triangle_bytes <= _CHEAP_KERNEL_STORE


def _plain_passes(request: Request, mean: float) -> float:
    """Without a sketch. The narrower the kernel, the closer together are its eigenvalues."""
    return -math.log10(request.tol) * (
        0.35 + 0.45 * math.log10(1 / mean) ** 2 / request.wanted**0.2
    )


def _solver_seconds(backend: Backend, size: int, width: int, passes: float) -> float:
    basis = min(passes * width / 2, max(4 * width, 64))
    return passes * (7e-4 + size * basis * (60 * width + 400) / _rate(backend) + 1e-9 * basis**3)


def tiled_seconds(request: Request, mean: float = TYPICAL_MEAN) -> float:
    backend, size, kernel = request.job.backend, request.rows.count, request.kernel
    if 3 * request.wanted > size:
        return 8 * size**3 / _rate(backend)
    matrix, itemsize = KernelMatrix(kernel, request.rows, request.rows), ITEMSIZE[kernel.dtype]
    passes, width = _plain_passes(request, mean), request.wanted + 3
    if size >= SKETCH_SIZE:
        unseen = -math.log10(request.tol) / (mean * min(size / 12, 1500))
        passes, width = min(passes, 3 + 4 * unseen), width + 4
    is_stored = size**2 / 2 * itemsize < min(
        request.job.spare, math.inf if is_worth_storing(matrix, size**2 // 2 * itemsize) else 0
    )
    making = matrix.cost * (2 if is_stored else passes + 1)
    work = size**2 / 2 * (making + passes * (25 + 5 * width))
    return (
        0.008 * (size >= SKETCH_SIZE)
        + work / _rate(backend, itemsize)
        + _solver_seconds(backend, size, width, passes)
    )


def fourier_seconds(request: Request, plan: FourierPlan, mean: float) -> float:
    backend, count, grid = request.job.backend, request.wanted, plan.grid
    points, transforms = math.prod(grid), 1 + -(-count // 2)
    footprint = (2 - math.log10(plan.scores_error + 1e-16)) ** len(grid)
    per_row = 1500 + transforms * (1500 + 18 * footprint) + 64 * (30 + 2 * count)
    per_point = 9000 + 4500 * count
    is_on_device = backend.has_fourier_sums(min(plan.moments_error, plan.scores_error))
    seconds = request.rows.count * per_row / _rate(backend if is_on_device else CPU)
    seconds += points * per_point / _rate(CPU)
    if backend is not CPU and not is_on_device:  # the rows come down thrice, and the scores go up
        seconds += request.rows.count * 8 * (3 * len(grid) + count) / _COPY_BYTES_PER_SECOND
    passes, width = _plain_passes(request, mean), count + 3
    per_product = sum(
        2.5 * features if size <= LARGEST_TABLE else 300
        for features, size in zip(plan.feature_counts, grid, strict=True)
    )
    size = plan.operator_size
    products = min(passes * width, size) * (1e-4 + points * (100 + per_product) / _rate(backend))
    fixed = 0.003 + 0.0012 * count * (len(grid) - 0.8)
    return fixed + seconds + products + _solver_seconds(backend, size, width, passes)
