"""A user's value for each row, such as a label or a weight, read in slices and never copied."""

from typing import Any

import numpy as np

from lowdim.backends import CPU, Array, backend_of, is_dask
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows

# For each value: a pointer and a short Python string; an entry of a series' index.
_OBJECT_BYTES = 72
_INDEX_BYTES = 8


def at_hand(job: Job, values: Any, rows: Rows, name: str) -> tuple[Job, Any]:
    """The job that is left, and the values: computed, if they are Dask's and the rows are not."""
    if not (size := bytes_to_compute(values, rows)):
        return job, values
    from lowdim.blocks.cluster.pairing import refuse_disk_shuffle

    refuse_disk_shuffle(values, name)
    # The chunks are there beside the whole while they are joined.
    job.reserve(2 * size, f"Computing {name} from Dask", "pass X as a Dask array too")
    return job.reserve(size, f"Holding {name}"), values.compute()


def bytes_to_compute(values: Any, rows: Rows) -> int:
    """What `at_hand` holds. It takes twice that at its peak."""
    if rows.is_spread or not is_dask(values):
        return 0
    dtype = getattr(values, "dtype", None)
    is_fixed = isinstance(dtype, np.dtype) and dtype.kind != "O"
    each = (values.dtype.itemsize if is_fixed else _OBJECT_BYTES) + _INDEX_BYTES
    return each * rows.count


def sliceable(values: Any) -> Any:
    """`values` itself, unless it is of a kind that must be converted as a whole."""
    is_table = hasattr(values, "shape") and hasattr(values, "__getitem__")
    is_arrow = type(values).__module__.startswith("pyarrow")
    if is_table or is_arrow or isinstance(values, list | tuple | range):
        return values
    return np.asarray(values)


def shape_of(values: Any) -> tuple[int, ...]:
    if hasattr(values, "shape"):
        return tuple(values.shape)
    if isinstance(values, range):
        return (len(values),)
    return (len(values), *np.shape(values[:1])[1:])


def sliced(values: Any, span: slice) -> Any:
    """By position, and still in the user's container."""
    if hasattr(values, "iloc"):
        return values.iloc[span]
    return values[span] if backend_of(values) is CPU else values[span, ...]


def as_array(values: Any) -> Array:
    """A slice of them as an array, on the device where they are."""
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        # NumPy's text would give each the room of the longest, and turn NaN into "nan".
        return np.array(values, dtype=object)
    return np.asanyarray(values) if backend_of(values) is CPU else values


def first_masked(values: Any) -> int | None:
    """The first place in a slice of them that NumPy's mask hides."""
    if np.ma.is_masked(values):
        return int(np.argmax(np.ma.getmaskarray(values)))
    holds_objects = isinstance(values, np.ndarray) and values.dtype.kind == "O"
    if not (holds_objects or isinstance(values, list | tuple)):
        return None
    if type(np.ma.masked) not in set(map(type, values)):
        return None
    return next(place for place, value in enumerate(values) if value is np.ma.masked)


def as_given(values: Any, rows: Rows) -> Any:
    """For `Rows.column`, where the values need no check."""
    return values
