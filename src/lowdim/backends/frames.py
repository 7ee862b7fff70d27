"""Tables with a name and a type for each column: of pandas, polars, Arrow, and NumPy's records."""

import sys
from typing import Any

import numpy as np

from lowdim.backends.entries import check_numeric, from_objects, refuse_dtype, unmasked
from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, length
from lowdim.backends.sparse_tables import SparseFrame
from lowdim.backends.tables import Table, pandas_block


def _column(label: Any, name: str) -> str:
    return f"Column {label!r} of {name}"


def _common_dtype(dtypes: set[Any]) -> Any:
    """Of NumPy's numbers, the one that holds them all. For anything else, float64."""
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    return np.result_type(*dtypes) if dtypes and is_plain else np.float64


def from_pandas(frame: Any, name: str) -> Array | Table:
    """A view, if the frame is one array underneath."""
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and _common_dtype(dtypes) in dtypes:
        head = frame.iloc[:1].to_numpy()
        if np.may_share_memory(head, frame.iloc[:, 0].to_numpy()):
            return frame.to_numpy()
    if dtypes and all(_is_sparse_about_zero(dtype) for dtype in dtypes):
        return SparseFrame(frame, name)
    return PandasTable(frame, name)


def _is_sparse_about_zero(dtype: Any) -> bool:
    """pandas' default is to leave out NaN, which SciPy would take for zero."""
    fill = getattr(dtype, "fill_value", None)
    return dtype.kind in "biuf" and isinstance(fill, int | float | np.number) and fill == 0


class PandasTable(Table):
    def __init__(self, frame: Any, name: str) -> None:
        super().__init__(frame, name, frame.shape, _common_dtype(set(frame.dtypes)))
        #: The columns whose entries have to be looked at one by one.
        self._holds_objects = np.zeros(frame.shape[1], bool)
        for number, (label, dtype) in enumerate(frame.dtypes.items()):
            # A categorical stands for its values, never for its codes.
            values = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
            if values.kind != "O":
                check_numeric(values, _column(label, name))
            self._holds_objects[number] = values.kind == "O"
        self._is_plain = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)

    def _read(self, rows: Selection, columns: slice) -> Array:
        block = pandas_block(self.source, rows, columns)
        holds_objects = self._holds_objects[columns]
        if self._is_plain and not holds_objects.any():
            return block.to_numpy(self.dtype)
        out = np.empty(block.shape, self.dtype, order="F")
        for number, (label, column) in enumerate(block.items()):
            if holds_objects[number]:
                out[:, number] = self._from_objects(column, rows, label)
            else:
                out[:, number] = column.astype(self.dtype)
        return out

    def _from_objects(self, column: Any, rows: Selection, label: Any) -> Array:
        return from_objects(column.to_numpy(object), lambda row: self._place(rows, row, label))


class PolarsTable(Table):
    def __init__(self, frame: Any, name: str) -> None:
        polars = sys.modules["polars"]
        for label, dtype in frame.schema.items():
            if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
                refuse_dtype(dtype, _column(label, name))
        dtypes = set(frame.dtypes)
        short = {polars.Boolean, polars.Int8, polars.UInt8, polars.Int16, polars.UInt16}
        is_single = dtypes - short == {polars.Float32}
        super().__init__(frame, name, frame.shape, np.float32 if is_single else np.float64)
        self._cast_to = polars.Float32 if is_single else polars.Float64
        self._is_uniform = dtypes == {self._cast_to}

    def _read(self, rows: Selection, columns: slice) -> Array:
        block = self.source[:, columns][rows]
        return (block if self._is_uniform else block.cast(self._cast_to)).to_numpy()


class ArrowTable(Table):
    """A table or a record batch."""

    def __init__(self, table: Any, name: str) -> None:
        dtypes = set()
        for field, column in zip(table.schema, table.columns, strict=True):
            dtype = self._numpy_dtype(field.type, _column(field.name, name))
            dtypes.add(np.dtype(float) if column.null_count and dtype.kind != "f" else dtype)
        super().__init__(table, name, table.shape, _common_dtype(dtypes))

    @staticmethod
    def _numpy_dtype(kind: Any, name: str) -> Any:
        from pyarrow import types

        values = kind.value_type if types.is_dictionary(kind) else kind
        if types.is_floating(values) or types.is_integer(values) or types.is_boolean(values):
            return np.dtype(values.to_pandas_dtype())
        if not (types.is_decimal(values) or types.is_null(values)):
            refuse_dtype(kind, name)
        return np.dtype(float)

    def _read(self, rows: Selection, columns: slice) -> Array:
        import pyarrow

        out = np.empty((length(rows), length(columns)), self.dtype, order="F")
        for place, number in enumerate(range(columns.start, columns.stop)):
            column = self.source.column(number)
            column = column[rows] if isinstance(rows, slice) else column.take(rows)
            if not pyarrow.types.is_floating(column.type):
                column = column.cast(pyarrow.float64(), safe=False)
            out[:, place] = column.to_numpy(zero_copy_only=False)
        return out


class RecordTable(Table):
    """A structured array, whose fields are the columns."""

    def __init__(self, records: Array, name: str) -> None:
        dtypes = {label: records.dtype[label] for label in records.dtype.names}
        for label, dtype in dtypes.items():
            if dtype.kind != "O":
                check_numeric(dtype, _column(label, name))
        is_single = _common_dtype(set(dtypes.values())) == np.float32
        shape = (*records.shape, len(dtypes))
        super().__init__(records, name, shape, np.float32 if is_single else np.float64)

    def _read(self, rows: Selection, columns: slice) -> Array:
        records = self.source[rows]
        labels = records.dtype.names[columns]
        out = np.empty((len(records), len(labels)), self.dtype)
        for place, label in enumerate(labels):
            out[:, place] = self._numbers(unmasked(records[label]), rows, label)
        return out

    def _numbers(self, column: Array, rows: Selection, label: str) -> Array:
        if column.dtype.kind != "O":
            return column
        return from_objects(column, lambda row: self._place(rows, row, label))
