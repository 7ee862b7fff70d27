"""Eigenpairs from the Fourier moments, checked against exact rows of the kernel matrix."""

import math
from dataclasses import replace

import numpy as np

from lowdim.backends import CPU, move, nufft
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.gram.embedding import Embedding
from lowdim.gram.fourier.features import AxisFeatures, Features
from lowdim.gram.fourier.moments import ROW_BYTES, fourier_moments
from lowdim.gram.fourier.operator import FourierOperator
from lowdim.gram.fourier.plan import FourierPlan
from lowdim.gram.fourier.projector import FourierProjector, kernel_between
from lowdim.gram.kernels import DifferenceKernel
from lowdim.gram.request import Request
from lowdim.gram.spot_check import checked_embedding
from lowdim.solvers.leading import leading_spectrum, least_memory
from lowdim.solvers.spectrum import Spectrum, allowed_residuals

_MOST_FITS = 3
_CHECKED_ROWS = 48
# FINUFFT's tolerance is relative to a series in the whole box, where it is larger than at the rows.
_TRANSFORM_SLACK = 2


def memory_needed(plan: FourierPlan, count: int) -> int:
    grid = math.prod(plan.grid)
    transform = nufft.memory(grid, len(plan.grid)) + 1000 * (ROW_BYTES + 8 * count)
    solving = least_memory(plan.operator_size, count) + 32 * grid
    return plan.held_memory(count) + int(1.25 * max(transform, solving))


def embed_by_fourier(request: Request, plan: FourierPlan) -> Embedding:
    """It tightens itself while that can help, so the caller must see whether `tol` was met."""
    passes = 1
    for attempt in range(1, _MOST_FITS + 1):
        embedding, solved, norm = _fit(request, plan)
        passes += embedding.spectrum.passes
        spectrum = embedding.spectrum
        allowed = allowed_residuals(spectrum.backend, spectrum.values, request.tol, spectrum.floor)
        miss = spectrum.backend.peak(spectrum.residuals * spectrum.backend.reciprocal(allowed))
        last = float(spectrum.values[-1])
        is_settled = miss <= 1 and (last > 0 or plan.is_finest)
        if is_settled or plan.is_finest or attempt == _MOST_FITS or not solved.meets(plan.goal):
            break
        plan = plan.tightened(miss, last / request.rows.count, last / norm)
        if memory_needed(plan, request.wanted) > request.job.budget:
            break
        embedding = replace(embedding, row_scores=None)  # makes room for the next
    return replace(embedding, spectrum=replace(spectrum, passes=passes))


def _fit(request: Request, plan: FourierPlan) -> tuple[Embedding, Spectrum, float]:
    rows, count, box, grid = request.rows, request.wanted, plan.box, plan.grid
    job = request.job.reserve(plan.held_memory(count), "The Fourier series")
    moments = rows.reduce(
        job, fourier_moments, box, grid, plan.moments_error, size=2**24 + 16 * math.prod(grid)
    )
    centred_on = rows.count if request.center else None
    axes = [AxisFeatures.of(job.backend, box, *pair) for pair in zip(box.axes, grid, strict=True)]
    features, root = (
        Features(axes, plan.feature_cutoff),
        _stray_root(job, box.gamma, moments.strays),
    )
    operator = FourierOperator(job, features, moments.density, root, centred_on)
    solving = job.reserve(32 * math.prod(grid), "The Fourier series")
    step = min(2, job.backend.thread_count())
    solved = leading_spectrum(solving, operator, count, plan.goal / 2, request.rng, step)
    spectrum = solved.positive_part().leading(count)
    projector = FourierProjector.of(job, box, moments.strays, operator, spectrum, plan.scores_error)
    norm = max(job.backend.peak(spectrum.values), operator.hidden_norm) or 1.0
    trace = rows.count - operator.hidden_norm
    solved = replace(solved, vectors=None)
    # A few rows are scored by direct sums, so the check does not see the transform's own error.
    residuals = spectrum.residuals + _TRANSFORM_SLACK * plan.scores_error * spectrum.values
    floor = max(32 * EPS["float64"] * norm, EPS[rows.dtype] / 2 * job.backend.peak(spectrum.values))
    spectrum = replace(
        spectrum, vectors=None, residuals=residuals, floor=max(spectrum.floor, floor), passes=2
    )
    del operator, features, moments
    exact = DifferenceKernel(dtype="float64", absolute=False, gamma=box.gamma)
    checking = replace(request, job=job, kernel=exact)
    embedding = checked_embedding(
        checking, Embedding(spectrum, trace, "fourier", projector), _CHECKED_ROWS, projector.mixed
    )
    return embedding, solved, norm


def _stray_root(job: Job, gamma: float, strays: np.ndarray) -> np.ndarray:
    if not len(strays):
        return job.backend.zeros((0, 0))
    values, vectors = CPU.eigh(kernel_between(gamma, strays, strays))
    return move((vectors * np.sqrt(np.maximum(values, 0))).T, job.backend)
