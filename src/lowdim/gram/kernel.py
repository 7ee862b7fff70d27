"""What a kernel is to the rest of the package: something that makes one tile of a matrix."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from lowdim.backends import Array, Backend, Precision
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Kernel(ABC):
    """A kernel with its parameters settled for some training rows. Tiles have `dtype`."""

    dtype: Precision
    #: Whether blocks are handed over as CSR matrices.
    sparse: bool = False
    #: Whether the centred matrix is known to be positive semidefinite.
    definite: bool = True

    @property
    def eps(self) -> float:
        """Rounding error of the entries, relative to the matrix's norm."""
        return EPS[self.dtype]

    @property
    def threaded(self) -> bool:
        """Whether tiles may be made on several threads at once."""
        return True

    @property
    def is_given(self) -> bool:
        """Whether the rows are the matrix itself, so that storing tiles would copy it."""
        return False

    @property
    def distance(self) -> Distance | None:
        """The whole formula, if it is one that back ends can fuse with the next step."""
        return None

    @property
    def at_zero(self) -> float | None:
        """The kernel between a row and itself, if that is the same for all."""
        return None

    @property
    def rbf_gamma(self) -> float:
        """Zero for any other kernel."""
        return 0.0

    def widened(self, dtype: Precision = "float64") -> Self:
        return replace(self, dtype=dtype) if dtype == "float64" else self

    def view(self, job: Job, rows: Rows) -> Rows:
        """The rows as this kernel reads them."""
        return rows

    def check_new(self, job: Job, rows: Rows) -> None:
        """Refuse rows, other than the training rows, that have no place in the matrix."""
        rows.refuse_non_finite(job=job)

    def prepare(self, rows: Rows, selection: Selection) -> Any:
        """Some rows, in the form that `tile` takes."""
        return rows.block(selection, self.dtype, sparse=self.sparse)

    @abstractmethod
    def cost(self, entries_per_row: float) -> float:
        """The time for one entry, in floating-point operations of a matrix product."""

    @abstractmethod
    def tile(self, backend: Backend, left: Any, right: Any, out: Array) -> Array:
        """`out`, filled, or a read-only view. On the diagonal, `left is right`."""


@dataclass(frozen=True)
class KernelMatrix:
    """The kernel between `rows` and `columns`, which are one object if it is symmetric."""

    kernel: Kernel
    rows: Rows
    columns: Rows

    @classmethod
    def of(
        cls, job: Job, kernel: Kernel, rows: Rows, columns: Rows | None = None
    ) -> "KernelMatrix":
        left = kernel.view(job, rows)
        return cls(kernel, left, left if columns is None else kernel.view(job, columns))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.count, self.rows.width if self.kernel.is_given else self.columns.count

    @property
    def entries_per_row(self) -> float:
        """In a prepared row."""
        if self.kernel.is_given:
            return 0
        if self.kernel.sparse:
            return 2 * max(self.rows.entries_per_row, self.columns.entries_per_row)
        return self.rows.width

    @property
    def cost(self) -> float:
        return self.kernel.cost(self.entries_per_row)

    def fused_edge(self, backend: Backend) -> int:
        """Of tiles that are multiplied or centred as they are made; 0 if there are none."""
        is_fusable = self.kernel.distance is not None and not self.kernel.sparse
        return is_fusable and backend.fused_edge(self.rows.width, self.kernel.dtype)

    def refuse_undefined(self, *_: object) -> None:
        """Explain a result that is not finite."""
        if self.kernel.is_given:
            self.rows.refuse_overflow()
        raise ValueError(
            f"The kernel or metric is NaN or overflows for some rows of {self.rows.name}. Look for "
            "rows on which it is undefined, such as zero or constant ones, or a fractional degree "
            "with a negative base; or rescale the data."
        )
