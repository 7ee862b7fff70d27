"""Priority sampling: one pass draws rows with chances in proportion to a figure of each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lowdim.backends import CPU, Array, graphs, host, move
from lowdim.blocks.rows import Rows

#: Of each row, while two samples merge: in those, stacked, and in the result.
MERGING_COPIES = 5


@dataclass(frozen=True)
class Lottery:
    """The winners are the `size` rows with the largest figure / u, for each figure and for 1.

    With u uniform in (0, 1], a row's chance is its figure over the runner-up's figure / u, or
    certainty. No figure needs a scale, and the largest ones always win.
    """

    size: int
    #: Each row has `width` figures, of which only the first `ranked` decide.
    ranked: int
    width: int
    seed: int
    #: Whether the entries come along. On Dask, they could not be found again by their numbers.
    copies_rows: bool

    def memory(self, rows: Rows) -> float:
        """Bytes for the samples of these rows."""
        row_bytes = 8 * (self.width + 2) + self.copies_rows * rows.nbytes / rows.count
        return MERGING_COPIES * min((self.ranked + 1) * (self.size + 1), rows.count) * row_bytes

    def draws(self, first: int, count: int) -> Array:
        """The u of some rows. Each has its own place in one stream, whatever the batches."""
        return 1 - np.random.Generator(np.random.PCG64(self.seed).advance(first)).random(count)

    def sample(self, rows: Rows, first: int, figures: Array) -> "Sample":
        """From rows whose numbers start at `first`, given their figures on the host."""
        draws = self.draws(first, rows.count)
        kept = self.leaders(figures, draws)
        entries = move(rows.taken(kept).data, CPU) if self.copies_rows else None
        return Sample(self, first + kept, figures[kept], draws[kept], entries)

    def leaders(self, figures: Array, draws: Array) -> Array:
        """The places of the winners and of the runners-up."""
        count = self.size + 1
        if len(draws) <= count:
            return np.arange(len(draws))
        with np.errstate(all="ignore"):  # callers report figures that are not finite
            places = [
                np.argpartition(-figure / draws, count)[:count].copy()
                for figure in (1, *figures.T[: self.ranked])
            ]
        return np.unique(places)


@dataclass(frozen=True)
class Sample:
    """A lottery's leaders among some rows: a summary that merges."""

    on_host: ClassVar[bool] = True

    lottery: Lottery
    numbers: Array
    figures: Array
    draws: Array
    entries: Array | None

    def merge(self, other: "Sample") -> "Sample":
        entries = None
        if self.entries is not None:
            stack = graphs.stacked if host.is_sparse(self.entries) else np.concatenate
            entries = stack([self.entries, other.entries])
        both = Sample(
            self.lottery,
            np.concatenate([self.numbers, other.numbers]),
            np.concatenate([self.figures, other.figures]),
            np.concatenate([self.draws, other.draws]),
            entries,
        )
        return both.at(self.lottery.leaders(both.figures, both.draws))

    def winners(self) -> tuple["Sample", Array]:
        """Without the runners-up; and the chance that each had to win."""
        size, count = self.lottery.size, len(self.draws)
        if count <= size:
            return self, np.ones(count)
        figures = np.c_[np.ones(count), self.figures[:, : self.lottery.ranked]]
        priorities = figures / self.draws[:, None]
        bars = np.sort(priorities, axis=0)[-size - 1]
        places = np.flatnonzero((priorities > bars).any(axis=1))
        ratios = np.where(bars > 0, figures * CPU.reciprocal(bars), figures > 0)
        return self.at(places), np.minimum(ratios[places].max(axis=1), 1.0)

    def rows_of(self, table: Rows) -> Rows:
        return table.taken(self.numbers) if self.entries is None else Rows(self.entries, table.name)

    def at(self, places: Array) -> "Sample":
        entries = None if self.entries is None else self.entries[places]
        parts = self.numbers[places], self.figures[places], self.draws[places]
        return Sample(self.lottery, *parts, entries)
