"""How unevenly the entries of a sparse matrix lie along its rows."""

from dataclasses import dataclass

import numpy as np

from lowdim.backends.precision import Array
from lowdim.backends.selections import spans

# Stretches of rows that are counted, and entries read at a time. Any budget has room for both.
_STRETCHES = 2**11
_PIECE_ENTRIES = 2**12


@dataclass(frozen=True)
class Crowding:
    """The entries in the fullest block of a length, over those in an average one."""

    #: For blocks of `shortest` rows, of twice as many, and so on. Empty if the rows are alike.
    factors: tuple[float, ...] = ()
    shortest: int = 1

    @classmethod
    def of(cls, matrix: Array) -> "Crowding":
        shortest = -(-matrix.shape[0] // _STRETCHES)
        totals = np.r_[0, np.cumsum(_counts(matrix, shortest))]
        average = max(totals[-1], 1) * shortest / matrix.shape[0]
        steps = [2**power for power in range((len(totals) - 1).bit_length())]
        factors = ((totals[step:] - totals[:-step]).max() / (step * average) for step in steps)
        return cls(tuple(max(float(factor), 1.0) for factor in factors), shortest)

    def at(self, rows: float) -> float:
        """For blocks of that many rows."""
        place = max(int(rows) // self.shortest, 1).bit_length() - 1
        return self.factors[place] if place < len(self.factors) else 1.0

    def affordable(self, rows: float) -> float:
        """How many of the fullest rows take the room of that many average ones."""
        found = rows
        while found > 1 and found * self.at(found) > rows:
            found *= 3 / 4
        return found


def _counts(matrix: Array, stretch: int) -> Array:
    """The entries in each stretch of rows. Formats that cannot tell cheaply count as even."""
    size = -(-matrix.shape[0] // stretch)
    layout = getattr(matrix, "format", None)
    if layout == "csr":
        return np.diff(np.r_[matrix.indptr[:-1:stretch], matrix.indptr[-1]])
    if layout not in ("csc", "coo"):
        return np.ones(size)
    owners = matrix.indices if layout == "csc" else matrix.row
    counts = np.zeros(size, np.int64)
    for span in spans(matrix.nnz, _PIECE_ENTRIES):
        counts += np.bincount(owners[span] // stretch, minlength=size)
    return counts
