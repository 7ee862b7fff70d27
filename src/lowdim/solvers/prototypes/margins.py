"""Sparing k-means the rows that cannot have changed their centre.

A row's margin is how much farther its second centre is than its first. A step can take from it no
more than its own centre's shift and the largest other one (Hamerly, 2010).
"""

from lowdim.backends import Array
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job, length, spans
from lowdim.blocks.rows import Rows
from lowdim.solvers.moments import Sum, summarise
from lowdim.solvers.prototypes.codebook import Codebook

# Coordinates of the centres. With fewer, the distances cost no more than the bookkeeping.
_LEAST_WORK = 60
_PROBED_ROWS = 128
_ROW_BYTES = 12


class Margins:
    """For unweighted rows in this process. It starts to keep margins once they seem to last."""

    def __init__(self, job: Job, rows: Rows) -> None:
        self._job, self._rows, self._backend = job.quiet(), rows, job.backend
        self._previous: Array = None
        #: For each centre: its rows' sum about the origin, and their number.
        self._sums: Array = None

    @staticmethod
    def suit(job: Job, rows: Rows, codebook: Codebook) -> bool:
        if job.backend.is_asynchronous or rows.is_out_of_core or rows.is_sparse:
            return False
        if not codebook.has_one_origin:
            return False
        work = codebook.count * rows.width
        is_large = codebook.count > 1 and work >= _LEAST_WORK and rows.count * work > 2**22
        return is_large and 2 * _ROW_BYTES * rows.count < job.budget

    @property
    def is_active(self) -> bool:
        return self._sums is not None

    def sums(self, codebook: Codebook) -> Array | None:
        """None while a plain pass is as fast."""
        backend, centres = self._backend, codebook.centres(self._rows)
        previous, self._previous = self._previous, backend.cast(centres)
        if previous is None:
            return None
        xp, shifts = backend.xp, backend.xp.sqrt(backend.row_squares(self._previous - previous))
        second, largest = xp.sort(shifts)[-2:]
        losses = (shifts + xp.where(shifts == largest, second, largest)) * (1 + 1e-9)
        if self.is_active:
            self._sums = self._sums + self._changes(codebook, centres, losses)
            return self._sums
        probe = xp.arange(0, self._rows.count, 1 + self._rows.count // _PROBED_ROWS)
        labels, margins = self._measure(codebook.block(self._rows, probe), centres)
        if xp.mean(margins > 3 * losses[labels]) < 0.7:
            return None
        self._job = self._job.reserve(_ROW_BYTES * self._rows.count, "k-means")
        self._labels = backend.empty(self._rows.count, "int32")
        self._margins = backend.empty(self._rows.count)
        self._sums = self._changes(codebook, centres, None)
        return self._sums

    def _measure(self, block: Array, centres: Array) -> tuple[Array, Array]:
        backend, xp = self._backend, self._backend.xp
        labels, first, second = backend.two_least(block, centres)
        rounding = (block.shape[1] + 4) * EPS[backend.precision_of(block)]
        return labels, xp.sqrt(second) * (1 - rounding) - xp.sqrt(first) * (1 + rounding)

    def _changes(self, codebook: Codebook, centres: Array, losses: Array | None) -> Array:
        """What the sums gain by the rows that move; with no `losses`, by all."""
        backend, rows, xp = self._backend, self._rows, self._backend.xp

        def sums(block: Array, labels: Array) -> Array:
            return backend.group_sums(block, labels, codebook.origin[None, :], None, codebook.count)

        def of_block(span: slice) -> Sum:
            labels, margins = self._labels[span], self._margins[span]
            if losses is None:
                labels[:], margins[:] = self._measure(block := codebook.block(rows, span), centres)
                return Sum(sums(block, labels))
            margins -= losses[labels]
            stale = xp.nonzero(~(margins > 0))[0]
            total = backend.zeros((codebook.count, rows.width + 1))
            for piece in spans(stale.shape[0], step):
                index = stale[piece]
                block, old = codebook.block(rows, span.start + index), labels[index]
                new, margins[index] = self._measure(block, centres)
                if (moved := xp.nonzero(new != old)[0]).shape[0]:
                    labels[index], block = new, block[moved, :]
                    total += sums(block, new[moved]) - sums(block, old[moved])
            return Sum(total)

        blocks = codebook.blocks(self._job, rows)
        step = length(blocks[0])
        if losses is not None:  # only a few rows of each are read
            blocks = spans(rows.count, min(16 * step, 2**17, 1 + rows.count // 4))
        return summarise(self._job, "", of_block, blocks, 48 * codebook.count * rows.width).total
