"""Training a self-organizing map, in batches or a row at a time."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lowdim.backends import CPU, Array, host, move
from lowdim.backends.precision import wide_enough
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import UnitRows
from lowdim.solvers import pca
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.grid import Grid
from lowdim.solvers.prototypes.lloyd import step

# A uniform distribution ends this many deviations from its mean.
_START_REACH = 3**0.5
# Below this radius, a neighbour's weight is under 1%.
_LEAST_RADIUS = 0.3
_FIRST_RATE = 0.7


@dataclass(frozen=True)
class Training:
    job: Job
    rows: Rows
    grid: Grid
    unit_rows: bool
    #: At the start and at the end.
    radii: tuple[float, float]
    epochs: int
    rng: np.random.Generator

    def start(self) -> Codebook:
        """The grid, laid over the first two principal axes with its longer side along the first."""
        job, rows, backend = self.job.quiet(), self.rows, self.job.backend
        view = rows.viewed(job, UnitRows.of) if self.unit_rows else rows
        axes = pca.solve(pca.Problem(job, view, min(2, rows.width), 1e-4, np.random.default_rng(0)))
        positions = self.grid.positions
        positions = positions[:, np.argsort(-np.ptp(positions, axis=0), kind="stable")]
        positions = (positions - positions.min(axis=0)) * CPU.reciprocal(np.ptp(positions, axis=0))
        places = move(
            _START_REACH * 2 * (positions - positions.mean(axis=0))[:, : rows.width], backend
        )
        deviations = backend.xp.sqrt(axes.values / rows.count)
        prototypes = axes.mean.value + (places * deviations) @ axes.directions.T
        dtype = "float32" if self.unit_rows else wide_enough("float32", backend.peak(deviations))
        return Codebook(prototypes, axes.mean.value, dtype, self.unit_rows).moved_to(prototypes)

    def _radius(self, progress: Array) -> Array:
        """It falls geometrically for two thirds of the time, or half if it ends at zero."""
        first, last = self.radii
        if last >= _LEAST_RADIUS:
            return (
                first * (last / first) ** np.minimum(1.5 * progress, 1)
                if first
                else last + 0 * progress
            )
        falling = first * (min(_LEAST_RADIUS / first, 1) if first else 1) ** (2 * progress)
        return np.where(progress < 0.5, falling, last)

    def in_batches(self) -> Codebook:
        codebook, radii = (
            self.start(),
            self._radius(np.linspace(0, 1, self.epochs + 1)[1:]).tolist(),
        )
        for epoch in self.job.steps("epochs", self.epochs):
            smooth = (
                partial(self.grid.smooth, self.job.backend, radii[epoch]) if radii[epoch] else None
            )
            about = codebook if smooth else codebook.about_prototypes()
            codebook = codebook.moved_to(step(self.job, self.rows, about, None, smooth).prototypes)
        return codebook

    def online(self) -> Codebook:
        """On the host. The rate falls to a tenth in the first tenth of the steps, then to zero."""
        codebook, job, rows = self.start(), self.job.on(CPU), self.rows.on(CPU)
        nodes, positions = move(codebook.prototypes, CPU).copy(), self.grid.positions
        reader = replace(codebook, dtype="float64")
        longest = min(job.budget // (64 * rows.width + 128), 1 + 10**9 // nodes.size, 2**17)
        parts, done = -(-rows.count // max(longest, 1)), 0
        for _ in job.steps("epochs", self.epochs):
            for part in self.rng.permutation(parts):  # each takes rows from all over the table
                with np.errstate(all="ignore"):
                    block = reader.block(
                        rows, self.rng.permutation(np.arange(part, rows.count, parts))
                    )
                block = block.toarray() if host.is_sparse(block) else block
                if not CPU.all_finite(block):
                    codebook.refuse(rows)
                progress = (done + np.arange(len(block))) / (self.epochs * rows.count)
                rates = np.interp(progress, [0, 0.1, 1], [_FIRST_RATE, _FIRST_RATE / 10, 0])
                host.train_online(
                    block, nodes, positions, rates, self._radius(progress), self.unit_rows
                )
                done += len(block)
        return replace(codebook, prototypes=move(nodes, self.job.backend))
