"""First centres for k-means, drawn from all rows in a few passes.

Few rows are seeded directly. Of many, a pass draws a pool by the rows' squared distances from the
centres so far, and k-means++ goes on in the pool. New centres only lower those distances, so the
pool stands for all rows until the potential, the sum of the weighted squared distances, has fallen
near its threshold. Then another pass draws a new one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lowdim.backends import Array, Precision, move
from lowdim.backends.precision import ITEMSIZE
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.plus_plus import Candidates, bytes_per_row
from lowdim.solvers.prototypes.pool import TICKET_BYTES, Pool, draw_pool

# A pool serves while the potential is this many thresholds, or so many for each centre. Rows with
# a share s of the potential are then missed with a chance below exp(-256 s).
_RESOLUTION = 256
_RESOLUTION_PER_CENTRE = 8
# The rows of a pool over its resolution: the factor by which the potential falls from pass to pass.
_LEAST_FALL = 16
_USUAL_FALL = 64
# Under a tight budget the resolution gives way too, to keep the passes few.
_TIGHT_FALL = 4
# Wide rows get the smaller pool, and a pass more.
_USUAL_POOL_BYTES = 2**25
_SMALLEST_POOL = 32
# A pass to draw a pool pays from this many times its rows on.
_DIRECT_POOLS = 8
# Nor does it pay below this many rows x centres x entries, a row's upkeep counting as 16 entries.
_DIRECT_WORK = 2**25
_ROW_UPKEEP = 16
# A pass for each of so many centres is faster than one for a pool.
_DIRECT_CENTRES = 2
_WORKER_BUDGET = 2**30


@dataclass(frozen=True)
class Seeding:
    job: Job
    rows: Rows
    weights: Array | None
    #: With the rows' mean as its only prototype.
    mean: Codebook
    #: The rows' mean squared distance from it.
    variance: float
    #: Of the distances.
    dtype: Precision
    count: int
    rng: np.random.Generator

    def starts(self, runs: int, at_random: bool) -> Iterator[Array]:
        """`count` centres for each of the `runs`, one after the other."""
        if self._is_direct:
            arguments = self.weights, self.dtype, self.rng, at_random, self.count, runs
            yield from self.rows.in_one_part().reduce(self.job.quiet(), _seeds, *arguments)
            return
        size = self._pool_size
        job = self.job.reserve(size * self._pool_row_bytes, f"Seeding {self.count:,} centres")
        for _ in range(runs):
            yield replace(self, job=job)._from_pools(size, at_random)

    @property
    def _room(self) -> int:
        """For rows that are held. A worker shares its limit among its threads."""
        if self.rows.is_spread:
            return min(self.job.budget // self.job.backend.thread_count(), _WORKER_BUDGET) // 2
        return self.job.budget // 2

    @property
    def _row_bytes(self) -> float:
        return self.rows.entries_per_row * (16 if self.rows.stays_sparse else ITEMSIZE[self.dtype])

    @property
    def _pool_row_bytes(self) -> float:
        """Rows are copied as they are converted or merged."""
        return 3 * self._row_bytes + TICKET_BYTES + bytes_per_row(self.count)

    @property
    def _resolution(self) -> int:
        return max(_RESOLUTION, _RESOLUTION_PER_CENTRE * self.count)

    @property
    def _wanted_size(self) -> int:
        usual = min(_USUAL_FALL * _RESOLUTION, int(_USUAL_POOL_BYTES / self._row_bytes))
        return max(usual, _LEAST_FALL * self._resolution)

    @property
    def _pool_size(self) -> int:
        affordable = max(int(self._room / self._pool_row_bytes), _SMALLEST_POOL, self.count)
        return min(self._wanted_size, affordable, self.rows.count)

    @property
    def _is_direct(self) -> bool:
        """Rows on disk or on workers must be few enough to stay in memory for all those passes."""
        rows = self.rows
        if self.count <= _DIRECT_CENTRES and not rows.is_spread:
            return rows.count * bytes_per_row(self.count) <= self._room
        each = bytes_per_row(self.count) + (2 * self._row_bytes if rows.is_out_of_core else 0)
        work = rows.count * self.count * (rows.entries_per_row + _ROW_UPKEEP)
        are_few = rows.count <= _DIRECT_POOLS * self._wanted_size or work <= _DIRECT_WORK
        return are_few and rows.count * each <= self._room

    def _pool(self, codebook: Codebook, floor: float, size: int) -> Pool:
        return draw_pool(self.job, self.rows, self.weights, codebook, floor, size, self.rng)

    def _from_pools(self, size: int, at_random: bool) -> Array:
        job, backend = self.job.quiet(), self.job.backend
        resolution = min(self._resolution, size / _TIGHT_FALL)
        # The first centre may be any row, so the first pool gives each some mass.
        codebook = self.mean
        floor = self.variance or 1.0
        centres: Array = None
        while centres is None or centres.shape[0] < self.count:
            pool = self._pool(codebook, floor, size)
            if not len(pool.tickets):  # every row lies on a centre
                repeats = np.arange(self.count) % centres.shape[0]
                return backend.take_rows(centres, move(repeats, backend))
            rows = Rows(pool.entries)
            candidates = Candidates(job, rows, move(pool.weights, backend), self.dtype, self.rng)
            if at_random:
                return candidates.at_random(self.count)
            squares = None if centres is None else codebook.least_squares(job, rows)
            least_potential = resolution * pool.threshold
            centres = candidates.plus_plus(self.count, centres, squares, least_potential)
            codebook = codebook.moved_to(centres)
            floor = 0.0
            del pool, rows, candidates  # the budget has room for one pool
        return centres


def least_seeding_memory(rows: Rows, count: int) -> float:
    """For the smallest pool. A larger one takes up to half of the budget."""
    row_bytes = rows.entries_per_row * (16 if rows.stays_sparse else 8)
    size = min(max(_SMALLEST_POOL, count), rows.count)
    return size * (3 * row_bytes + TICKET_BYTES + bytes_per_row(count))


def _seeds(
    job: Job,
    rows: Rows,
    weights: Array | None,
    dtype: Precision,
    rng: np.random.Generator,
    at_random: bool,
    count: int,
    runs: int,
) -> tuple[Array, ...]:
    job = job.reserve(bytes_per_row(count) * rows.count, f"Seeding {count:,} centres")
    candidates = Candidates(job, rows, weights, dtype, rng)
    draw = candidates.at_random if at_random else candidates.plus_plus
    return tuple(draw(count) for _ in range(runs))
