"""A user's table of numbers: checked once, then read in blocks and never changed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from lowdim.backends import CPU, Array, Backend, Precision, backend_of, host, is_dask, move, pages
from lowdim.backends.choice import shares_host_memory
from lowdim.backends.containers import as_table
from lowdim.backends.precision import ITEMSIZE, SAFE_RANGE
from lowdim.backends.sparse_tables import sparse_tile
from lowdim.backends.tables import Table, whole
from lowdim.blocks.job import Job, Selection, length, spans
from lowdim.blocks.watch import watching

# Below this share of stored entries, sparse products beat dense ones.
_SPARSE_DENSITY = 0.04
# For each column. The most is taken by its moments, beside two rows in the making.
_PASS_BYTES = 256


@dataclass(frozen=True)
class Rows:
    #: Whether they are on Dask's workers, so that passes over them must go through `reduce`.
    is_spread: ClassVar[bool] = False

    #: An array, a CSR matrix, or a `Table` that there was no room to convert.
    data: Array
    name: str = "X"
    #: The back end that blocks go to, if it is not the data's own.
    away: Backend | None = None
    #: All of the data on that back end, if they are there.
    moved: Array | None = None
    #: Rows that come before these in the user's table.
    skipped: int = 0

    @property
    def header(self) -> Any:
        """Something with their width."""
        return self.data

    @property
    def array(self) -> Array:
        """All of them, as an array or a CSR matrix."""
        return whole(self.data)

    @property
    def bytes_to_convert(self) -> int:
        """What `array` takes at its peak."""
        return self.data.copies * self.data.nbytes if isinstance(self.data, Table) else 0

    @property
    def home(self) -> Backend:
        return backend_of(self.data)

    @property
    def backend(self) -> Backend:
        return self.away or self.home

    def on(self, backend: Backend) -> Self:
        """These rows, handing their blocks to `backend`."""
        home = self.home
        if backend == home:
            return replace(self, away=None, moved=None)
        home.wait()  # other threads may read the blocks, on streams of their own
        is_free = backend is CPU and shares_host_memory(home) and self.data.element_size() != 2
        return replace(self, away=backend, moved=move(self.data, CPU) if is_free else None)

    @property
    def bytes_to_move(self) -> int:
        if self.away is None or self.moved is not None:
            return 0
        return math.prod(self.data.shape) * ITEMSIZE[self.dtype]

    def part(self, span: slice) -> Self:
        if length(span) == self.count:
            return self
        moved = None if self.moved is None else self.moved[span, :]
        if isinstance(self.data, Table):
            data = self.data.part(span)
        else:
            data = host.sparse_rows(self.data, span) if self.is_sparse else self.data[span, :]
        return replace(self, data=data, moved=moved, skipped=self.skipped + span.start)

    def taken(self, numbers: Array) -> "Rows":
        """A copy of some rows, given their numbers on the host."""
        return Rows(self.block(move(numbers, self.backend), sparse=self.is_sparse), self.name)

    def in_one_part(self) -> Self:
        """For a `reduce` that must see all rows at once."""
        return self

    def gathered(self) -> "Rows":
        """All of them, in this process."""
        return self

    def viewed(self, job: Job, view: Callable[[Job, "Rows"], "Rows"]) -> "Rows":
        """`view(job, rows)`, which must have the same shape, and float64."""
        return view(job, self)

    def column(self, values: Any, name: str, check: Callable[[Any, "Rows"], Array]) -> Array:
        """A value for each row, as an argument for `reduce`. `check(values, rows)` prepares it."""
        return check(values, self)

    def announce_columns(self, numbers: Array) -> None:
        """Before blocks of these columns are read, for a matrix that must compute them first."""

    def reduce[Summary](
        self, job: Job, summary_of: Callable[..., Summary], *arguments: Any, size: float = 0
    ) -> Summary:
        """`summary_of(job, rows, *arguments)`, which is a summary of about `size` bytes, or None.

        Rows that are in several parts merge the parts' summaries.
        """
        return summary_of(job, self, *arguments)

    @property
    def is_out_of_core(self) -> bool:
        return host.is_mapped(self.data)

    @property
    def dtype(self) -> Precision:
        """Of the results: float32 stays, and everything else becomes float64."""
        return self.home.precision_of(self.data)

    @property
    def nbytes(self) -> int:
        """The size of a copy, at most."""
        itemsize = ITEMSIZE[self.dtype]
        if self.is_sparse:
            return self.data.nnz * (itemsize + 8) + 8 * self.count
        return math.prod(self.data.shape) * itemsize

    @property
    def pass_bytes(self) -> int:
        """A budget in which any pass can read them, if only a row at a time."""
        return _PASS_BYTES * self.width

    @property
    def count(self) -> int:
        return self.data.shape[0]

    @property
    def width(self) -> int:
        return self.data.shape[1]

    @property
    def is_sparse(self) -> bool:
        return self.data.is_sparse if isinstance(self.data, Table) else host.is_sparse(self.data)

    @property
    def stays_sparse(self) -> bool:
        """Whether sparse arithmetic is faster on these rows than making each block dense."""
        return self.is_sparse and self.data.nnz < _SPARSE_DENSITY * self.count * self.width

    @property
    def entries_per_row(self) -> float:
        return max(1, self.data.nnz / self.count) if self.stays_sparse else self.width

    def kept(self, *, copy: bool = True) -> Self:
        """For a model to keep: where they live, and a `copy` unless they are a file."""
        rows = self.on(self.home)
        if not copy or self.is_out_of_core:
            return rows
        if isinstance(self.data, Table):
            return replace(rows, data=self.data.copy())
        with self.home.activate():
            return replace(rows, data=self.home.copy(self.data))

    def block(
        self,
        rows: Selection,
        dtype: Precision | None = None,
        *,
        columns: Selection | None = None,
        sparse: bool = False,
    ) -> Array:
        """Some rows as floats, dense or CSR as asked. It may be a view, so do not write to it."""
        data, backend = self.data if self.moved is None else self.moved, self.backend
        columns = slice(0, self.width) if columns is None else columns
        pages.release(data)
        if self.away is None or self.moved is not None:
            block = self._select(backend, data, rows, columns)
        else:
            home = self.home
            sides = (
                side if isinstance(side, slice) else move(side, home) for side in (rows, columns)
            )
            with home.activate():
                block = self._select(home, data, *sides)
        if sparse:
            return host.as_sparse(block, dtype or self.dtype)
        block = block.toarray() if self.is_sparse else block
        if self.away is not None:
            block = move(
                block, backend, again=isinstance(rows, slice) and length(rows) < self.count
            )
        return backend.cast(block, dtype or self.dtype)

    def _select(self, backend: Backend, data: Array, rows: Selection, columns: Selection) -> Array:
        if isinstance(data, Table):
            return data.read(rows, columns)
        if self.is_sparse and not (isinstance(columns, slice) and length(columns) == self.width):
            return sparse_tile(data, rows, columns)
        if isinstance(rows, slice) and isinstance(columns, slice):
            return host.sparse_rows(data, rows) if self.is_sparse else data[rows, columns]
        if isinstance(data, np.ndarray) and isinstance(columns, slice):
            return backend.take_rows(data[:, columns], rows)
        if isinstance(columns, slice):
            return backend.take_rows(data, rows)[:, columns]
        return data[backend.indices(rows)[:, None], columns[None, :]]

    def first_in_order(self, index: Array) -> tuple[list[float], int]:
        """Of the rows `index`, the entries and the number of the one that sorts first."""
        best: tuple[list[float], int] | None = None
        for piece in spans(index.shape[0], 2**16 // self.width):
            block = self.backend.to_host(self.block(index[piece]))
            place = int(np.lexsort(block.T[::-1])[0])
            candidate = block[place].tolist(), int(index[piece.start + place])
            best = min(best or candidate, candidate)
        assert best is not None
        return best

    def refuse_non_finite(
        self, within: slice | None = None, *, allow_nan: bool = False, job: Job | None = None
    ) -> None:
        """Name the first NaN or inf, if there is one, within the budget of a `job`.

        Passes over the data call this when their result is not finite, so no pass is spent on it.
        """
        backend, within = self.backend, within or slice(0, self.count)
        xp = backend.xp

        def faults(rows: slice) -> tuple[Array, Array]:
            block = self.block(rows, sparse=self.stays_sparse)
            values = block.data if self.stays_sparse else block
            return block, xp.isinf(values) if allow_nan else ~xp.isfinite(values)

        def refuse(rows: slice) -> None:
            block, is_bad = faults(rows)
            positions = xp.nonzero(is_bad)
            if self.stays_sparse:
                positions = tuple(index[positions[0]] for index in block.tocoo().coords)
            row, column = (int(index[0]) for index in positions)
            value = float(block[row, column])
            refuse_entry(self.name, self.skipped + rows.start + row, column, value)

        with watching(backend, refuse) as require:
            entries = min(backend.block_bytes // 32, 2**22)
            entries = min(entries, job.budget // 48) if job else entries
            for piece in spans(length(within), int(entries / self.entries_per_row)):
                rows = slice(within.start + piece.start, within.start + piece.stop)
                require(~xp.any(faults(rows)[1]), rows)

    def refuse_overflow(self, within: slice | None = None, *, allow_nan: bool = False) -> None:
        """Explain a result that is not finite."""
        self.refuse_non_finite(within, allow_nan=allow_nan)
        raise ValueError(
            f"The result for {self.name} overflows or is undefined. Rescale the data, "
            "or pass float64 if it is float32."
        )

    def check_magnitude(self, size: float) -> None:
        low, high = SAFE_RANGE["float64"]
        if size != 0 and not low <= size <= high:
            raise ValueError(
                f"The values of {self.name} are too {'small' if size < low else 'large'} to square "
                f"in float64: the limits are {low:g} and {high:g}. Rescale the data."
            )


def refuse_entry(name: str, row: int, column: int, value: float) -> None:
    what = "NaN" if np.isnan(value) else f"infinity ({value})"
    hint = "Drop it, or fill it with Standardizer(impute=True)"
    raise ValueError(
        f"{name} contains {what} at row {row}, column {column}. "
        f"{hint if np.isnan(value) else 'Drop or replace it'}."
    )


def adopted(data: Any, name: str) -> Array | Table:
    """`Backend.adopt`, except that what would need a copy becomes a `Table`."""
    backend = backend_of(data)
    return as_table(data, name) if backend is CPU else backend.adopt(data, name)


def as_rows(
    data: Any, name: str = "X", *, min_rows: int = 1, min_columns: int = 1, convert: bool = True
) -> Rows:
    """Check the kind and the shape of `data`.

    Without `convert`, a container that is no array is left for `Placement`, which has the budget.
    """
    if is_dask(data):
        from lowdim.blocks.cluster.rows import SpreadRows

        rows: Rows = SpreadRows.of(data, name)
    else:
        rows = Rows(adopted(data, name), name)
    check_shape(name, tuple(rows.data.shape), min_rows, min_columns)
    return replace(rows, data=rows.array) if convert and isinstance(rows.data, Table) else rows


def check_shape(name: str, shape: tuple[int, ...], min_rows: int, min_columns: int) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must have 2 dimensions, rows by features, but has shape {shape}. "
            "Reshape your data: (-1, 1) for a single feature, (1, -1) for a single row."
        )
    for size, least, unit in zip(
        shape, (min_rows, min_columns), ("sample", "feature"), strict=True
    ):
        if size < least:
            raise ValueError(
                f"{name} has {size} {unit}(s) (shape={shape}) while a minimum of {least} "
                "is required."
            )


def refuse_dask(data: Any, what: str, way_out: str) -> None:
    if is_dask(data):
        raise ValueError(
            f"{what} cannot be distributed over Dask's workers. {way_out}, or pass a NumPy array "
            "from .compute()."
        )


def check_same_backend(rows: Rows, other: Array, whose: str) -> None:
    if rows.home != backend_of(other) and not rows.is_spread:
        raise ValueError(
            f"{rows.name} is an array of {rows.home}, but {whose} is of {backend_of(other)}. "
            "They must use the same namespace and device: convert one of them."
        )
