"""The periodic box in which the kernel is a Fourier series, and the place of each row in it.

Beyond the reach r, the kernel is below the error that is allowed. So a gap wider than 2r can be
closed to 2r, and a period of the extent plus 2r leaves room for new rows on both sides. Rows in a
small group beyond such a gap are strays, which are cheaper to treat exactly.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from lowdim.backends import Array, backend_of, move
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
        backend = backend_of(values)
        stretches = (self.starts, self.stops - self.starts, self.places)
        if len(self.starts) > 1:
            middles = move(self.stops[:-1] / 2 + self.starts[1:] / 2, backend)
            which = backend.xp.searchsorted(middles, values)
            start, extent, place = (backend.take_rows(move(x, backend), which) for x in stretches)
        else:
            start, extent, place = (float(x[0]) for x in stretches)
        along = values - start
        is_near = (along >= -reach) & (along <= extent + reach)
        along += place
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

    def locate(self, coordinates: Array) -> tuple[Array | None, Array, Array | None]:
        """Which rows are within reach; for those, their angles, and the flat axes' factor.

        The first is None if all are, and the last if there is no flat axis.
        """
        xp = backend_of(coordinates).xp
        with np.errstate(all="ignore"):  # a row may be as far as float64 goes
            found = [axis.locate(coordinates[axis.column, :], self.reach) for axis in self.axes]
            offsets = [
                coordinates[axis.column, :] - float(axis.starts[0]) for axis in self.flat_axes
            ]
        tests = [near for _, near in found] + [abs(offset) <= self.reach for offset in offsets]
        is_near = reduce(xp.logical_and, tests)
        are_all_near = bool(xp.all(is_near))
        near = slice(None) if are_all_near else is_near
        angles = xp.stack([along[near] for along, _ in found])
        squares = sum(offset[near] ** 2 for offset in offsets)
        factor = xp.exp(-self.gamma * squares) if offsets else None
        return None if are_all_near else is_near, angles, factor
