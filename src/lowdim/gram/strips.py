"""Tasks on a tiled matrix. They are made on demand, since their number grows as n squared."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any


@dataclass(frozen=True)
class Strip:
    """Neighbouring tiles in one row of tiles."""

    row: int
    columns: range
    #: How many tiles come before its first, counted along all strips.
    position: int


class Strips(Sequence[Strip]):
    """A grid of tiles, or its upper triangle, row by row in runs of at most `longest`."""

    def __init__(self, rows: int, columns: int, longest: int, *, triangle: bool) -> None:
        self._columns, self._longest = columns, longest
        self._triangle = triangle
        self._tiles_before: Sequence[int]
        self._strips_before: Sequence[int]
        if triangle:
            lengths = range(columns, columns - rows, -1)
            self._tiles_before = [0, *accumulate(lengths)]
            self._strips_before = [0, *accumulate(-(-tiles // longest) for tiles in lengths)]
        else:  # there may be any number of new rows, so nothing is held for each
            strips = -(-columns // longest)
            self._tiles_before = range(0, rows * columns + 1, columns)
            self._strips_before = range(0, rows * strips + 1, strips)
        self.tile_count = self._tiles_before[-1]

    def __len__(self) -> int:
        return self._strips_before[-1]

    def __getitem__(self, index: Any) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(index)
        row = bisect_right(self._strips_before, index) - 1
        skipped = (index - self._strips_before[row]) * self._longest
        start = skipped + (row if self._triangle else 0)
        columns = range(start, min(start + self._longest, self._columns))
        return Strip(row, columns, self._tiles_before[row] + skipped)
