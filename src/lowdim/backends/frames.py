"""Tables with a name and a type for each column: of pandas, polars, Arrow, and NumPy's records."""

import sys
from typing import Any

import numpy as np

from lowdim.backends.entries import check_numeric, from_objects, refuse_dtype, unmasked
from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, length, spans
from lowdim.backends.sparse_tables import SparseFrame
from lowdim.backends.tables import Table, pandas_block

# Slicing one of pandas's arrays by `iloc` costs as much as copying a few rows of so many columns.
_COLUMNS_PER_ARRAY = 8
# Arrow's types that its tensors hold.
_TENSOR_TYPES = frozenset(
    {"float", "double", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
)
# Rows and columns of one tensor: 128 kB at most, which any budget has room for.
_TENSOR_EDGE = 2**7


def _column(label: Any, name: str) -> str:
    return f"Column {label!r} of {name}"


def _common_dtype(dtypes: set[Any]) -> Any:
    """Of NumPy's numbers, the one that holds them all. For anything else, float64."""
    return np.result_type(*dtypes) if dtypes and all(map(_is_plain, dtypes)) else np.float64


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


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


def _is_fragmented(frame: Any) -> bool:
    """Whether it has an array for every few columns, as after `read_csv` or `astype`.

    Only pandas's private manager tells. A frame without one is read by `iloc`.
    """
    manager = getattr(frame, "_mgr", None)
    if not all(hasattr(manager, part) for part in ("blocks", "blknos", "blklocs")):
        return False
    return _COLUMNS_PER_ARRAY * len(frame._mgr.blocks) > frame.shape[1]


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
        self._is_plain = np.array([_is_plain(dtype) for dtype in frame.dtypes], bool)

    def _read(self, rows: Selection, columns: slice) -> Array:
        if _is_fragmented(self.source):
            return self._read_fragments(rows, columns)
        block = pandas_block(self.source, rows, columns)
        if self._is_plain[columns].all():
            return block.to_numpy(self.dtype)
        out = np.empty(block.shape, self.dtype, order="F")
        is_plain = self._is_plain[columns]
        out[:, is_plain] = block.iloc[:, is_plain].to_numpy(self.dtype)
        for place in np.flatnonzero(~is_plain):
            out[:, place] = self._numbers(block.iloc[:, place].array, rows, columns.start + place)
        return out

    def _read_fragments(self, rows: Selection, columns: slice) -> Array:
        """From pandas's own arrays, of which `iloc` would wrap every one, at ten times the cost."""
        manager = self.source._mgr
        arrays = [block.values for block in manager.blocks]
        out = np.empty((length(columns), length(rows)), self.dtype)
        homes = manager.blknos[columns], manager.blklocs[columns], self._is_plain[columns]
        entries = (home.data for home in homes)  # these yield Python's integers, which are faster
        for place, (array, line, is_plain) in enumerate(zip(*entries, strict=True)):
            if is_plain:
                out[place] = arrays[array][line, rows]
            else:
                column = arrays[array] if arrays[array].ndim == 1 else arrays[array][line]
                out[place] = self._numbers(column[rows], rows, columns.start + place)
        return out.T

    def _numbers(self, column: Any, rows: Selection, number: int) -> Array:
        """Of a column that holds objects, or has one of pandas's own types."""
        if not self._holds_objects[number]:
            return column.to_numpy(self.dtype, na_value=np.nan)
        label = self.source.columns[number : number + 1].tolist()[0]
        return from_objects(np.asarray(column, object), lambda row: self._place(rows, row, label))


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
        is_whole = length(columns) == self.shape[1]
        block = (self.source if is_whole else self.source[:, columns])[rows]
        return (block if self._is_uniform else block.cast(self._cast_to)).to_numpy()


class ArrowTable(Table):
    """A table or a record batch."""

    def __init__(self, table: Any, name: str) -> None:
        dtypes = set()
        for field, column in zip(table.schema, table.columns, strict=True):
            dtype = self._numpy_dtype(field.type, _column(field.name, name))
            dtypes.add(np.dtype(float) if column.null_count and dtype.kind != "f" else dtype)
        super().__init__(table, name, table.shape, _common_dtype(dtypes))
        self._is_tensor = all(str(kind) in _TENSOR_TYPES for kind in set(table.schema.types))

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
        if self._is_tensor and isinstance(rows, slice) and length(rows) <= _TENSOR_EDGE:
            return self._read_tensors(rows, columns, out)
        for place, number in enumerate(range(columns.start, columns.stop)):
            column = self.source.column(number)
            column = column[rows] if isinstance(rows, slice) else column.take(rows)
            if not pyarrow.types.is_floating(column.type):
                column = column.cast(pyarrow.float64(), safe=False)
            out[:, place] = column.to_numpy(zero_copy_only=False)
        return out

    def _read_tensors(self, rows: slice, columns: slice, out: Array) -> Array:
        """A few rows of many columns, with the loop over the columns left to Arrow."""
        for span in spans(length(columns), _TENSOR_EDGE):
            numbers = range(columns.start + span.start, columns.start + span.stop)
            piece, start = self.source.select(numbers)[rows], 0
            for batch in piece.to_batches() if hasattr(piece, "to_batches") else [piece]:
                out[start : start + len(batch), span] = batch.to_tensor(null_to_nan=True)
                start += len(batch)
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
