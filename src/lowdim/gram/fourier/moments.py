"""All that the Fourier route knows of the rows: a summary that merges, whatever their number."""

import math
from dataclasses import dataclass

import numpy as np

from lowdim.backends import Array, nufft
from lowdim.blocks.job import Job, spans
from lowdim.blocks.rows import Rows
from lowdim.gram.fourier.box import Box
from lowdim.gram.fourier.occupancy import coordinates, placed
from lowdim.solvers.moments import summarise

# Coordinates, angles, masks, values and FINUFFT's order, for one row.
ROW_BYTES = 160
# Each block pays for an FFT, and Ctrl-C waits for one block: on a core, and on a GPU.
_BLOCK_ROWS = 2**21
_DEVICE_BLOCK_ROWS = 2**22


@dataclass(frozen=True)
class FourierMoments:
    #: Weights on a regular grid in the box, which stand for its rows in all smooth sums.
    density: Array
    strays: Array

    def merge(self, other: "FourierMoments") -> "FourierMoments":
        return FourierMoments(self.density + other.density, np.vstack([self.strays, other.strays]))


def transform_blocks(
    job: Job, count: int, shape: tuple[int, ...], row_bytes: int
) -> tuple[list[slice], int]:
    """Blocks of rows for transforms of that shape, and how many of them may run at once."""
    grid = nufft.memory(math.prod(shape), len(shape))
    job.reserve(grid + 1000 * row_bytes, "The Fourier series")
    threads = max(1, min(job.backend.thread_count(), job.budget // (2 * grid)))
    most = _DEVICE_BLOCK_ROWS if job.backend.is_asynchronous else _BLOCK_ROWS
    longest = min(most, (job.budget // threads - grid) // row_bytes)
    rounds = -(-count // (longest * threads))
    return spans(count, max(-(-count // (rounds * threads)), min(longest, 20_000))), threads


def fourier_moments(
    job: Job, rows: Rows, box: Box, grid: tuple[int, ...], error: float
) -> FourierMoments:
    job, rows = placed(job, rows, error, nufft.memory(math.prod(grid), len(grid)))
    backend = job.backend

    def of_block(span: slice) -> FourierMoments:
        points = coordinates(rows, span)
        is_near, angles, _ = box.locate(points)
        strays = np.empty((0, rows.width))
        if is_near is not None:
            strays = backend.to_host(backend.keep_columns(points, ~is_near)).T
        del points
        if not angles.shape[1]:
            return FourierMoments(np.zeros(grid), strays)
        return FourierMoments(backend.to_host(backend.density(angles, grid, error)), strays)

    blocks, threads = transform_blocks(job, rows.count, grid, ROW_BYTES)
    return summarise(job, "Fourier moments", of_block, blocks, threads=threads)
