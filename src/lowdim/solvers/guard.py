"""A random test that the eigensolver has missed no leading eigenvalue.

A small residual shows that a pair is an eigenpair, not that it leads. So the guard tests the claim
that x'Ax <= t x'x, with t a threshold, for every x that is orthogonal to the k wanted Ritz vectors.
By the Courant-Fischer theorem, A then has at most k eigenvalues above t.

Let W be the other Ritz vectors of a basis Q, with values T below t and residuals R. By the Schur
complement, the claim holds exactly if H = I - (A + R (t - T)^-1 R') / t is positive semidefinite on
the complement of Q. By Sylvester's law of inertia, S H S serves as well, for any symmetric and
invertible S on that complement. So a preconditioner S changes the cost and never the verdict, and
H stands for S H S below. The guard solves H x = g by conjugate gradients, for b Gaussian probes g
that are drawn after H is fixed.

1. A search direction p with p'Hp <= 0 refutes the claim, and shows the solver where to look.
2. Until one appears, each residual is q(H) g, for a polynomial q with q(0) = 1 and positive roots
   only. So q(h) > 1 for every h < 0.
3. If the claim is false, H has a unit eigenvector u with an eigenvalue h < 0. The share of u in
   each residual is q(h) u'g, so any weighted mean of a probe's residuals is longer than |u'g|.
4. The b numbers u'g are independent and standard normal, whatever the data are. All of them are
   shorter than d with a chance below (d sqrt(2 / pi))^b.

The guard accepts once every probe has a mean shorter than the d that makes this the allowed chance.
A false claim passes no more often, however small h is and however many steps are taken. This takes
products as exact, so thresholds keep clear of their rounding: see `RitzPairs.final_claim`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowdim.backends import CPU, Array
from lowdim.solvers.operators import Operator

#: That one call of the eigensolver misses an eigenvalue. A fit makes fewer than 100 calls.
MISS_CHANCE = 1e-8
#: With fewer, the residuals must fall much further; more would crowd the solver's block.
PROBE_COUNT = 4
# A guard whose largest square keeps this share over so many steps has met a cluster.
_STALL_SHARE = 0.8
_STALL_STEPS = 4


@dataclass(frozen=True)
class OtherPairs:
    """The Ritz pairs of a basis that are not wanted."""

    values: np.ndarray
    #: Of their vectors, in the basis.
    coordinates: np.ndarray
    #: The operator's images of the whole basis.
    images: Array


@dataclass(frozen=True)
class Claim:
    """That no Rayleigh quotient orthogonal to the wanted Ritz vectors exceeds `threshold`."""

    threshold: float
    #: Orthonormal columns that span the wanted Ritz vectors and the `others`.
    basis: Array
    others: OtherPairs | None = None


def chance_of_attempt(attempt: int) -> float:
    """What the guard of that number, from 1 on, may risk. All of them add up to `MISS_CHANCE`.

    Most solves need only the first, so it gets seven eighths.
    """
    return MISS_CHANCE * (attempt**-3 - (attempt + 1) ** -3)


class Guard:
    """The test of one claim. Each step needs the operator's images of its `directions`.

    The shortest weighted mean of a probe's residuals is parallel to its search direction. So the
    guard keeps that direction as a unit vector, and the mean's squared length as a number.
    """

    def __init__(
        self,
        operator: Operator,
        claim: Claim,
        chance: float,
        rng: np.random.Generator,
        probe_count: int = PROBE_COUNT,
        preconditioner: Callable[[Array], Array] | None = None,
    ) -> None:
        self._backend = backend = operator.backend
        self._claim = claim
        self._preconditioner = preconditioner
        self._accepted_square = math.pi / 2 * chance ** (2 / probe_count)
        #: The largest of the means' squared lengths, at the start and after each step.
        self._history: list[float] = []
        #: Vectors that refute the claim, once there are any.
        self.counterexamples: Array | None = None
        #: None when the test is over.
        self.directions: Array | None = None
        if claim.threshold == 0:  # only a zero operator has no rounding floor
            return
        if others := claim.others:
            # The resolvent stays in two factors: one would round the wide gaps' terms away.
            gaps = 1 - others.values / claim.threshold
            self._to_others = backend.upload(others.coordinates.T)
            self._over_gaps = backend.upload(others.coordinates / gaps)
        probes = backend.upload(rng.standard_normal((operator.size, probe_count)))
        self._residuals = self._outside(probes)
        self._squares = self._dots(self._residuals, self._residuals)
        self._aim(self._residuals * backend.upload(CPU.reciprocal(np.sqrt(self._squares))))

    @property
    def is_running(self) -> bool:
        return self.directions is not None

    @property
    def has_accepted(self) -> bool:
        return self.directions is None and self.counterexamples is None

    @property
    def is_slow(self) -> bool:
        """Whether, at the rate of its last step, it needs more than two further ones."""
        history = self._history
        return len(history) > 1 and history[-1] ** 3 / history[-2] ** 2 > self._accepted_square

    @property
    def has_stalled(self) -> bool:
        history = self._history
        return (
            len(history) > _STALL_STEPS and history[-1] > _STALL_SHARE * history[-1 - _STALL_STEPS]
        )

    def step(self, images: Array) -> None:
        """One step of conjugate gradients on each probe."""
        assert self.directions is not None
        backend, claim, directions = self._backend, self._claim, self.directions
        if claim.others:
            coupling = backend.inner(claim.others.images, directions) / claim.threshold
            coupling = self._over_gaps @ (self._to_others @ coupling)
            images = images + backend.matmul(claim.others.images, coupling)
        images = self._outside(directions - images / claim.threshold)
        curvatures = self._dots(directions, images)
        # A probe that is short enough rests, because further steps would end in rounding noise.
        is_open = self._squares > self._accepted_square
        if np.any(is_open & (curvatures <= 0)):
            if claim.others:
                directions = directions + backend.matmul(claim.basis, coupling)
            self.counterexamples = directions
            self.directions = None
            return
        if self._preconditioner:
            images = self._preconditioner(images)
        lengths = np.where(is_open, np.sqrt(self._squares) * CPU.reciprocal(curvatures), 0.0)
        # A long step magnifies the rounding that lies inside the basis, where H is not defined.
        self._residuals = self._outside(self._residuals - images * backend.upload(lengths))
        self._turn(is_open)

    def _turn(self, is_open: np.ndarray) -> None:
        """Take the new residuals into the means, to which they are orthogonal."""
        before = self._squares
        newest = self._dots(self._residuals, self._residuals)
        kept = np.where(is_open, newest * CPU.reciprocal(before + newest), 1.0)
        self._squares = before * kept
        added = before * CPU.reciprocal(newest * (before + newest))
        weights = self._backend.upload(np.sqrt([kept, np.where(is_open, added, 0.0)]))
        self._aim(self._search * weights[0, :] + self._residuals * weights[1, :])

    def _aim(self, search: Array) -> None:
        """Accept the claim, or ask for the images of the next search directions."""
        self._search = search
        self._history.append(float(self._squares.max()))
        if self._history[-1] <= self._accepted_square:
            self.directions = None
        elif self._preconditioner:
            self.directions = self._outside(self._preconditioner(search))
        else:
            self.directions = search

    def _outside(self, vectors: Array) -> Array:
        backend, basis = self._backend, self._claim.basis
        return vectors - backend.matmul(basis, backend.inner(basis, vectors))

    def _dots(self, left: Array, right: Array) -> np.ndarray:
        """Of matching columns, on the host. With so few, the whole product is the fastest way."""
        return np.diagonal(self._backend.to_host(self._backend.inner(left, right)))
