"""All that the Fourier route knows of the rows: a summary that merges, whatever their number."""

import math
from dataclasses import dataclass

import numpy as np

from lowdim.backends import CPU, Array, nufft
from lowdim.blocks.job import Job, spans
from lowdim.blocks.rows import Rows
from lowdim.gram.fourier.box import Box
from lowdim.gram.fourier.occupancy import coordinates
from lowdim.solvers.moments import summarise

# Coordinates, angles, masks, values and FINUFFT's order, for one row.
ROW_BYTES = 160
# Each block pays for an FFT, and Ctrl-C waits for one block.
_BLOCK_ROWS = 2**21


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
    longest = min(_BLOCK_ROWS, (job.budget // threads - grid) // row_bytes)
    rounds = -(-count // (longest * threads))
    return spans(count, max(-(-count // (rounds * threads)), min(longest, 20_000))), threads


def fourier_moments(
    job: Job, rows: Rows, box: Box, grid: tuple[int, ...], error: float
) -> FourierMoments:
    job, rows = job.on(CPU), rows.on(CPU)

    def of_block(span: slice) -> FourierMoments:
        points = coordinates(rows, span)
        is_near, angles, _ = box.locate(points)
        strays = points[:, ~is_near].T
        del points
        density = nufft.density(angles, grid, error) if angles.size else np.zeros(grid)
        return FourierMoments(density, strays)

    blocks, threads = transform_blocks(job, rows.count, grid, ROW_BYTES)
    return summarise(job, "Fourier moments", of_block, blocks, threads=threads)
