"""Block Davidson: the largest eigenpairs of a symmetric operator, in few passes over it.

With a sketch, each pass adds preconditioned residuals. Without one, the residuals span the next
Krylov block, so this is block Lanczos with thick restarts. Either way, the result counts only once
a guard has accepted that no larger eigenvalue is missing.
"""

import math
from dataclasses import dataclass

import numpy as np

from lowdim.backends import CPU, Array
from lowdim.blocks.refusals import beside_elastic
from lowdim.solvers.guard import PROBE_COUNT
from lowdim.solvers.guarding import Guards
from lowdim.solvers.narrow import NarrowLanczos
from lowdim.solvers.operators import Operator
from lowdim.solvers.ritz import RitzPairs
from lowdim.solvers.sketch import Sketch
from lowdim.solvers.spectrum import Spectrum
from lowdim.solvers.subspace import Subspace

MOST_PASSES = 1000
# A residual that stalls just above the estimated rounding floor shows that the floor is higher.
_PATIENCE, _MOST_SLACK = 6, 8
# Block-sized arrays alive at the peak of an iteration, the operator's own included.
_TEMPORARY_BLOCKS = 10
# Of a guard that has passes to itself. More probes need fewer passes, which cost little more.
_MOST_PROBES = 16
# Of the largest eigenvalue of a sketch. Smaller ones may be the rounding of float32.
_SIGNIFICANT = 1e-6


@dataclass(frozen=True)
class BlockShape:
    """How many vectors a pass carries at most, in multiples of `step`, and the basis holds."""

    width: int
    step: int
    capacity: int

    @classmethod
    def choose(
        cls, size: int, count: int, step: int, sketched: bool, budget: float
    ) -> "BlockShape":
        """The fastest shape within `budget` bytes, or else the smallest one."""
        width = -(-(count + 2 + PROBE_COUNT * sketched) // step) * step
        affordable = int((budget / (8 * size) - _TEMPORARY_BLOCKS * width) / 2.5)
        capacity = max(3 * width, min(affordable, max(5 * width, min(12 * width, 96))))
        return cls(width, step, min(capacity, size))

    @classmethod
    def enough(cls, size: int, count: int, step: int, sketched: bool, beside: float) -> float:
        """A budget that leaves that much `beside` the shape which is chosen for half of it."""
        least, most = (cls.choose(size, count, step, sketched, room) for room in (0, 2**62))
        # `choose` leaves the small square matrices out of account.
        return beside_elastic(beside + most.memory(0), least.memory(size), most.memory(size), 1 / 2)

    def memory(self, size: int) -> int:
        """Bytes, for the basis, its image, a restart's copy and the temporaries."""
        columns = 2.5 * self.capacity + _TEMPORARY_BLOCKS * self.width
        return int(8 * (size * columns + 6 * self.capacity**2))

    @property
    def restart_size(self) -> int:
        return max(2 * self.width, self.capacity // 2)

    def next_width(self, needed: int) -> int:
        """Spare places in a block widen the gap below the wanted pairs."""
        return min(self.width, -(-(needed + 1) // self.step) * self.step)


def narrow_width(count: int, step: int = 4) -> int:
    """The fastest, where a product's cost grows with its width from `step` vectors on."""
    return max(step, 2 if count < 8 else 4 if count < 40 else 8)


def davidson(
    operator: Operator,
    count: int,
    tol: float,
    shape: BlockShape,
    rng: np.random.Generator,
    sketch: Sketch | None = None,
    max_passes: int = MOST_PASSES,
    narrow: int = 0,
) -> Spectrum:
    """Iterate until each pair meets `tol` or the rounding floor, or for about `max_passes`.

    With no sketch, blocks that are as `narrow` as that are tried first.
    """
    spent = attempts = 0
    if 0 < narrow <= shape.width and not (sketch or operator.backend.is_asynchronous):
        lanczos = NarrowLanczos(operator, count, tol, narrow, shape.capacity)
        if found := lanczos.solve(rng, max_passes * (1 + shape.width // narrow) // 3):
            return found
        spent = lanczos.space.passes
        attempts = lanczos.attempts
        del lanczos
    space = Subspace(operator, shape.capacity)
    guards = Guards(space, rng, sketch, attempts)
    search = _Guided(space, shape, rng, sketch) if sketch else _Krylov(space, shape, rng)
    lowest, slack, best, best_at = 0.0, 1, math.inf, 0
    while True:
        pairs = RitzPairs(space, count, shape.width, tol, lowest, slack)
        if not pairs.unmet:
            is_leading = guards.confirm(pairs, min(shape.width, _MOST_PROBES), max_passes)
        else:
            guards.start_early(pairs)
            is_leading = False
        is_over = is_leading or space.passes >= max_passes
        if is_over or not search.advance(pairs, guards.take_counterexamples()):
            return pairs.spectrum(spent + space.passes, is_leading)
        lowest = pairs.lowest
        if not pairs.unmet:  # the search starts afresh, on what the guard has found
            best = math.inf
        elif pairs.shortfall < best / 2:
            best, best_at = pairs.shortfall, space.passes
        elif space.passes > best_at + _PATIENCE and pairs.shortfall < _MOST_SLACK:
            slack, best_at = min(2 * slack, _MOST_SLACK), space.passes
        del pairs


class _Krylov:
    def __init__(self, space: Subspace, shape: BlockShape, rng: np.random.Generator) -> None:
        self._space, self._shape = space, shape
        self._last_check = (0, 0.0)
        space.extend(space.backend.asarray(rng.standard_normal((space.operator.size, shape.width))))

    def advance(self, pairs: RitzPairs, counterexamples: Array | None) -> bool:
        """One or more passes. False if none can help."""
        space, shape = self._space, self._shape
        if counterexamples is None:
            directions = pairs.directions(pairs.first_open(shape.next_width(pairs.unmet)))
            further = self._passes_without_a_check(pairs.shortfall)
        else:
            directions = counterexamples
            further = 0
        if not space.has_room(directions.shape[1]):
            space.shrink(pairs.worth_keeping(shape.restart_size))
        added = newest = space.extend(directions)
        for _ in range(further):
            if newest and space.has_room(newest):
                newest = space.continue_krylov()
        return added > 0

    def _passes_without_a_check(self, shortfall: float) -> int:
        """Checks cost as much as a small pass, so skip them while the end is far away."""
        (passes_then, digits_then), passes = self._last_check, self._space.passes
        digits = math.log(shortfall)
        self._last_check = passes, digits
        rate = max((digits_then - digits) / (passes - passes_then), 0.1)
        return min(passes // 2, int(0.6 * digits / rate))


class _Guided:
    def __init__(
        self, space: Subspace, shape: BlockShape, rng: np.random.Generator, sketch: Sketch
    ) -> None:
        self._space, self._shape, self._sketch = space, shape, sketch
        self._previous: np.ndarray | None = None
        backend, values = space.backend, sketch.values
        significant = _SIGNIFICANT * CPU.peak(values)
        positive = np.flatnonzero(values > significant)
        # The most negative pair comes along, so that callers learn how indefinite the matrix is.
        negative = np.flatnonzero(values < -significant)[-1:]
        room = shape.width - 1  # a centred operator adds a column of ones
        used, self._unused = np.split(positive, [room - len(negative)])
        leading = sketch.vectors(np.r_[used, negative])
        noise = backend.asarray(rng.standard_normal((leading.shape[0], room - leading.shape[1])))
        space.extend(backend.xp.concat([leading, noise], axis=1))

    def advance(self, pairs: RitzPairs, counterexamples: Array | None) -> bool:
        """One pass. False if none can help."""
        space, shape, sketch = self._space, self._shape, self._sketch
        blocks = [] if counterexamples is None else [counterexamples]
        taken = sum(block.shape[1] for block in blocks)
        if space.guard and space.guard.is_running:
            taken += PROBE_COUNT
        room = shape.next_width(pairs.unmet + taken) - taken
        if space.passes == 1:  # the nearest neighbours that did not fit into the first pass
            neighbours = self._unused[: max(room - pairs.unmet, 0)]
            if len(neighbours):
                blocks.append(sketch.vectors(neighbours))
            room -= len(neighbours)
        chosen = pairs.first_open(room)
        if len(chosen):
            blocks.insert(0, sketch.precondition(pairs.directions(chosen), pairs.shifts[chosen]))
        if not blocks:
            return False
        directions = space.backend.xp.concat(blocks, axis=1)
        refined = pairs.watched[:, chosen]
        if not space.has_room(directions.shape[1]):
            kept = pairs.worth_keeping(shape.restart_size, self._previous)
            space.shrink(kept)
            refined = kept.T @ refined
        self._previous = refined
        return space.extend(directions) > 0
