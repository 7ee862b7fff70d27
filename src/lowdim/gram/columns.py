"""The columns of a kernel matrix at a few rows, made a block at a time and never held."""

from dataclasses import dataclass
from typing import Any

from lowdim.backends import Array, Precision, move
from lowdim.blocks.job import Job, Selection, length
from lowdim.blocks.rows import Rows
from lowdim.gram.kernel import Kernel, KernelMatrix


def prepared_row_bytes(kernel: Kernel, rows: Rows) -> float:
    """For a row in float64, and in the form that the kernel's tiles take."""
    return 16 * KernelMatrix(kernel, rows, rows).entries_per_row


@dataclass(frozen=True)
class Anchors:
    kernel: Kernel
    #: A copy of the rows or, if the matrix is given, their numbers.
    chosen: Array

    @classmethod
    def of(cls, kernel: Kernel, rows: Rows, numbers: Array) -> "Anchors":
        index = move(numbers, rows.backend)
        if kernel.is_given:
            rows.announce_columns(numbers)
        return cls(kernel, index if kernel.is_given else rows.block(index, sparse=rows.is_sparse))

    @property
    def count(self) -> int:
        return self.chosen.shape[0]

    @property
    def prepared_bytes(self) -> float:
        """For their copy in `columns`."""
        return self.count * prepared_row_bytes(self.kernel, Rows(self.chosen))

    def columns(self, job: Job, rows: Rows, dtype: Precision = "float32") -> "Columns":
        """Against any rows, in at least that precision."""
        kernel = self.kernel.widened(dtype)
        if kernel.is_given:
            return Columns(KernelMatrix(kernel, rows, rows), (None, self.chosen), self.count)
        matrix = KernelMatrix.of(job, kernel, rows, Rows(self.chosen))
        return Columns(matrix, kernel.prepare(matrix.columns, slice(0, self.count)), self.count)


@dataclass(frozen=True)
class Columns:
    matrix: KernelMatrix
    prepared: Any
    width: int

    @property
    def row_bytes(self) -> float:
        """For the steps on a block."""
        return 8 * (
            self.matrix.rows.backend.tile_copies * self.width + 3 * self.matrix.entries_per_row
        )

    @property
    def threads(self) -> int | None:
        return None if self.matrix.kernel.threaded else 1

    def block(self, selection: Selection) -> Array:
        kernel, rows = self.matrix.kernel, self.matrix.rows
        out = rows.backend.empty((length(selection), self.width), kernel.dtype)
        return kernel.tile(rows.backend, kernel.prepare(rows, selection), self.prepared, out)
