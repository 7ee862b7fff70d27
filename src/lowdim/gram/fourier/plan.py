"""How finely the Fourier route must work for a tolerance, and what that takes.

The factors come from trials, in which each source of error alone stayed under a third of the goal.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from lowdim.backends import nufft
from lowdim.gram.fourier.box import Box, reach_of
from lowdim.gram.fourier.features import LARGEST_TABLE
from lowdim.gram.fourier.occupancy import Occupancy, occupancy
from lowdim.gram.glimpse import Glimpse
from lowdim.gram.request import Request

_LEAST_KERNEL_ERROR = 1e-16


@dataclass(frozen=True)
class FourierPlan:
    occupancy: Occupancy
    gamma: float
    #: The residual to aim for.
    goal: float
    #: The last wanted eigenvalue, over the number of rows and over the uncentred matrix's norm.
    per_row: float
    per_norm: float

    @classmethod
    def of(cls, request: Request, gamma: float, glimpse: Glimpse) -> "FourierPlan":
        error = _kernel_error(request.tol, glimpse.last)
        found = request.rows.reduce(request.job, occupancy, 2 * reach_of(gamma, error))
        return cls(found, gamma, request.tol, glimpse.last, glimpse.last / glimpse.norm)

    def tightened(self, factor: float, per_row: float, per_norm: float) -> "FourierPlan":
        """After a fit, which knows the eigenvalues and missed by `factor`."""
        excused = max(1.0, self.per_row / per_row) if per_row else math.inf
        return replace(
            self,
            goal=self.goal / max(10 * factor / excused, 3),
            per_row=min(per_row, self.per_row),
            per_norm=min(per_norm, self.per_norm),
        )

    @property
    def is_finest(self) -> bool:
        return self.goal * self.per_norm < _LEAST_KERNEL_ERROR

    @cached_property
    def box(self) -> Box:
        return Box.of(self.occupancy, self.gamma, _kernel_error(self.goal, self.per_row))

    @property
    def feature_cutoff(self) -> float:
        return max(min(self.goal, 1e-3) * self.per_norm / 10, _LEAST_KERNEL_ERROR / 10)

    @property
    def moments_error(self) -> float:
        """Rows with few neighbours make a rough density, whose transform errs more."""
        neighbours = self.per_row * int(self.occupancy.axes[0].counts.sum())
        return min(max(neighbours / 30, 0.2), 12) * self.goal * self.per_norm

    @property
    def scores_error(self) -> float:
        return 0.2 * self.goal * self.per_norm**0.5

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The density must sum products of two kernels, whose spectrum is sqrt(2) times as wide.

        Products of two features are twice as wide. That matters only beside small eigenvalues.
        """
        box = self.box
        error = min(max(5 * self.goal * self.per_norm, box.error), 1e-4)
        width = 2 if self.per_norm**2 < 300 * error else math.sqrt(2)
        sizes = [
            max(2 * math.ceil(width * box.top_mode(axis, error)) + 1, least)
            for axis, least in zip(box.axes, box.shape, strict=True)
        ]
        return tuple(nufft.fast_length(n) if LARGEST_TABLE < n < 2**31 else n for n in sizes)

    @cached_property
    def feature_counts(self) -> list[float]:
        """About as many as each axis will have."""
        box, counts = self.box, []
        for axis, size in zip(box.axes, self.grid, strict=True):
            modes = 2 * box.top_mode(axis, self.feature_cutoff) + 1
            filled = 1 - 2 * box.reach / axis.period
            counts.append(modes if size > LARGEST_TABLE else min(modes, modes * filled + 6))
        return counts

    @property
    def operator_size(self) -> int:
        counts = self.feature_counts
        return int(math.prod(counts) * 0.7 ** (len(counts) - 1)) + self.box.most_strays

    def held_memory(self, count: int) -> int:
        """Bytes for the density, the series, the features' indices and the strays."""
        box = self.box
        series = (8 * count + 64) * math.prod(box.shape)
        return 16 * math.prod(self.grid) + series + 64 * box.most_strays**2


def _kernel_error(goal: float, per_row: float) -> float:
    return min(max(goal * min(5 * per_row, 0.05), _LEAST_KERNEL_ERROR), 1e-4)
