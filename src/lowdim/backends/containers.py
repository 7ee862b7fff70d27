"""What a user passes on the host, recognised as a table of numbers or refused, without a copy."""

import numbers
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lowdim.backends import frames, host
from lowdim.backends.entries import check_numeric
from lowdim.backends.precision import Array
from lowdim.backends.sparse_tables import from_sparse
from lowdim.backends.tables import ListedTable, SlicedTable, Table

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
# What to pass instead, by an attribute of the object's class. The first that it has counts.
_REMEDIES = {
    "obs_names": "Pass its matrix, {name}.X, or one of its layers",
    "data_vars": "Pass one of its variables, or {name}.to_dataframe()",
    "create_group": "Pass one of its arrays, as in {name}['name']",
    "to_memory": "Pass {name}.to_memory()",
    "toPandas": "Pass {name}.toPandas()",
    "collect": "Pass {name}.collect()",
    "to_table": "Pass {name}.to_table()",
    "read_all": "Pass {name}.read_all()",
    "read": "Read its contents first, as with numpy.load or pandas.read_csv",
}
_TABLES = "an array, a data frame, a SciPy sparse matrix or a list of rows"


def as_table(data: Any, name: str) -> Array | Table:
    """A NumPy array or a CSR matrix of real numbers if `data` holds one, and else a `Table`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, np.ndarray):
        return _from_numpy(data, name)
    if host.is_sparse(data):
        return from_sparse(data, name)
    kind = type(data)
    library = kind.__module__.partition(".")[0]
    if library == "cupyx":
        raise ValueError(
            f"{name} is a sparse matrix on a GPU. Pass {name}.get(), or a dense array."
        )
    if library == "narwhals" and hasattr(kind, "to_native"):
        return as_table(data.to_native(), name)
    if hasattr(kind, "iloc") and hasattr(kind, "columns"):
        return frames.from_pandas(data, name)
    if hasattr(kind, "get_columns") and hasattr(kind, "estimated_size"):
        return frames.PolarsTable(data, name)
    if library == "pyarrow" and hasattr(kind, "columns"):
        return frames.ArrowTable(data, name)
    if isinstance(data, numbers.Number | memoryview):
        return _from_numpy(np.asarray(data), name)
    if _is_array_like(kind):
        return _from_array_like(data, name)
    if _is_sequence(kind):
        return _from_sequence(data if isinstance(data, list | tuple) else list(data), name)
    raise ValueError(
        f"{name} is {_described(data)}, not a table of numbers. {_remedy(data, name)}."
    )


def _is_array_like(kind: type) -> bool:
    is_convertible = any(hasattr(kind, protocol) for protocol in _ARRAY_PROTOCOLS)
    is_collection = issubclass(kind, Mapping) or hasattr(kind, "obs_names")
    return is_convertible and not is_collection


def _is_sequence(kind: type) -> bool:
    """Having a length and items is not enough: an AnnData's items are AnnData, without end."""
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes)


def _from_numpy(array: Array, name: str) -> Array | Table:
    if array.dtype.names and array.ndim == 1:
        return frames.RecordTable(array, name)
    if array.dtype.kind != "O":
        check_numeric(array.dtype, name)
    if array.dtype.kind == "O" or np.ma.is_masked(array):
        return SlicedTable(array, name)
    return np.asarray(array)


def _from_array_like(data: Any, name: str) -> Array | Table:
    """One that can be sliced may be on disk."""
    dtype = getattr(data, "dtype", None)
    is_sliced = hasattr(data, "shape") and hasattr(data, "__getitem__")
    if is_sliced and isinstance(dtype, np.dtype) and not hasattr(data, "iloc"):
        return SlicedTable(data, name)
    array = np.asanyarray(data)
    if array.dtype.names:  # the conversion may have dropped masks
        check_numeric(array.dtype, name)
    return _from_numpy(array, name)


def _from_sequence(rows: Sequence[Any], name: str) -> Array | Table:
    kinds = set(map(type, rows))
    if all(issubclass(kind, float | int) for kind in kinds):
        return _from_numpy(np.array(rows), name)
    if not _is_row(rows[0]):
        if _is_table(rows[0]) or isinstance(rows[0], Mapping):
            _refuse_row(rows[0], 0, name)
        return SlicedTable(np.fromiter(rows, object, len(rows)), name)
    if not kinds <= {list, tuple} or len(set(map(len, rows))) > 1:
        for number, row in enumerate(rows):
            if not _is_row(row):
                _refuse_row(row, number, name)
            if len(row) != len(rows[0]):
                raise ValueError(
                    f"Row {number} of {name} has {len(row)} entries, but row 0 has "
                    f"{len(rows[0])}. Make them equally long."
                )
    return ListedTable(rows, name)


def _is_row(row: Any) -> bool:
    return _is_sequence(type(row)) or (_is_array_like(type(row)) and np.ndim(row) == 1)


def _is_table(item: Any) -> bool:
    return len(getattr(item, "shape", ())) > 1


def _refuse_row(row: Any, number: int, name: str) -> None:
    remedy = f"Pass {_TABLES}"
    if isinstance(row, Mapping):
        remedy = f"Pass pandas.DataFrame({name})"
    elif _is_table(row):
        remedy = f"{name} must have 2 dimensions: join its items into one table, or flatten each"
    raise ValueError(
        f"Row {number} of {name} is {_described(row)}, not a row of numbers. {remedy}."
    )


def _described(data: Any) -> str:
    if data is None or isinstance(data, str | bytes | os.PathLike):
        return reprlib.repr(data)
    return f"of type {type(data).__name__}"


def _remedy(data: Any, name: str) -> str:
    for attribute, remedy in _REMEDIES.items():
        if hasattr(type(data), attribute):
            return remedy.format(name=name)
    if isinstance(data, str | bytes | os.PathLike):
        return (
            "If that is a file, pass its contents, as from numpy.load(path, mmap_mode='r') or "
            "pandas.read_csv(path), or use the lowdim command"
        )
    if isinstance(data, Mapping):
        return f"Pass the value that holds the table, or pandas.DataFrame({name}) for columns"
    if isinstance(data, Iterator):
        return f"Pass list({name}) if it yields rows. If it yields tables, join them into one"
    return f"Pass {_TABLES}"
