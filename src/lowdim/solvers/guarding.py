"""Which claims a solve puts to a guard, and when. Their chances of a miss share one allowance."""

import copy
from collections.abc import Callable

import numpy as np

from lowdim.backends import Array
from lowdim.solvers.guard import PROBE_COUNT, Claim, Guard, chance_of_attempt
from lowdim.solvers.ritz import RitzPairs
from lowdim.solvers.sketch import Sketch
from lowdim.solvers.subspace import Subspace


class Guards:
    """The guards of one solve. Each that refutes its claim, or gives up, is followed by another."""

    def __init__(
        self,
        space: Subspace,
        rng: np.random.Generator,
        sketch: Sketch | None = None,
        attempts: int = 0,
    ) -> None:
        self._space = space
        # A stream of their own: data are often drawn from the very seed that the fit is given.
        # The copy leaves the fit's later draws the same, however many guards it has needed.
        self._rng = np.random.default_rng([attempts, *copy.deepcopy(rng).integers(2**63, size=2)])
        self._sketch = sketch
        #: How many guards the solve has started.
        self.attempts = attempts

    def start_early(self, pairs: RitzPairs) -> None:
        """With a sketch, passes are few and dear, so the guard shares those of the search."""
        if self._sketch and self._space.guard is None and (claim := pairs.early_claim()):
            self._start(claim, PROBE_COUNT, self._sketch.root_preconditioner(claim.threshold))

    def confirm(self, pairs: RitzPairs, probe_count: int, max_passes: int) -> bool:
        """Whether a guard accepts that the converged `pairs` lead, within `max_passes` in all."""
        guard = self._space.guard
        if guard:
            self._run(guard, max_passes, gives_up=lambda early: early.is_slow)
        if guard and not guard.is_running:
            return guard.has_accepted

        # Copies of the last eigenvalue cost conjugate gradients no more than one does, unless
        # something pulls them apart. A sketch's positive part would, so it is left out.
        claim = pairs.final_claim()
        sketch = self._sketch
        damping = sketch.negative_root_preconditioner(claim.threshold) if sketch else None
        guard = self._start(claim, probe_count, damping)
        self._run(guard, max_passes, gives_up=lambda final: final.has_stalled)
        if guard.is_running:
            # So do Ritz vectors that are halfway to being such copies.
            guard = self._start(pairs.final_claim(deflated=False), probe_count, damping)
            self._run(guard, max_passes, gives_up=lambda _: False)
        return guard.has_accepted

    def take_counterexamples(self) -> Array | None:
        """Those of the latest guard, if it has any. That makes room for the next one."""
        guard = self._space.guard
        if guard is None or guard.counterexamples is None:
            return None
        self._space.guard = None
        return guard.counterexamples

    def _start(
        self, claim: Claim, probe_count: int, preconditioner: Callable[[Array], Array] | None
    ) -> Guard:
        self.attempts += 1
        chance = chance_of_attempt(self.attempts)
        operator = self._space.operator
        self._space.guard = Guard(operator, claim, chance, self._rng, probe_count, preconditioner)
        return self._space.guard

    def _run(self, guard: Guard, max_passes: int, gives_up: Callable[[Guard], bool]) -> None:
        """Give `guard` passes of its own."""
        space = self._space
        while guard.is_running and space.passes < max_passes and not gives_up(guard):
            space.passes += 1
            guard.step(space.operator.multiply(guard.directions))
