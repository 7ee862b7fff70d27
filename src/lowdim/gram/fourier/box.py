"""The periodic box in which the kernel is a Fourier series, and the place of each row in it.

Beyond the reach r, the kernel is below the error that is allowed. So a gap wider than 2r can be
closed to 2r, and a period of the extent plus 2r leaves room for new rows on both sides. Rows in a
small group beyond such a gap are strays, which are cheaper to treat exactly.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lowdim.backends import Array
from lowdim.gram.fourier.occupancy import Occupancy, Stretches

_MOST_STRAYS = 1000


def reach_of(gamma: float, error: float) -> float:
    return math.sqrt(-math.log(error) / gamma)


@dataclass(frozen=True)
class Axis:
    column: int
    starts: Array
    stops: Array
    #: Where each stretch starts once the gaps are closed.
    places: Array
    period: float

    @classmethod
    def of(cls, column: int, stretches: Stretches, reach: float) -> "Axis":
        ends = np.cumsum(stretches.stops - stretches.starts + 2 * reach)
        return cls(
            column, stretches.starts, stretches.stops, np.r_[0.0, ends[:-1]], float(ends[-1])
        )

    @property
    def step(self) -> float:
        """Between frequencies."""
        return 2 * math.pi / self.period

    def locate(self, values: Array, reach: float) -> tuple[Array, Array]:
        """The angle of each value, and whether it is within reach of a stretch."""
        which: Array = 0
        if len(self.starts) > 1:
            which = np.searchsorted(self.stops[:-1] / 2 + self.starts[1:] / 2, values)
        along = values - self.starts[which]
        is_near = (along >= -reach) & (along <= self.stops[which] - self.starts[which] + reach)
        along += self.places[which]
        along *= self.step
        return along, is_near


@dataclass(frozen=True)
class Box:
    on_host: ClassVar[bool] = True

    gamma: float
    error: float
    axes: tuple[Axis, ...]
    #: Columns in which all rows of the box agree, which need no modes.
    flat_axes: tuple[Axis, ...]
    most_strays: int

    @classmethod
    def of(cls, occupancy: Occupancy, gamma: float, error: float) -> "Box":
        reach, allowed = reach_of(gamma, error), _MOST_STRAYS // len(occupancy.axes)
        axes: list[Axis] = []
        flat_axes: list[Axis] = []
        strays = 0
        for column, found in enumerate(occupancy.axes):
            stretches = found.joined(2 * reach)
            order = np.argsort(stretches.counts, kind="stable")
            # Under a quarter on each axis, so that some rows stay in the box.
            is_stray = np.cumsum(stretches.counts[order]) <= min(allowed, found.counts.sum() // 4)
            strays += int(stretches.counts[order[is_stray]].sum())
            kept = stretches.pick(np.sort(order[~is_stray]))
            is_flat = kept.stops[-1] - kept.starts[0] <= error * reach / 100
            (flat_axes if is_flat else axes).append(Axis.of(column, kept, reach))
        if not axes:
            axes.append(flat_axes.pop())
        return cls(gamma, error, tuple(axes), tuple(flat_axes), strays)

    @property
    def reach(self) -> float:
        return reach_of(self.gamma, self.error)

    def top_mode(self, axis: Axis, error: float) -> int:
        """The last one at which the kernel's spectrum is above `error` of its peak."""
        return math.ceil(min(2 * self.gamma * reach_of(self.gamma, error) / axis.step, 1e15))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(2 * self.top_mode(axis, self.error) + 1 for axis in self.axes)

    def spectrum(self, axis: Axis, modes: Array) -> Array:
        """The kernel's Fourier coefficients along one axis."""
        scale = axis.step / math.sqrt(4 * math.pi * self.gamma)
        return scale * np.exp(-((modes * axis.step) ** 2) / (4 * self.gamma))

    def locate(self, coordinates: Array) -> tuple[Array, Array, Array | float]:
        """Which rows are within reach; for those, their angles, and the flat axes' factor."""
        with np.errstate(all="ignore"):  # a row may be as far as float64 goes
            found = [axis.locate(coordinates[axis.column], self.reach) for axis in self.axes]
            offsets = [coordinates[axis.column] - axis.starts[0] for axis in self.flat_axes]
        is_near = np.logical_and.reduce(
            [near for _, near in found] + [np.abs(offset) <= self.reach for offset in offsets]
        )
        near = slice(None) if is_near.all() else is_near
        squares = sum(offset[near] ** 2 for offset in offsets)
        return (
            is_near,
            np.stack([angles[near] for angles, _ in found]),
            np.exp(-self.gamma * squares),
        )
